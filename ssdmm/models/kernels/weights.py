"""The components' weights, from ``K - 1`` stretched log-ratios to the first."""

import math

import numpy as np

from ssdmm.models.kernels.compiled import inner, normalise_logs
from ssdmm.models.kernels.laws import DIRICHLET, log_prior, pull_through_closure


@inner
def _stretch(x: float, concentration: float) -> tuple[float, float, float]:
    """A log-ratio of weights, with two derivatives, from its coordinate.

    A concentration below one gives a nearly empty component a tail of that rate. A hyperbola
    compresses it, so that one step size suits the tail and the bulk.
    """
    bend = 0.5 * (max(1.0, 1.0 / concentration) - 1.0)
    root = math.sqrt(x * x + 1.0)
    return x + bend * (x - root), 1.0 + bend * (1.0 - x / root), -bend / (root * root * root)


@inner
def unfold(concentration: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The log weights at a position, which begins with their coordinates."""
    out = np.zeros(len(concentration))
    for k in range(1, len(out)):
        out[k] = _stretch(x[k - 1], concentration[k])[0]
    normalise_logs(out, len(out))
    return out


@inner
def finish(
    concentration: np.ndarray,
    x: np.ndarray,
    log_weights: np.ndarray,
    slopes: np.ndarray,
    strength: float,
    out: np.ndarray,
) -> float:
    """The weights' log prior; its gradient goes to ``out`` with ``slopes`` by log weight."""
    value = 0.0
    for k in range(len(log_weights)):
        term, slope = log_prior(DIRICHLET, concentration[k], 0.0, log_weights[k])
        value += term
        slopes[k] += strength * slope
    pull_through_closure(log_weights, slopes)
    for k in range(1, len(log_weights)):
        _, slope, curve = _stretch(x[k - 1], concentration[k])
        value += math.log(slope)
        out[k - 1] = slopes[k] * slope + strength * curve / slope
    return strength * value
