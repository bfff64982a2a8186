"""Rough clusters of rows, found before any map or model is learned."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.cluster.vq import kmeans2

TIGHTEST = 1e-4  # The least variance within clusters.
_MOST_ROWS, _MOST_CLUSTERS = 2000, 12


def cluster_centres(z: np.ndarray, most: int) -> np.ndarray | None:
    """Each row's centre in the best mixture, by BIC, of up to ``most`` normals with one covariance.

    Returns None where one cluster is best. The seed is fixed, so that all fits share the result.
    """
    most = min(most, _MOST_CLUSTERS, min(len(z), _MOST_ROWS) // (z.shape[1] + 2))
    if most < 2:
        return None
    sample = z[np.random.default_rng(0).permutation(len(z))[:_MOST_ROWS]]
    with warnings.catch_warnings(action="ignore"):
        fits = (pilot.fit(sample) for pilot in _pilots(sample, most))
        best = min(fits, key=lambda pilot: pilot.bic(sample))
    return best.means_[best.predict(z)] if best.n_components > 1 else None


def _pilots(z: np.ndarray, most: int) -> Iterator[Any]:
    from sklearn.mixture import GaussianMixture

    options = {"covariance_type": "tied", "reg_covar": TIGHTEST, "max_iter": 30, "random_state": 0}
    yield GaussianMixture(1, **options)
    # k-means overlooks clusters that differ in one column only. That column has the least kurtosis.
    ordered = z[np.argsort(z[:, (z**4).mean(0).argmin()], kind="stable")]
    for count in range(2, most + 1):
        yield GaussianMixture(count, n_init=3, **options)
        means = [rows.mean(0) for rows in np.array_split(ordered, count)]
        yield GaussianMixture(count, means_init=means, **options)


def k_means(points: np.ndarray, clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Labels from a short run of k-means++; some clusters may be empty."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return kmeans2(points, clusters, iter=8, minit="++", rng=rng, check_finite=False)[1]
        except (IndexError, ValueError):  # There are fewer distinct points than clusters.
            return np.unique(points, axis=0, return_inverse=True)[1].ravel() % clusters
