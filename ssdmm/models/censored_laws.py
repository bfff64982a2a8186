"""The chance of a row's non-detects given its measured parts, in PyTensor.

These define what the censored kernels compute, by plainer and slower sums than theirs. Both take
arrays with the row first and the part last.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lcdf
from scipy.stats import qmc

from ssdmm.models.non_detects import by_gaps

_GAMMA_GRID = np.linspace(0, 1, 128)
# The logarithm of a chi variable, in its SDs about the mode. Far corners draw it down.
_CHI_GRID = np.arange(-14, 5.1, 0.7)
_POINTS = 256  # They give an orthant's chance to about three digits.


def gammas_below(t: Any, alpha: Any, present: np.ndarray, below: np.ndarray) -> Any:
    """For Gamma variables in the ratios ``exp(t)``: the log chance that those ``below`` are."""
    row, column = np.nonzero(below)
    present, below = (np.expand_dims(m, tuple(range(1, t.ndim - 1))) for m in (present, below))
    alpha = alpha * pt.ones_like(t)
    measured, every = (alpha * present).sum(-1), (alpha * (present | below)).sum(-1)
    low = pt.log(measured) - 6 / pt.sqrt(measured) - 16 / measured
    high = pt.log(every + 6 * pt.sqrt(every) + 16)
    log_total = low[..., None] + (high - low)[..., None] * _GAMMA_GRID
    log_weights = measured[..., None] * log_total - pt.exp(log_total)
    log_weights += (pt.log((high - low) * _GAMMA_GRID[1]) - pt.gammaln(measured))[..., None]
    t -= pt.logsumexp(pt.where(present, t, -1e30), axis=-1, keepdims=True)
    shapes, ratios = (pt.moveaxis(a, -1, 1)[row, column][..., None] for a in (alpha, t))
    chances = pt.gammainc(shapes, pt.exp(pt.clip(ratios + log_total[row], -600, 50)))
    found = pt.logsumexp(log_weights[row].inc(pt.log(chances + 1e-300)), axis=-1)
    return found * below.any(-1)


def normals_below(
    deviations: Any, precision: Any, dof: Any, present: np.ndarray, below: np.ndarray
) -> Any:
    """The same for normal parts, or with ``dof`` Student ones, ``(row, component)``.

    Variables are separated as in Genz, "Numerical computation of multivariate normal
    probabilities", on a fixed set of points.
    """
    total = pt.zeros(deviations.shape[:2])
    measured = deviations * present[:, None]
    pulls = (precision * measured[:, :, None]).sum(-1)
    for rows, gaps, count in by_gaps(~present & below.any(1, keepdims=True), below):
        blocks = precision[:, gaps[:, :, None], gaps[:, None]].swapaxes(0, 1)
        covariance: Any = pt.linalg.inv(blocks)
        pull, limits = (a.mT[rows[:, None], gaps].mT for a in (pulls, deviations))
        mean = -(covariance * pull[:, :, None]).sum(-1)
        corner, log_weights = (limits - mean)[..., :count, None], pt.zeros(1)
        if dof is not None:
            distance = (pulls * measured).sum(-1)[rows] + (pull * mean).sum(-1)
            freedom = (dof + present[rows].sum(1, keepdims=True) - 1)[..., None]
            log_chi = pt.log(freedom) / 2 + _CHI_GRID / pt.sqrt(2 * freedom)
            log_weights = pt.special.log_softmax(freedom * log_chi - pt.exp(2 * log_chi) / 2, -1)
            corner *= (pt.exp(log_chi) / pt.sqrt(dof + distance)[..., None])[:, :, None]
        chances = _orthant(corner, pt.linalg.cholesky(covariance[..., :count, :count]), count)
        total = total[rows].set(pt.logsumexp(log_weights + chances, axis=-1))
    return total


def _orthant(corner: Any, lower: Any, count: int) -> Any:
    """The log chance of corners ``(..., part, corner)``, given a root of the covariance."""
    points = qmc.Sobol(count, scramble=False).random(_POINTS if count > 1 else 1) + 0.5 / _POINTS
    logs = pt.zeros(len(points))
    drawn: list[Any] = []
    for i in range(count):
        moved = sum(lower[..., i, j, None, None] * z for j, z in enumerate(drawn))
        own = normal_lcdf(
            0.0, 1.0, (corner[..., i, :, None] - moved) / lower[..., i, i, None, None]
        )
        drawn.append(-np.sqrt(2) * pt.erfcinv(2 * points[:, i] * pt.exp(pt.maximum(own, -600))))
        logs = logs + own
    return pt.logsumexp(logs, axis=-1) - np.log(len(points))
