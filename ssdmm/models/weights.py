"""The components' weights, under a Dirichlet prior."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssdmm.models.maps import close_logs
from ssdmm.models.part import Part, Round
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

    def rounds(self) -> list[Round]:
        return [[np.arange(self.size)]]


def _bend(priors: Resolved) -> np.ndarray:
    """How much the kernel's hyperbola compresses the tail of each log-ratio."""
    return 0.5 * (np.maximum(1.0, 1.0 / priors["weights"][0][1:]) - 1.0)
