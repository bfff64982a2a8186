"""Normal and Student densities as functions of a row's squared distance from the centre.

``dof`` is 0 for the normal. ``by_pattern`` has a row for each pattern of gaps, which begins with
its log density at the centre and the number of its free dimensions.
"""

import math

import numpy as np

from ssdmm.models.kernels.compiled import digamma, inner, log_positive

CONSTANT, RANK = range(2)
# Columns of the sums by pattern; the second is used in the first row alone.
COUNT, BY_DOF = range(2)


@inner
def fill_pattern(entry: np.ndarray, rank: int, log_det: float, dof: float) -> None:
    """Fill a row of ``by_pattern``, given the log determinant of that pattern's precision."""
    constant = 0.5 * (log_det - rank * math.log(math.pi * (dof if dof > 0 else 2.0)))
    if dof > 0:
        constant += math.lgamma(0.5 * (dof + rank)) - math.lgamma(0.5 * dof)
    entry[CONSTANT], entry[RANK] = constant, rank


@inner
def forward(
    by_pattern: np.ndarray,
    pattern: np.ndarray,
    dof: float,
    distance: np.ndarray,
    logs: np.ndarray,
    out: np.ndarray,
) -> None:
    """A block's log densities; ``logs`` is left for ``backward``."""
    if dof > 0:
        rate = 1.0 / dof
        for n in range(len(out)):
            logs[n] = log_positive(1.0 + distance[n] * rate)
        for n in range(len(out)):
            power = 0.5 * (dof + by_pattern[pattern[n], RANK])
            out[n] = by_pattern[pattern[n], CONSTANT] - power * logs[n]
    else:
        for n in range(len(out)):
            out[n] = by_pattern[pattern[n], CONSTANT] - 0.5 * distance[n]


@inner
def backward(
    by_pattern: np.ndarray,
    pattern: np.ndarray,
    dof: float,
    distance: np.ndarray,
    logs: np.ndarray,
    share: np.ndarray,
    sums: np.ndarray,
) -> np.ndarray:
    """Add a block to the ``sums``; return the rows' slopes by minus half their distance."""
    if len(sums) > 1:
        for n in range(len(share)):
            sums[pattern[n], COUNT] += share[n]
    else:
        count = 0.0
        for n in range(len(share)):
            count += share[n]
        sums[0, COUNT] += count
    if dof == 0:
        return share
    weight, by_dof = logs, 0.0
    for n in range(len(share)):
        by_dof -= share[n] * logs[n] * dof
    for n in range(len(share)):
        weight[n] = share[n] * (dof + by_pattern[pattern[n], RANK])
    for n in range(len(share)):
        weight[n] /= dof + distance[n]
        by_dof += weight[n] * distance[n]
    sums[0, BY_DOF] += 0.5 * by_dof
    return weight


@inner
def by_log_dof(by_pattern: np.ndarray, dof: float, sums: np.ndarray) -> float:
    """The slope by the log degrees of freedom."""
    slope = sums[0, BY_DOF]
    for p in range(len(sums)):
        rank = by_pattern[p, RANK]
        own = dof * (digamma(0.5 * (dof + rank)) - digamma(0.5 * dof)) - rank
        slope += 0.5 * sums[p, COUNT] * own
    return slope
