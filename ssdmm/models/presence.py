"""Zeros: each component's chance that a part is present at all."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ssdmm.models.kernels.presence import PRESENCE, Zeros
from ssdmm.models.part import Block, Part
from ssdmm.models.priors import Linked, Parameter, Resolved
from ssdmm.models.sample import Sample


@dataclass(frozen=True)
class Presence(Part):
    """Independent chances for the ``parts`` that are ever zero, given that some part is present."""

    components: int
    parts: tuple[int, ...] = ()

    @property
    def parameters(self) -> dict[str, Parameter]:
        axes = {"component": self.components, "zero_part": len(self.parts)}
        return {"presence": Parameter("Beta", axes)} if self.parts else {}

    @property
    def size(self) -> int:
        return self.components * len(self.parts)

    def pack(self, linked: Linked, priors: Resolved) -> np.ndarray:
        return linked["presence"].reshape(*linked["presence"].shape[:-2], -1)

    def unpack(self, coordinates: np.ndarray, priors: Resolved) -> Linked:
        return {"presence": coordinates.reshape(*coordinates.shape[:-1], self.components, -1)}

    def default_priors(self, sample: Sample, variance: np.ndarray) -> dict[str, Any]:
        # A flat prior would make each component pay to learn anew that a rare part is rare.
        lean = np.sqrt(self.odds(sample.values))
        return {"presence": (np.maximum(lean, 1), np.maximum(1 / lean, 1))} if self.parts else {}

    def odds(self, values: np.ndarray) -> np.ndarray:
        """The odds that each part is present in these rows, by the rule of succession."""
        own = values[:, list(self.parts)]
        return (np.isfinite(own).sum(0) + 1) / (np.isneginf(own).sum(0) + 1)

    def fuse(self, at: int, priors: Resolved, sample: Sample) -> Zeros:
        hyper = np.stack(priors["presence"], -1) if self.parts else np.zeros((0, 0, 2))
        return Zeros(
            PRESENCE.routines() if self.parts else np.zeros(0), at, np.array(self.parts), hyper
        )

    def roots(self, coordinates: np.ndarray, counts: np.ndarray, priors: Resolved) -> list[Block]:
        rows = (counts[:, None] + np.add(*priors["presence"])).ravel()
        variance = special.expit(coordinates) * special.expit(-coordinates)
        return [(np.arange(self.size), np.maximum(rows * variance, 0.5) ** -0.5)]

    def coords(self, parts: list[str]) -> dict[str, list]:
        return {"zero_part": [parts[d] for d in self.parts]} if self.parts else {}

    def draw(self, logits: np.ndarray, columns: int, rng: np.random.Generator) -> np.ndarray:
        """Which parts are zero, in one row for each row of ``logits``."""
        zero, again = np.zeros((len(logits), columns), bool), np.ones(len(logits), bool)
        while again.any():
            own = logits[again]
            zero[np.ix_(again, self.parts)] = rng.logistic(size=own.shape) > own
            again = zero.all(1)
        return zero

    def log_chance(self, presence: Any, values: np.ndarray) -> Any:
        """The definition in PyTensor: the log probability of rows' zeros, ``(row, component)``."""
        import pytensor.tensor as pt

        own = values[:, list(self.parts)]
        chance = np.isfinite(own) @ pt.log(presence).T + np.isneginf(own) @ pt.log1p(-presence).T
        if len(self.parts) == values.shape[1]:
            chance -= pt.log1mexp(pt.log1p(-presence).sum(-1))
        return chance
