"""The components' weights, under a Dirichlet prior."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssdmm.models.maps import close_logs
from ssdmm.models.part import Block, Part
from ssdmm.models.priors import Linked, Parameter, Resolved
from ssdmm.models.sample import Sample


@dataclass(frozen=True)
class Weights(Part):
    """Constant weights; with a ``membership`` regression, those at the mean covariates."""

    components: int

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {"weights": Parameter("Dirichlet", {"component": self.components})}

    @property
    def size(self) -> int:
        return self.components - 1

    def pack(self, linked: Linked, priors: Resolved) -> np.ndarray:
        ratio, bend = linked["weights"][..., 1:] - linked["weights"][..., :1], _bend(priors)
        return ((1 + bend) * ratio + bend * np.sqrt(ratio**2 + 1 + 2 * bend)) / (1 + 2 * bend)

    def unpack(self, coordinates: np.ndarray, priors: Resolved) -> Linked:
        ratio = coordinates + _bend(priors) * (coordinates - np.sqrt(coordinates**2 + 1))
        return {"weights": close_logs(np.insert(ratio, 0, 0.0, axis=-1))}

    def default_priors(self, sample: Sample, variance: np.ndarray) -> dict[str, Any]:
        return {"weights": 1.0}

    def fuse(self, at: int, priors: Resolved, sample: Sample) -> np.ndarray:
        return priors["weights"][0]

    def roots(self, coordinates: np.ndarray, counts: np.ndarray, priors: Resolved) -> list[Block]:
        weights = np.exp(self.unpack(coordinates, priors)["weights"][1:])
        slopes = 1 + _bend(priors) * (1 - coordinates / np.sqrt(coordinates**2 + 1))
        information = (counts + priors["weights"][0]).sum() * (
            np.diag(weights) - np.outer(weights, weights)
        )
        # The added term bounds the SD of a weight that is next to nothing.
        lower = np.linalg.cholesky(
            information * np.outer(slopes, slopes) + 0.04 * np.eye(self.size)
        )
        return [(np.arange(self.size), np.linalg.inv(lower))]


def _bend(priors: Resolved) -> np.ndarray:
    """How much the kernel's hyperbola compresses the tail of each log-ratio."""
    return 0.5 * (np.maximum(1.0, 1.0 / priors["weights"][0][1:]) - 1.0)
