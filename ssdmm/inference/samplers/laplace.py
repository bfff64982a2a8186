"""Draws around the modes, corrected by Pareto-smoothed importance sampling.

See Vehtari et al., "Pareto smoothed importance sampling".
"""

import numpy as np

from ssdmm.inference.modes.atlas import Atlas
from ssdmm.inference.settings import Settings
from ssdmm.models.target import Target
from ssdmm.progress import progress_bar
from ssdmm.tasks import in_threads

_BATCH = 50


def evaluate(
    target: Target, positions: np.ndarray, settings: Settings, task: str = "Weighing"
) -> tuple[np.ndarray, np.ndarray]:
    """The log posterior and its gradient at many positions; ``-inf`` where it is undefined."""
    with progress_bar(None, task, total=len(positions), show=settings.progress) as bar:

        def batch(first: int) -> tuple[np.ndarray, np.ndarray]:
            results = target.at(positions[first : first + _BATCH])
            bar.update(len(results[0]))
            return results

        batches = in_threads(batch, range(0, len(positions), _BATCH), settings.cores)
    values, gradients = map(np.concatenate, zip(*batches, strict=True))
    return np.where(np.isfinite(values), values, -np.inf), gradients


def recentre(atlas: Atlas, settings: Settings, rng: np.random.Generator) -> Atlas:
    """Move each chart from the peak towards the bulk, by a Newton step on the mean gradient.

    In many dimensions a slight skew puts the peak well away from the mean, and importance
    weights suffer more from that than from any error in the covariance.
    """
    target, centres = atlas.target, atlas.centre.copy()
    for m in range(len(centres)):
        z = rng.normal(size=(100, target.size))
        gradients = evaluate(target, atlas.place(np.vstack([z, -z]), m), settings, "Centring")[1]
        step = np.nanmedian(
            (gradients[: len(z)] + gradients[len(z) :]) / 2 @ atlas.roots[m].dense().T, 0
        )
        centres[m] = atlas.place(np.clip(np.nan_to_num(step), -1, 1), m)
    return Atlas(target, centres, atlas.roots, atlas.log_mass)


def sample(
    atlas: Atlas, settings: Settings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Resampled positions, their log posteriors, Pareto k and the weights' effective number."""
    from arviz_stats.base import array_stats

    count = settings.chains * settings.draws
    atlas = recentre(atlas, settings, rng)
    proposals = atlas.normal_draws(max(count, 200), rng)
    heights = evaluate(atlas.target, proposals, settings)[0]
    ratios = heights - np.logaddexp.reduce(atlas.normal_terms(proposals))
    # ArviZ takes the log likelihood of a left-out row, which is minus a log ratio.
    ratios = np.maximum(ratios - ratios.max(), -700)
    try:
        smoothed, pareto_k = array_stats.psislw(-ratios)
    except ValueError:  # A few draws hold all the weight, so there is no tail to fit.
        smoothed, pareto_k = ratios, np.inf
    weights = np.exp(smoothed - np.logaddexp.reduce(smoothed))
    # Systematic resampling repeats as few draws as the weights allow.
    marks = (rng.random() + np.arange(count)) / count
    chosen = rng.permutation(np.searchsorted(weights.cumsum() / weights.sum(), marks))
    chosen = np.minimum(chosen, len(weights) - 1)
    return proposals[chosen], heights[chosen], float(pareto_k), float(1 / (weights**2).sum())
