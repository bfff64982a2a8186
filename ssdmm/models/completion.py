"""Draws of a row's blanks and non-detects from one component, given its measured parts.

Non-detects come from a short Gibbs chain, which starts near its target and takes turns between two
sets of coordinates, one of which mixes well wherever the other does not (Yu and Meng, "To center
or not to center"). Blanks then have an exact draw. Every argument has a row on its first axis.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from ssdmm.models.non_detects import by_gaps
from ssdmm.models.priors import log_gamma_draws
from ssdmm.models.sample import Sample

# After so many sweeps, draws cannot be told from exact ones by rejection (see the tests).
_SWEEPS = 8
_TINY = 1e-280


def complete_gammas(
    alpha: np.ndarray,
    log_lam: np.ndarray,
    a: np.ndarray,
    log_chances: np.ndarray,
    sample: Sample,
    rng: np.random.Generator,
) -> np.ndarray:
    """For ``lam * G**a``, where ``log_lam`` and ``a`` have a second axis of nodes with chances."""
    values, bounds, present = sample.values.copy(), sample.bounds, np.isfinite(sample.values)
    t = (np.where(present, values, 0.0)[:, None] - log_lam) / a[..., None]
    log_sums = special.logsumexp(np.where(present[:, None], t, -np.inf), axis=-1)
    totals, ranks = (alpha * present).sum(1), present.sum(1, keepdims=True) - 1
    heights = ((alpha * present)[:, None] * (t - log_sums[..., None])).sum(-1) - ranks * np.log(a)
    for rows, gaps, count in by_gaps(np.isnan(values), sample.below):
        at, each, total = (rows[:, None], gaps), np.arange(len(rows)), totals[rows]
        shapes, limits, scales = alpha[at], bounds[at][:, :count], a[rows, :, None]
        # A part is ``origin + a * log(G / S)``, where S is the measured parts' sum of G.
        origins = (
            np.take_along_axis(log_lam[rows], gaps[:, None], 2) + scales * log_sums[rows, :, None]
        )
        own, middle = shapes[:, :count], len(log_chances) // 2
        modes = origins[:, middle, :count] + scales[:, middle] * np.log(own / total[:, None])
        drawn, power = np.minimum(modes, limits), total + own.sum(1)
        for _ in range(_SWEEPS if count else 1):
            ratios = (drawn[:, None] - origins[..., :count]) / scales
            log_rates = np.logaddexp.reduce(ratios, axis=-1, initial=0.0)
            logs = log_chances + heights[rows] + (own[:, None] * ratios - np.log(scales)).sum(-1)
            node = (logs - power[:, None] * log_rates + rng.gumbel(size=logs.shape)).argmax(1)
            origin, scale = origins[each, node], scales[each, node]
            log_sum = log_gamma_draws(power, rng) - log_rates[each, node]
            ceilings = (limits - origin[:, :count]) / scale
            gammas = _log_gamma_under(own, ceilings + log_sum[:, None], rng)
            log_sum = _log_gamma_over(total, (gammas - ceilings).max(1, initial=-np.inf), rng)
            drawn = origin[:, :count] + scale * (gammas - log_sum[:, None])
        gammas = np.hstack([gammas, log_gamma_draws(shapes[:, count:], rng)])
        values[at] = origin + scale * (gammas - log_sum[:, None])
    return values


def _log_gamma_under(
    shape: np.ndarray, log_end: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    end, fall = np.exp(np.minimum(log_end, 600)), rng.exponential(size=shape.shape)
    mass = special.gammainc(shape, end)
    log_chance, drawn = (
        np.log(np.maximum(mass, _TINY)) - fall,
        special.gammaincinv(shape, mass * np.exp(-fall)),
    )
    # Where a number underflows, the logarithm's tail is exponential.
    small = np.where(
        drawn > _TINY, np.log(drawn + _TINY), (log_chance + special.gammaln(shape + 1)) / shape
    )
    return np.minimum(
        np.where(mass > _TINY, small, log_end - fall / np.abs(shape - end + _TINY)), log_end
    )


def _log_gamma_over(shape: np.ndarray, log_end: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    end, fall = np.exp(np.minimum(log_end, 600)), rng.exponential(size=shape.shape)
    mass = special.gammaincc(shape, end)
    drawn = np.log(special.gammainccinv(shape, mass * np.exp(-fall)) + _TINY)
    return np.maximum(
        np.where(mass > _TINY, drawn, log_end + fall / np.abs(end - shape + _TINY)), log_end
    )


def complete_normals(
    mean: np.ndarray,
    precision: Callable[[int], np.ndarray],
    dof: np.ndarray | None,
    which: np.ndarray,
    sample: Sample,
    rng: np.random.Generator,
) -> np.ndarray:
    """For normal or Student log-ratios. A row's matrix is ``precision`` of its ``which``."""
    values, present = sample.values.copy(), np.isfinite(sample.values)
    measured = np.where(present, values - mean, 0.0)
    pulls, limits = np.empty(values.shape), sample.bounds - mean
    groups = list(by_gaps(~present, sample.below))
    blocks = [np.empty((*gaps.shape, gaps.shape[1])) for _, gaps, _ in groups]
    for one in np.unique(which).tolist():
        matrix, own = precision(one), which == one
        pulls[own] = measured[own] @ matrix
        for (rows, gaps, _), block in zip(groups, blocks, strict=True):
            chosen = own[rows]
            block[chosen] = matrix[gaps[chosen, :, None], gaps[chosen, None]]
    for (rows, gaps, count), block in zip(groups, blocks, strict=True):
        at, covariance = (rows[:, None], gaps), np.linalg.inv(block)
        centre, lower = (
            -np.einsum("nij,nj->ni", covariance, pulls[at]),
            np.linalg.cholesky(covariance),
        )
        law = None
        if dof is not None:
            distance = (pulls[rows] * measured[rows]).sum(1) + (pulls[at] * centre).sum(1)
            law = dof[rows] + present[rows].sum(1) - 1, dof[rows] + np.maximum(distance, 0)
        z, sd = _standard_under(
            lower[:, :count, :count], (limits[at] - centre)[:, :count], law, rng
        )
        z = np.hstack([z, sd[:, None] * rng.normal(size=(len(rows), gaps.shape[1] - count))])
        values[at] = mean[at] + centre + np.einsum("nij,nj->ni", lower, z)
    return np.where(np.isneginf(sample.values), -np.inf, values)


def _standard_under(
    lower: np.ndarray,
    corner: np.ndarray,
    law: tuple[np.ndarray, np.ndarray] | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Normal ``z`` with ``lower @ z`` under the corner, and its SD.

    That is 1, or by a ``law`` of degrees of freedom and a sum of squares, the inverse of a chi.
    """
    (rows, count), z = corner.shape, np.zeros(corner.shape)

    def spread(known: int) -> np.ndarray:
        if law is None:
            return np.ones(rows)
        return np.sqrt((law[1] + (z**2).sum(1)) / rng.chisquare(law[0] + known))

    sd, slack, axes = spread(0), corner.copy(), np.linalg.inv(lower)
    for i in range(count):
        z[:, i] = sd * _normal_between(
            np.full(rows, -np.inf), slack[:, i] / lower[:, i, i] / sd, rng
        )
        slack -= lower[:, :, i] * z[:, [i]]
    lines = [np.eye(count)[[i]] for i in range(count)]
    lines += [
        axes[..., i] / np.linalg.norm(axes[..., i], axis=1, keepdims=True)
        for i in range(count)
        if count > 1
    ]
    moves = [np.einsum("nij,nj->ni", lower, np.broadcast_to(line, z.shape)) for line in lines]
    for _ in range(_SWEEPS * (count > 1 or law is not None)):
        sd = spread(count)
        for line, move in zip(lines, moves, strict=True):
            with np.errstate(divide="ignore", invalid="ignore"):
                room, now = np.maximum(slack, 0) / move, (z * line).sum(1)
            low = np.where(move < 0, room, -np.inf).max(1)
            high = np.where(move > 0, room, np.inf).min(1)
            step = (sd * _normal_between((now + low) / sd, (now + high) / sd, rng) - now)[:, None]
            z += step * line
            slack -= step * move
    return z, sd


def _normal_between(low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    flip = low > -high  # The lower tail is the one that keeps its digits.
    low, high = np.where(flip, -high, low), np.where(flip, -low, high)
    top = special.log_ndtr(high)
    kept = np.log1p(rng.random(len(low)) * np.expm1(special.log_ndtr(low) - top))
    return np.where(flip, -1, 1) * np.clip(special.ndtri_exp(top + kept), low, high)
