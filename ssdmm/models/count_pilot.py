"""A rough negative binomial for each part of a table of counts, found before any model."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import interpolate, special

from ssdmm.models.pilot import k_means
from ssdmm.models.sample import Sample

# Rows enough for a variance, and clusters to spare.
_MOST_ROWS, _MOST_CLUSTERS, _ROWS_A_CLUSTER = 1000, 8, 25
# The precisions tried: from rows that hold one part each to all but multinomial ones.
_PRECISIONS = np.geomspace(0.3, 1e6, 16)
_LOGS = np.log(np.geomspace(_PRECISIONS[0], _PRECISIONS[-1], 151))  # A spline fills these in.
_FEWEST_ROWS = 10  # A smaller cluster looks tight only because its mean is its own.
# Before its own counts are seen, a part's log precision has this SD about the common one.
_SPREAD = 1.5
_TOTALS = 32  # So many quantiles stand for the rows' totals.
# Where under this share of the entries is above zero, a few large shares would decide the
# distances, though most of the information is in which parts are present.
_SPARSE = 0.08
_AXES = 12  # Clusters are sought along so many principal axes.


@dataclass(frozen=True, eq=False)
class CountPilot:
    """What default priors and coordinates are scaled to.

    Attributes:
        shares: Each part's mean share.
        precision: Each part's shape over its share, within clusters.
        between: The variance between clusters of each part's share, over its squared mean.
        tightest: The precision of the tightest cluster, over the common one.
        totals: Quantiles of the rows' totals.
        rows: How many rows there are.
    """

    shares: np.ndarray
    precision: np.ndarray
    between: np.ndarray
    tightest: float
    totals: np.ndarray
    rows: float

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        """From unweighted rows. The seed is fixed."""
        assert sample.counts is not None
        rng, rows, counts = np.random.default_rng(0), len(sample), np.nan_to_num(sample.counts)
        middles = (np.arange(_TOTALS) + 0.5) / _TOTALS
        totals = np.quantile(counts.sum(1), middles, method="inverted_cdf")
        chosen = np.sort(rng.permutation(rows)[:_MOST_ROWS])
        counts, values = counts[chosen], sample.values[chosen]
        clusters = min(_MOST_CLUSTERS, 1 + len(counts) // _ROWS_A_CLUSTER)
        labels = k_means(principal_axes(values), clusters, rng)
        members, depth = labels == np.unique(labels)[:, None], counts.sum(1, keepdims=True)
        # A shallow row says less about its shares; past a hundred counts, all say as much.
        weight = depth / (depth + 100)
        sums, sizes = members @ (weight * counts / depth), members @ weight
        shares = (sums.sum(0) + 0.5 * weight.sum() / depth.sum()) / weight.sum()
        means = (sums + shares * weight.mean()) / (sizes + weight.mean())
        by_part, by_cluster = _log_likelihoods(counts, members.argmax(0), means)
        common = _LOGS[by_part.sum(1).argmax()]
        precision, own = (_posterior_precision(each, common) for each in (by_part, by_cluster))
        own = own[members.sum(1) >= min(_FEWEST_ROWS, members.sum(1).max())] / np.exp(common)
        pilot = cls(shares, precision, np.zeros(len(shares)), float(own.max()), totals, float(rows))
        # Chance alone makes the clusters' means differ by this much.
        noise = (len(means) - 1) / (len(counts) * pilot.information)
        between = (sizes * (means / shares - 1) ** 2).sum(0) / sizes.sum()
        return replace(pilot, between=np.maximum(between - noise, 0))

    @property
    def alpha(self) -> np.ndarray:
        """Each part's shape."""
        return self.shares * self.precision

    @property
    def information(self) -> np.ndarray:
        """The precision that one row gives each part's log share."""
        totals = self.totals[:, None]
        return self.alpha * (totals / (totals + self.precision)).mean(0)


def principal_axes(values: np.ndarray) -> np.ndarray:
    """Rows on the first principal axes of something that depth hardly moves.

    That is their root shares, whose distances are Hellinger's (Legendre and Gallagher,
    "Ecologically meaningful transformations for ordination of species data"). In a sparse table
    it is which parts a row has, beyond what their number would suggest.
    """
    from sklearn.utils.extmath import randomized_svd

    points = np.exp(values / 2)
    points = np.nan_to_num(points - np.nanmean(points, axis=0))
    if points.shape[1] <= _AXES:
        return points
    present = values > np.fmin.reduce(values, axis=1, keepdims=True) + 1e-9
    if sparse := present.mean() < _SPARSE:
        trend = np.linalg.qr(np.vander(np.sqrt(present.mean(1)), 4))[0]
        points = present - trend @ (trend.T @ present)
    left, sizes, _ = randomized_svd(points, _AXES, n_iter=2, random_state=0)
    points = left * sizes
    # There a deep row lies far out, and only its direction tells its cluster.
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-9) if sparse else points


def _posterior_precision(log_likelihoods: np.ndarray, common: float) -> np.ndarray:
    prior = ((_LOGS[:, None] - common) / _SPREAD) ** 2 / 2
    return np.exp(_LOGS @ special.softmax(log_likelihoods - prior, axis=0))


def _log_likelihoods(counts: np.ndarray, labels: np.ndarray, means: np.ndarray) -> list[np.ndarray]:
    """By precision, for each part and then for each cluster, given the clusters' mean shares."""
    (row, part), depth, by_part, by_cluster = np.nonzero(counts), counts.sum(1), [], []
    count, mean = counts[row, part], means[labels[row], part]
    for precision in _PRECISIONS:
        alpha = precision * mean
        cells = special.gammaln(alpha + count) - special.gammaln(alpha)
        cells -= count * np.log1p(precision / depth)[row]
        zeros = precision * np.bincount(labels, np.log1p(depth / precision))[:, None] * means
        by_part.append(np.bincount(part, cells, counts.shape[1]) - zeros.sum(0))
        by_cluster.append(np.bincount(labels[row], cells) - zeros.sum(1))
    logs = np.log(_PRECISIONS)
    return [interpolate.CubicSpline(logs, each)(_LOGS) for each in (by_part, by_cluster)]
