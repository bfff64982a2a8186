"""From the peaks that a search found to charts of the modes that matter."""

from dataclasses import dataclass, replace

import numpy as np

from ssdmm.inference.modes.atlas import Atlas
from ssdmm.inference.modes.curvature import Root, averaged, block_root, full_root
from ssdmm.inference.modes.optimise import FOR_MODES, Peak
from ssdmm.inference.relabel import best_order
from ssdmm.models.target import Target

# A mode is left out when its Laplace mass is below the best one's by this many nats (0.1%).
NEGLIGIBLE = 7.0
_MOST_MODES = 6  # Each one adds its own gradient to every step.
# Peaks share a chart where the straight line between them dips by less than this many nats. A
# component of few rows empties and refills by itself, which opens ways round much deeper dips.
_SHALLOW, _SHALLOW_WITH_FEW, FEW_ROWS = 4.0, 40.0, 10
# From this many parameters on, modes are charted by their bulk, and sampled one at a time.
LARGE = 100
# Fewer draws than this say less about a mode's shape than its Hessian does.
_FEWEST_DRAWS = 100


@dataclass(frozen=True)
class Charted:
    """An atlas, the peak of each chart (the best first), and the peaks that share those charts."""

    atlas: Atlas
    peaks: list[Peak]
    joined: list[Peak]

    def origins(self) -> np.ndarray:
        """Standard points to start chains near: the modes, and the heaviest peaks joined to them.

        Were such a peak cut off after all, a chain would stay in it and R-hat would tell.
        """
        points = [np.zeros(self.atlas.target.size)]
        for peak in self.joined[:3]:
            if peak.log_mass > self.peaks[0].log_mass - NEGLIGIBLE:
                mode = self.atlas.log_shares(peak.position[None])[0].argmax()
                points.append(self.atlas.standardise(peak.position, int(mode)))
        return np.array(points)


def align(target: Target, peak: Peak, leader: Peak | None) -> Peak:
    """Give a peak the labels of the leader; the leader's own run from heaviest to lightest."""
    if leader is None:
        scores = np.outer(-np.arange(target.components), peak.shares @ target.sample.weights)
    else:
        scores = leader.shares @ peak.shares.T
    order = best_order(scores, target.model.alike)
    position = target.permute(peak.position, order)
    # The root keeps its old labels, so it is good only for its volume.
    return replace(peak, position=position, shares=peak.shares[order])


def chart(target: Target, peaks: list[Peak], dense: bool, cores: int) -> Charted:
    """Laplace's approximation at each peak that may hold mass: whole if ``dense``, or by blocks."""
    steadied = target.penalised(*FOR_MODES)
    kept, joined = [align(target, peaks[0], None)], []
    rivals = [peak for peak in peaks[1:] if peak.log_mass > kept[0].log_mass - 2 * NEGLIGIBLE]
    for peak in rivals[: 4 * _MOST_MODES]:
        rival = align(target, peak, kept[0])
        if any(_are_joined(steadied, rival, other) for other in kept):
            joined.append(rival)
        elif len(kept) <= 2 * _MOST_MODES:
            kept.append(rival)
    roots = [root_at(steadied, peak.position, dense, cores) for peak in kept]
    mass = np.array([peak.height + root.log_det for peak, root in zip(kept, roots, strict=True)])
    centres, order = np.array([peak.position for peak in kept]), np.argsort(-mass)[:_MOST_MODES]
    order = order[mass[order] > mass.max() - NEGLIGIBLE]
    if dense and target.size >= LARGE:
        for m in order:
            centres[m], roots[m], level = averaged(
                target, centres[m], roots[m], np.random.default_rng(0)
            )
            # At a normal's draws, the log density is half the dimension below its peak.
            mass[m] = level + target.size / 2 + roots[m].log_det if np.isfinite(level) else mass[m]
        order = order[np.argsort(-mass[order])]
        order = order[mass[order] > mass[order[0]] - NEGLIGIBLE]
    atlas = Atlas(target, centres[order], [roots[m] for m in order], mass[order])
    return Charted(atlas, [kept[m] for m in order], joined)


def root_at(target: Target, position: np.ndarray, dense: bool, cores: int = 1) -> Root:
    """A root of the covariance at a peak."""
    root = block_root(target, position, block_root(target, position, None))
    return full_root(target, position, root, cores) if dense else root


def _are_joined(target: Target, one: Peak, other: Peak) -> bool:
    """Whether the density falls little below the lower of two peaks, on the line between them."""
    line = np.linspace(one.position, other.position, 11)[1:-1]
    dip = min(one.height, other.height) - target.at(line)[0].min()
    few = any((peak.shares @ target.sample.weights).min() < FEW_ROWS for peak in (one, other))
    # The log density of a draw wanders by about the root of the dimension, so dips matter less.
    return bool(dip < max(_SHALLOW_WITH_FEW if few else _SHALLOW, np.sqrt(target.size) / 3))


def refit(atlas: Atlas, positions: np.ndarray) -> Atlas:
    """Move each chart to the mean and covariance of the draws that lie in it."""
    owner = atlas.log_shares(positions).argmax(1)
    centres, roots = atlas.centre.copy(), list(atlas.roots)
    counts = np.bincount(owner, minlength=len(atlas))
    for m in np.flatnonzero(counts >= _FEWEST_DRAWS).tolist():
        own = positions[owner == m]
        centres[m], z = own.mean(0), atlas.standardise(own, m)
        z -= z.mean(0)
        roots[m] = Root([(at, _reshaped(root, z[:, at])) for at, root in roots[m].blocks])
    return Atlas(
        atlas.target, centres, roots, np.log(counts / len(owner) + 0.1 * np.exp(atlas.log_mass))
    )


def _reshaped(root: np.ndarray, z: np.ndarray) -> np.ndarray:
    from sklearn.covariance import ledoit_wolf_shrinkage

    sd = np.maximum(z.std(0), 1e-3)
    if root.ndim == 1 or len(root) == 1:
        return root * sd
    # Successive draws repeat each other, which hides noise from the rule, so shrink more.
    shrink = min(1.0, 1.5 * ledoit_wolf_shrinkage(z / sd, assume_centered=True) + 1e-3)
    correlation = (1 - shrink) * (z / sd).T @ (z / sd) / len(z) + shrink * np.eye(len(sd))
    return np.linalg.cholesky(correlation, upper=True) * sd @ root
