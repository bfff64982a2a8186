"""From the peaks that a search found to charts of the modes that matter."""

import numpy as np
from scipy.linalg import block_diag

from ssdmm.inference.atlas import Atlas, claims
from ssdmm.inference.optimise import Peak, block_roots, refine_root
from ssdmm.inference.search import matching
from ssdmm.models.target import Target

# A mode is left out when its Laplace mass is below the best one's by this many nats.
_NEGLIGIBLE = 7.0
_MOST_MODES = 6
# Peaks share a chart where the straight line between them dips by less than this many nats. A
# component of few rows empties and refills by itself, which opens ways round much deeper dips.
_SHALLOW, _SHALLOW_WITH_FEW, FEW_ROWS = 4.0, 40.0, 10


def align(target: Target, peak: Peak, leader: Peak | None) -> Peak:
    """Give a peak the labels of the leader; the leader's own run from heaviest to lightest."""
    if not target.exchangeable:
        return peak
    if leader is None:
        order = np.argsort(-peak.shares.sum(1), kind="stable")
    else:
        order = matching(peak.shares, leader.shares)
    position = target.join(*(array[order] for array in target.split(peak.position)))
    roots = peak.roots and [peak.roots[0], *(peak.roots[1 + k] for k in order)]
    return Peak(position, peak.height, peak.log_mass, peak.shares[order], roots, peak.converged)


def chart(target: Target, peaks: list[Peak], dense: bool, cores: int) -> tuple[Atlas, list[Peak]]:
    """Laplace's approximation at each peak that may hold mass; and those peaks, the best first."""
    leader = align(target, peaks[0], None)
    if not dense:
        sd = np.full((1, 1, target.size), 0.5 * np.sqrt(target.components / len(target.values)))
        return Atlas.of(leader.position[None], sd, np.zeros(1)), [leader]
    rivals = [peak for peak in peaks[1:] if peak.log_mass > leader.log_mass - 2 * _NEGLIGIBLE]
    kept = [leader]
    for peak in rivals[: 4 * _MOST_MODES]:
        rival = align(target, peak, leader)
        peak.joined = any(_are_joined(target, rival, other) for other in kept)
        if not peak.joined and len(kept) <= 2 * _MOST_MODES:
            kept.append(rival)
    roots = np.array([_root(target, peak, cores) for peak in kept])
    mass = np.array([peak.height for peak in kept]) + np.linalg.slogdet(roots)[1]
    order = np.argsort(-mass)[:_MOST_MODES]
    order = order[mass[order] > mass.max() - _NEGLIGIBLE]
    kept = [kept[m] for m in order]
    return Atlas.of(np.array([peak.position for peak in kept]), roots[order], mass[order]), kept


def origins(target: Target, atlas: Atlas, leader: Peak, peaks: list[Peak]) -> np.ndarray:
    """Standard points to start chains near: the modes, and the heaviest peaks joined to them.

    Were such a peak cut off after all, a chain would stay in it and R-hat would tell.
    """
    points = [np.zeros(target.size)]
    for peak in peaks[:4]:
        if peak.joined and peak.log_mass > leader.log_mass - _NEGLIGIBLE:
            position = align(target, peak, leader).position
            points.append(atlas.standardise(position, claims(atlas, position)[0].argmax()))
    return np.array(points)


def _are_joined(target: Target, one: Peak, other: Peak) -> bool:
    """Whether the density falls little below the lower of two peaks, on the line between them."""
    line = np.linspace(one.position, other.position, 11)[1:-1]
    dip = min(one.height, other.height) - np.min([target(point)[0] for point in line])
    few = all(peak.shares.sum(1).min() < FEW_ROWS for peak in (one, other))
    # The log density of a draw wanders by about the root of the dimension, so dips matter less.
    return bool(dip < max(_SHALLOW_WITH_FEW if few else _SHALLOW, np.sqrt(target.size) / 3))


def _root(target: Target, peak: Peak, cores: int) -> np.ndarray:
    rough = block_diag(*block_roots(target, peak.position, peak.roots))
    return refine_root(target, peak.position, rough, cores)


def refit(atlas: Atlas, positions: np.ndarray) -> Atlas:
    """Move each chart to the mean and covariance of the draws that it claims."""
    from sklearn.covariance import ledoit_wolf_shrinkage

    owner = np.array([claims(atlas, position)[0].argmax() for position in positions])
    centres, roots, counts = atlas.centre.copy(), atlas.root.copy(), np.bincount(owner)
    for m in np.flatnonzero(counts >= 100).tolist():
        own = positions[owner == m]
        centres[m] = own.mean(0)
        z = atlas.standardise(own, m)
        z -= z.mean(0)
        sd = np.maximum(z.std(0), 1e-3)
        if roots.shape[1] == 1:
            roots[m] *= sd
            continue
        # Successive draws repeat each other, which hides noise from the rule, so shrink more.
        shrink = min(1.0, 1.5 * ledoit_wolf_shrinkage(z / sd, assume_centered=True) + 1e-3)
        correlation = (1 - shrink) * (z / sd).T @ (z / sd) / len(z) + shrink * np.eye(len(sd))
        roots[m] = np.linalg.cholesky(correlation, upper=True) * sd @ roots[m]
    share = np.bincount(owner, minlength=len(centres)) / len(owner)
    return Atlas.of(centres, roots, np.log(share + 0.1 * np.exp(atlas.log_mass)))
