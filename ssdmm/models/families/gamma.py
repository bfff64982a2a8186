"""Components of independent Gamma variables."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ssdmm.models.families.base import Family
from ssdmm.models.kernels import gamma
from ssdmm.models.priors import Linked, Parameter, Resolved, log_gamma_draws
from ssdmm.models.sample import Sample


@dataclass(frozen=True)
class Gamma(Family):
    """Components with a shape ``alpha`` and a ``rate`` for each column."""

    name = "gamma"
    support = "positive"
    kernels = (gamma,)

    @cached_property
    def own(self) -> dict[str, Parameter]:
        return dict.fromkeys(("alpha", "rate"), Parameter("Gamma", {"part": self.columns}))

    def to_theta(self, linked: Linked) -> np.ndarray:
        return np.concatenate([linked["alpha"], linked["alpha"] - linked["rate"]], axis=-1)

    def from_theta(self, theta: np.ndarray) -> Linked:
        log_shape, log_mean = np.split(theta, 2, axis=-1)
        return {"alpha": log_shape, "rate": log_shape - log_mean}

    def default_priors(self, sample: Sample, variance: np.ndarray) -> dict[str, Any]:
        shape = 3 * (1 / variance + 0.5)
        small = np.exp(np.quantile(sample.values, 0.1, axis=0))
        return {"alpha": (1.0, 1 / shape), "rate": (0.5, 0.5 * small / shape)}

    def estimate(self, values: np.ndarray, variance: np.ndarray, priors: Resolved) -> Linked:
        _, squares, freedom = self.moments(values)
        log_shape = np.log((freedom + 2) / (squares + 2 * variance) + 0.5)
        return {"alpha": log_shape, "rate": log_shape - np.log(np.exp(values).mean(0))}

    def draw(self, linked: Linked, rng: np.random.Generator) -> np.ndarray:
        return log_gamma_draws(np.exp(linked["alpha"]), rng) - linked["rate"]

    def typical(self, linked: Linked) -> np.ndarray:
        return linked["alpha"] - linked["rate"]

    def log_density(self, parameters: dict[str, Any], values: Any, present: np.ndarray) -> Any:
        import pymc as pm

        law = pm.Gamma.dist(parameters["alpha"], parameters["rate"])
        return (pm.logp(law, pm.math.exp(values)) + values).sum(-1)
