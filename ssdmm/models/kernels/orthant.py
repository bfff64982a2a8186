"""The chance that a normal or Student vector lies below a corner, and its gradient.

Expectation propagation gives it (Cunningham, Hennig and Lacoste-Julien, "Gaussian probabilities and
expectation propagation"). Its value is stationary in its sites, so their slopes drop out, and the
gradient is that of the value. A Student vector is ``Z / chi``, which lies below ``t`` where
``Z - t * chi`` is negative: one more variable, whose site carries the chi law's power.
"""

import math

import numpy as np
from scipy import special

from ssdmm.models.kernels.compiled import digamma, exp_negative, inner, log_positive
from ssdmm.models.kernels.tails import LOG_ROOT_TWO_PI, normal_below, student_below

# Sweeps stop when no mean moves by this many SDs; the next would move them a tenth as far.
_SETTLED, _MOST_SWEEPS = 3e-4, 40
# A site shrinks a variance by no more than this, or rounding would swamp its cavity.
_NARROWEST = 1e-6
# It has done so past this many SDs, or where a log chance is this far above zero. An optimiser
# would climb such errors.
_FARTHEST, _MOST_ERROR = 1e3, 0.1
_NODES, _WEIGHTS = special.roots_hermitenorm(8)
_LOG_WEIGHTS = np.log(_WEIGHTS / _WEIGHTS.sum()) + _NODES**2 / 2

# Rows of the work space.
WORK_ROWS = 7
MEAN, PRECISION, PULL, SCALE, COLUMN, SLOPE, CENTRE = range(WORK_ROWS)
# The entries that ``fill_law`` takes; they are zero for normal parts.
LAW = 6


@inner
def _tilt_by_power(mean: float, variance: float, dof: float) -> tuple[float, float, float, float]:
    """For ``s**(dof - 1)`` times a normal law: its log mass, mean, variance and mean of ``log s``.

    The root of ``s`` is nearly normal, so Gauss-Hermite nodes are laid about its mode.
    """
    power = dof - 0.5
    reach = math.sqrt(mean * mean + 4.0 * power * variance)
    mode = 0.5 * (mean + reach) if mean > 0.0 else 2.0 * power * variance / (reach - mean)
    width, total, first, second, logs = (
        0.5 / math.sqrt(power + mode * mode / variance),
        0.0,
        0.0,
        0.0,
        0.0,
    )
    for i in range(8):
        root = max(1.0 + width * _NODES[i], 1e-10)
        log_ratio, move = 2.0 * log_positive(root), mode * (root * root - 1.0)
        fall = move * (0.5 * move + mode - mean) / variance
        mass = exp_negative(_LOG_WEIGHTS[i] + power * log_ratio - fall)
        total += mass
        first += mass * move
        second += mass * move * move
        logs += mass * log_ratio
    first, log_mode = first / total, log_positive(mode)
    log_mass = dof * log_mode - 0.5 * (mode - mean) ** 2 / variance
    log_mass += log_positive(2.0 * width * total / math.sqrt(variance))
    return log_mass, mode + first, second / total - first * first, log_mode + logs / total


@inner
def _propagate(
    size: int, dof: float, centre: np.ndarray, matrix: np.ndarray, work: np.ndarray
) -> tuple[float, float]:
    """The log chance that ``size`` normal variables are negative, and its slope by ``dof``.

    With ``dof``, the first is instead positive and weighted by its power ``dof - 1``. The
    covariance in ``matrix`` becomes the slopes by itself, and ``work[SLOPE]`` those by ``centre``.
    """
    mean, precision, pull, column = work[MEAN], work[PRECISION], work[PULL], work[COLUMN]
    value, by_dof = 0.0, 0.0
    for i in range(size):
        mean[i], precision[i], pull[i] = centre[i], 0.0, 0.0
    for _ in range(_MOST_SWEEPS):
        change, volume = 0.0, 1.0
        for i in range(size):
            own = matrix[i, i]
            variance = own / (1.0 - own * precision[i])
            cavity = variance * (mean[i] / own - pull[i])
            if i == 0 and dof > 0.0:
                log_mass, wanted, spread, by_dof = _tilt_by_power(cavity, variance, dof)
            else:
                sd = math.sqrt(variance)
                log_mass, slope = normal_below(-cavity / sd)
                wanted, spread = (
                    cavity - sd * slope,
                    variance * (1.0 - slope * (slope - cavity / sd)),
                )
            spread = min(max(spread, _NARROWEST * variance), variance)
            precision[i], pull[i] = (
                1.0 / spread - 1.0 / variance,
                wanted / spread - cavity / variance,
            )
            work[SCALE, i] = log_mass + 0.5 * (
                cavity * cavity / variance - wanted * wanted / spread
            )
            work[SLOPE, i] = variance / spread
            move, shrink = (wanted - mean[i]) / own, (own - spread) / (own * own)
            change = max(change, move * move * own, (shrink * own) ** 2)
            volume *= spread / own
            for j in range(size):
                column[j] = matrix[i, j]
            for j in range(size):
                mean[j] += move * column[j]
                for other in range(size):
                    matrix[j, other] -= shrink * column[j] * column[other]
            if volume < 1e-200:
                value, volume = value + 0.5 * log_positive(volume), 1.0
        value += 0.5 * log_positive(volume)
        if not change > _SETTLED**2:
            break
    slopes = work[SLOPE]
    for i in range(size):
        value += work[SCALE, i] + 0.5 * log_positive(slopes[i])
        slopes[i] = pull[i] - precision[i] * mean[i]
        value += 0.5 * (slopes[i] * centre[i] + mean[i] * pull[i])
    for i in range(size):
        for j in range(size):
            matrix[i, j] = 0.5 * (
                slopes[i] * slopes[j] + precision[i] * matrix[i, j] * precision[j]
            )
        matrix[i, i] -= 0.5 * precision[i]
    return value, by_dof


@inner
def fill_law(freedom: float, law: np.ndarray) -> None:
    """For Student's law and then for the chi: degrees of freedom, log constant, and its slope."""
    half, chi = 0.5 * freedom, max(freedom, 1.0)  # Under 1, the chi's site is not log-concave.
    law[0], law[3] = freedom, chi
    law[1] = math.lgamma(half + 0.5) - math.lgamma(half) - 0.5 * math.log(math.pi)
    law[2] = 0.5 * (digamma(half + 0.5) - digamma(half))
    law[4] = LOG_ROOT_TWO_PI + (1.0 - 0.5 * chi) * math.log(2.0) - math.lgamma(0.5 * chi)
    law[5] = -0.5 * (math.log(2.0) + digamma(0.5 * chi))


@inner
def _below_all(
    first: int, size: int, law: np.ndarray, corner: np.ndarray, matrix: np.ndarray, work: np.ndarray
) -> tuple[float, float, float]:
    """The log chance, and its slopes by the dof and by the logarithm of the corner's scale."""
    centre, by_scale = work[CENTRE], 0.0
    for i in range(size):
        centre[i] = 0.0 if first else -corner[i]
    if first:
        corner[0] = -1.0
        for i in range(size):
            matrix[0, i] = matrix[i, 0] = 0.0
        for i in range(size):
            for j in range(size):
                matrix[i, j] += corner[i] * corner[j]
    value, by_dof = _propagate(size, law[3], centre, matrix, work)
    for i in range(first, size):
        centre[i] = 0.0 if first else -work[SLOPE, i]
        for j in range(size if first else 0):
            centre[i] += 2.0 * matrix[i, j] * corner[j]
        by_scale += centre[i] * corner[i]
    for i in range(first, size):
        corner[i] = centre[i]
    return value + law[4], (by_dof + law[5]) * (law[0] == law[3]), by_scale


@inner
def below_corner(
    count: int,
    dof: float,
    distance: float,
    law: np.ndarray,
    corner: np.ndarray,
    matrix: np.ndarray,
    work: np.ndarray,
) -> tuple[float, float, float]:
    """The log chance that so many parts lie below a corner, given a row's measured parts.

    ``corner`` is taken from their conditional mean, and ``matrix`` is their conditional covariance
    were they normal; both become the slopes by themselves. With ``dof`` they begin at 1, and the
    slopes by the measured parts' squared ``distance`` and by ``log dof`` are returned too.
    """
    first, shrink = (1, 1.0 / math.sqrt(dof + distance)) if dof else (0, 1.0)
    size, tightest, t = count + first, first, np.inf
    for i in range(first, size):
        sd = math.sqrt(matrix[i, i])
        if corner[i] * shrink < t * sd:
            tightest, t = i, corner[i] * shrink / sd
        corner[i] = min(corner[i] * shrink, _FARTHEST * sd)
    variance, value, by_dof, by_scale = matrix[tightest, tightest], np.inf, 0.0, 0.0
    if count > 1 and t > -_FARTHEST:
        value, by_dof, by_scale = _below_all(first, size, law, corner, matrix, work)
    if not value < _MOST_ERROR:  # One part is exact, and the tightest bounds the chance of more.
        if dof:
            value, slope, by_dof = student_below(t, law[0], law[1], law[2])
        else:
            value, slope = normal_below(t)
        for i in range(size):
            corner[i] = 0.0
            for j in range(size):
                matrix[i, j] = 0.0
        corner[tightest], by_scale = slope / math.sqrt(variance), slope * t
        matrix[tightest, tightest] = -0.5 * by_scale / variance
    for i in range(first, size):
        corner[i] *= shrink
    by_distance = -0.5 * first * by_scale * shrink * shrink
    return value, by_distance, (by_dof + by_distance) * dof
