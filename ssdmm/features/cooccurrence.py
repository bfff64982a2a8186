"""Grey-level co-occurrence matrices, and their statistics as the IBSI defines them."""

from functools import cache

import numpy as np
from mahotas.features.texture import cooccurence

from ssdmm.errors import InputError
from ssdmm.features.resampling import bounds

PAPER_STATISTICS = (
    "contrast",
    "correlation",
    "energy",
    "entropy",
    "difference_variance",
    "difference_entropy",
    "normalised_inverse_difference",
    "information_correlation_1",
    "information_correlation_2",
)


def cooccurrence_features(
    levels: np.ndarray, n_levels: int | None = None, distance: int = 1
) -> dict[str, float]:
    """Return the statistics of an image that is already quantised, averaged over 4 directions.

    ``levels`` holds whole numbers from 1 to ``n_levels``, and 0 outside the region. This is the
    IBSI's "2D, averaged" method, with no resampling.
    """
    levels = np.asarray(levels)
    if levels.ndim != 2 or levels.dtype.kind not in "ui" or not levels.size:
        raise InputError("Grey levels must be a 2-D array of whole numbers, with 0 outside.")
    n_levels = n_levels or int(levels.max())
    if levels.min() < 0 or not levels.max() <= n_levels <= 1024:
        raise InputError("Grey levels must run from 1 to n_levels, which is at most 1024.")
    if distance < 1:
        raise InputError(f"The distance must be at least 1 pixel, not {distance}.")
    if not levels.any():
        raise InputError("The region is empty: every level is 0.")
    matrices = count_pairs(levels[bounds(levels)], n_levels, distance)
    matrices = matrices[matrices.any(axis=(1, 2))]
    if not len(matrices):
        raise InputError(f"The region holds no pair of pixels at distance {distance}.")
    return {name: float(values.mean()) for name, values in statistics(matrices).items()}


def count_pairs(levels: np.ndarray, n_levels: int, distance: int) -> np.ndarray:
    """Return symmetric counts by direction and pair of levels, leaving out level 0.

    The directions are across, down to the right, down, and down to the left.
    """
    levels = np.ascontiguousarray(levels, dtype=np.int32)
    counts = np.empty((4, n_levels + 1, n_levels + 1), np.int32)
    for direction, matrix in enumerate(counts):
        cooccurence(levels, direction, matrix, symmetric=True, distance=distance)
    return counts[:, 1:, 1:]


def statistics(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Return each statistic of a stack of symmetric matrices, none of them empty."""
    n = counts.shape[-1]
    p = counts / counts.sum(axis=(-2, -1), keepdims=True)
    flat = p.reshape(-1, n * n)
    level, gap = np.arange(1.0, n + 1), np.arange(float(n))
    marginal = p.sum(axis=-1).reshape(-1, n)
    order, starts = _by_gap(n)
    difference = np.add.reduceat(flat[:, order], starts, axis=1)

    mean = marginal @ level
    centred = level - mean[:, None]
    variance = (marginal * centred**2).sum(axis=1)
    dissimilarity, contrast = difference @ gap, difference @ gap**2
    entropy, marginal_entropy = _entropy(flat), _entropy(marginal)
    information = np.maximum(2 * marginal_entropy - entropy, 0)
    cross = ((p.reshape(-1, n, n) @ centred[..., None])[..., 0] * centred**2).sum(axis=1)
    varied = variance > 1e-12
    values = {
        "contrast": contrast,
        "correlation": 1 - contrast / np.where(varied, 2 * variance, 1),
        "energy": np.einsum("ij,ij->i", flat, flat),
        "entropy": entropy,
        "difference_variance": contrast - dissimilarity**2,
        "difference_entropy": _entropy(difference),
        "normalised_inverse_difference": difference @ (1 / (1 + gap / n)),
        "information_correlation_1": -information / np.where(varied, marginal_entropy, 1),
        "information_correlation_2": np.sqrt(-np.expm1(-2 * information)),
        "joint_average": mean,
        "joint_variance": variance,
        "dissimilarity": dissimilarity,
        "cluster_tendency": 4 * variance - contrast,
        "cluster_shade": 2 * (marginal * centred * centred**2).sum(axis=1) + 6 * cross,
    }
    return {name: value.reshape(counts.shape[:-2]) for name, value in values.items()}


def _entropy(p: np.ndarray) -> np.ndarray:
    return -np.einsum("ij,ij->i", p, np.log2(np.maximum(p, 1e-300)))


@cache
def _by_gap(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a matrix's cells by distance from the diagonal, and where each distance starts."""
    gaps = np.abs(np.subtract.outer(np.arange(n), np.arange(n))).ravel()
    order = np.argsort(gaps, kind="stable")
    return order, np.searchsorted(gaps[order], np.arange(n))
