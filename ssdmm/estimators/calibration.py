"""Correcting overconfident class densities, on rows that the densities were not fitted to."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special


@dataclass(frozen=True)
class Calibration:
    """Shrinks each class's log density relative to the best class's, then shifts it.

    A shortfall ``d`` becomes ``slope * knee * asinh(d / knee)``: linear near zero, logarithmic
    past the knee, where the tails of a fitted density say the least.
    """

    slope: float
    knee: float
    shift: np.ndarray

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Corrected log densities, with classes on the last axis."""
        shortfall = scores - scores.max(-1, keepdims=True)
        return self.slope * self.knee * np.arcsinh(shortfall / self.knee) + self.shift

    @classmethod
    def fit(
        cls, scores: np.ndarray, labels: np.ndarray, weight: np.ndarray | None = None
    ) -> "Calibration":
        """Minimise the log loss of held-out scores, drawn gently towards no correction."""
        weight = np.ones(len(labels)) if weight is None else weight
        log_prior = np.log(np.bincount(labels, weight) / weight.sum())

        def build(x: np.ndarray) -> "Calibration":
            return cls(float(np.exp(x[0])), float(50 * np.exp(x[1])), x[2:] - x[2:].mean())

        def loss(x: np.ndarray) -> float:
            logs = special.log_softmax(build(x)(scores) + log_prior, axis=1)
            penalty = x[0] ** 2 / 2 + x[1] ** 2 / 8 + x[2:] @ x[2:]
            return penalty - logs[np.arange(len(labels)), labels] @ weight

        # Slopes above one would sharpen Bayes' rule on the evidence of a few easy rows.
        bounds = [(-12, 0), (-8, 4)] + [(-10, 10)] * len(log_prior)
        return build(optimize.minimize(loss, np.zeros(len(bounds)), bounds=bounds).x)
