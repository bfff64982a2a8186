"""Parts below a detection limit: rough values for them, and rows sorted by how many they have."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from ssdmm.models.sample import Sample

# With 80% of a column censored, this many rounds come within a fifth of an SD of its mean.
_ROUNDS = 12


def roughly_complete(sample: Sample) -> Sample:
    """The sample with its non-detects drawn from normal columns about each row's level.

    Starts and default priors need this. Leaving such parts out would raise a column's mean, and
    any fixed share of the limit would make a cluster of ties; both would shrink its variance.
    It is stochastic EM with fixed random numbers, so all fits of a sample share the result.
    """
    if not sample.censored:
        return sample
    bounds = sample.bounds
    (row, column), seen = np.nonzero(sample.below), np.isfinite(bounds)
    limits, values = bounds[row, column], np.where(seen, bounds, 0.0)
    chances = np.log(np.random.default_rng(0).uniform(0.01, 0.99, len(row)))
    counts, level, variance = seen.sum(0), np.zeros(len(values)), np.ones(values.shape[1])
    values[row, column] += chances
    for _ in range(_ROUNDS):
        mean = ((values - level[:, None]) * seen).sum(0) / np.maximum(counts, 1)
        # The least variance keeps one column from setting the level alone.
        weight = seen / (variance + np.median(variance))
        level = ((values - mean) * weight).sum(1) / weight.sum(1)
        squares = ((values - mean - level[:, None]) ** 2 * seen).sum(0)
        variance = (squares + squares.sum() / counts.sum()) / (counts + 1) + 1e-12
        centre, sd = mean[column] + level[row], np.sqrt(variance[column])
        z = special.ndtri_exp(chances + special.log_ndtr((limits - centre) / sd))
        values[row, column] = centre + sd * z
    return replace(sample, values=np.where(seen, values, bounds), limits=None)


def by_gaps(gaps: np.ndarray, below: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Sets of rows with as many ``gaps``, and as many of those ``below`` a limit.

    Each comes with its gaps' columns by row, the non-detects first, and the number of those.
    """
    sizes, counts = gaps.sum(1), below.sum(1)
    keys = sizes * (gaps.shape[1] + 1) + counts
    for key in np.unique(keys[sizes > 0]):
        rows = np.flatnonzero(keys == key)
        order = np.argsort(-gaps[rows].astype(np.int8) - below[rows], axis=1, kind="stable")
        yield rows, order[:, : sizes[rows[0]]], int(counts[rows[0]])
