"""Intervals and tests that respect patients and overlapping folds."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from ssdmm.evaluation.splits import group_codes

_CELLS = 2_000_000  # The most weights held at once.


def resamples(groups: np.ndarray, count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield blocks of row weights, ``count`` rows in all, each a bootstrap of whole groups."""
    codes = group_codes(groups, len(groups))
    size = codes.max() + 1
    rng = np.random.default_rng(seed)
    step = max(1, _CELLS // len(codes))
    for start in range(0, count, step):
        drawn = rng.integers(size, size=(min(step, count - start), size))
        yield np.array([np.bincount(row, minlength=size) for row in drawn], float)[:, codes]


def corrected_t_test(differences: np.ndarray, test_to_train: float) -> tuple[float, float, float]:
    """Return the mean, t and two-sided p of the differences between two models, fold by fold.

    Folds share training rows, so the variance is widened as in Nadeau and Bengio, "Inference for
    the Generalization Error". ``test_to_train`` is the ratio of the two sides' sizes.
    """
    count = len(differences)
    variance = differences.var(ddof=1) * (1 / count + test_to_train) if count > 1 else np.nan
    return _t_test(differences.mean(), variance, count - 1)


def grouped_t_test(differences: np.ndarray, groups: np.ndarray) -> tuple[float, float, float]:
    """Return the mean, t and two-sided p of row-by-row differences on one test set.

    The variance is cluster-robust: rows of one group may be correlated in any way.
    """
    mean = differences.mean()
    totals = np.bincount(group_codes(groups, len(groups)), differences - mean)
    count = len(totals)
    variance = count * totals.var(ddof=1) / len(differences) ** 2 if count > 1 else np.nan
    return _t_test(mean, variance, count - 1)


def holm(p: np.ndarray) -> np.ndarray:
    """Adjust p-values so that the chance of any false finding among them is controlled."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def _t_test(mean: float, variance: float, freedom: int) -> tuple[float, float, float]:
    with np.errstate(divide="ignore"):
        t = 0.0 if mean == 0 and variance == 0 else mean / np.sqrt(variance)
    return float(mean), float(t), float(2 * stats.t.sf(abs(t), freedom))
