"""Logarithms of the normal, Student and Gamma distribution functions, with their slopes."""

import math

import numpy as np

from ssdmm.models.kernels.compiled import exp_negative, inner, log_positive

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# The Gamma's is worked out at this many points at once, which fill whole vectors.
POINTS = 16
# A series stops where a term adds this share of the sum, or after so many terms.
_NEGLIGIBLE, _MOST_TERMS = 1e-11, 2000
# From this shape on, the saddlepoint approximation is good to five digits, and the series long.
_LARGE_SHAPE = 100.0


@inner
def normal_below(z: float) -> tuple[float, float]:
    """``log P(Z < z)`` and its slope."""
    if z > -30.0:
        chance = 0.5 * math.erfc(-z * math.sqrt(0.5))
        return log_positive(chance), exp_negative(-0.5 * z * z - LOG_ROOT_TWO_PI) / chance
    slope = -z - 1.0 / (z + 2.0 / (z + 3.0 / (z + 4.0 / z)))  # Laplace's continued fraction.
    return -0.5 * z * z - LOG_ROOT_TWO_PI - math.log(slope), slope


@inner
def student_below(t: float, dof: float, scale: float, by_dof: float) -> tuple[float, float, float]:
    """``log P(Z < t * chi)``, for a chi variable with ``dof``, and its slopes by the two.

    ``scale`` is ``-log B(dof / 2, 1 / 2)``, and ``by_dof`` its slope. The incomplete beta function
    is summed as a hypergeometric series (DLMF 8.17.8), from the nearer of its two ends.
    """
    half, square, log_x = 0.5 * dof, t * t, -math.log1p(t * t)
    central = square < 1.0 and dof * square < 16.0
    x = (square if central else 1.0) / (1.0 + square)
    term, total, drift, moved = 1.0, 1.0, 0.0, 0.0
    for k in range(_MOST_TERMS):
        above, below = half + 0.5 + k, (1.5 if central else half + 1.0) + k
        term *= x * above / below
        drift += 1.0 / above - (0.0 if central else 1.0 / below)
        total += term
        moved += term * drift
        if term < _NEGLIGIBLE * total:
            break
    log_density, by_dof = scale + (half + 0.5) * log_x, by_dof + 0.5 * (log_x + moved / total)
    if central:
        area = math.exp(log_density) * t * total
    else:
        total += term * x / (1.0 - x)  # What a series that was cut short leaves is geometric.
        by_dof, ratio = by_dof - 1.0 / dof, abs(t) * total / dof
        if t < 0.0:
            return log_density + math.log(ratio), 1.0 / ratio, by_dof
        area = -math.exp(log_density) * ratio
    chance = area + (0.5 if central else 1.0)
    return math.log(chance), math.exp(log_density) / chance, area * by_dof / chance


@inner
def gamma_ceiling(shape: float) -> float:
    """A Gamma variable exceeds this with a chance under 1e-7."""
    return shape + 6.0 * math.sqrt(shape) + 16.0


@inner
def gamma_below(
    shape: float, log_gamma: float, psi: float, logs: np.ndarray, out: np.ndarray
) -> None:
    """At rising ``logs``, put ``log P(log G < logs)`` and its slopes by them and by the shape in
    the first three of the five rows of ``out``.

    ``log_gamma`` and ``psi`` are ``lgamma`` and its slope at ``shape + 1``.
    """
    if shape > _LARGE_SHAPE:
        _saddlepoint(shape, logs, out)
        return
    top = math.log(gamma_ceiling(shape))
    for i in range(POINTS):
        out[0, i] = min(logs[i], top)
    for i in range(POINTS):
        out[3, i] = exp_negative(out[0, i] - top) * gamma_ceiling(shape)
    for i in range(POINTS):
        out[1, i], out[2, i], out[4, i] = 1.0, 0.0, 1.0
    flat, drift = out.reshape(-1), 0.0
    for k in range(1, _MOST_TERMS):  # DLMF 8.7.1.
        step = 1.0 / (shape + k)
        drift += step
        for i in range(POINTS):
            term = flat[4 * POINTS + i] * (flat[3 * POINTS + i] * step)
            flat[4 * POINTS + i] = term
            flat[POINTS + i] += term
            flat[2 * POINTS + i] += term * drift
        if not flat[5 * POINTS - 1] > _NEGLIGIBLE * flat[2 * POINTS - 1]:
            break
    for i in range(POINTS):
        at, total = flat[i], flat[POINTS + i]
        flat[i] = shape * at - flat[3 * POINTS + i] - log_gamma + log_positive(total)
        flat[POINTS + i] = shape / total
        flat[2 * POINTS + i] = at - psi - flat[2 * POINTS + i] / total


@inner
def _saddlepoint(shape: float, logs: np.ndarray, out: np.ndarray) -> None:
    """By the modified signed root of Barndorff-Nielsen (Biometrika 73, 1986)."""
    root, centre = math.sqrt(shape), math.log(shape)
    for i in range(POINTS):
        v = min(logs[i] - centre, 2.0)
        if abs(v) < 0.01:  # The closed forms below are 0 / 0 here.
            eta = v * (1.0 + v * (1 / 6 + v * (1 / 36 + v / 270)))
            by_eta = 1.0 + v * (1 / 3 + v * (1 / 12 + v * 2 / 135))
            shift, by_shift = 1 / 3 - v / 36, -1 / 36
        else:
            rise = math.exp(v) - 1.0
            eta = math.copysign(math.sqrt(2.0 * (rise - v)), v)
            by_eta = rise / eta
            shift = log_positive(by_eta) / eta
            by_shift = ((rise + 1.0) / rise - by_eta / eta - shift * by_eta) / eta
        out[0, i], slope = normal_below(root * eta + shift / root)
        out[1, i] = slope * (root * by_eta + by_shift / root)
        out[2, i] = (0.5 * slope * (root * eta - shift / root) - out[1, i]) / shape
