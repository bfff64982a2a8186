"""The log density of each law of a prior, on the link scale, with that scale's Jacobian."""

import math

import numpy as np

from ssdmm.models.kernels.compiled import inner, softplus

FLAT, GAMMA, DIRICHLET, BETA, NORMAL = range(5)


@inner
def log_prior(law: int, first: float, second: float, x: float) -> tuple[float, float]:
    """The terms that hold ``x``, and their slope."""
    if law == GAMMA:
        scaled = second * math.exp(x)
        return first * x - scaled, first - scaled
    if law == DIRICHLET:
        return first * x, first
    if law == BETA:
        slope = first - (first + second) / (1.0 + math.exp(-x))
        return first * x - (first + second) * softplus(x), slope
    if law == NORMAL:
        z = (x - first) / second
        return -0.5 * z * z, -z / second
    return 0.0, 0.0


@inner
def pull_through_closure(logs: np.ndarray, slopes: np.ndarray) -> None:
    """Turn slopes by log shares into slopes by the logarithms that were closed to give them."""
    total = 0.0
    for i in range(len(logs)):
        total += slopes[i]
    for i in range(len(logs)):
        slopes[i] -= total * math.exp(logs[i])
