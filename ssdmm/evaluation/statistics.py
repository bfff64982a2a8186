"""Intervals and tests that respect patients and overlapping folds."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from ssdmm.evaluation.splits import group_codes

# Fewer groups say too little about the spread between groups for any interval or test.
FEWEST_GROUPS = 10
FEWEST_BEHIND_A_RATE = 5  # Effective groups, such as the ill patients behind a sensitivity.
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


def effective_groups(groups: np.ndarray) -> float:
    """Return how many groups of equal size these rows are worth (Kish, "Survey Sampling")."""
    sizes = np.unique(groups, return_counts=True)[1].astype(float)
    return sizes.sum() ** 2 / (sizes @ sizes) if len(sizes) else 0.0


def are_enough(groups: np.ndarray) -> bool:
    """Tell whether these rows' groups are enough, and even enough, for an interval or a test."""
    many = len(np.unique(groups)) >= FEWEST_GROUPS
    return many and effective_groups(groups) >= FEWEST_BEHIND_A_RATE


def auc_influence(ill: np.ndarray, score: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the AUC, and each row's term in its error: the centred placement over its class size.

    Placements come from midranks, as in Sun and Xu, "Fast Implementation of DeLong's Algorithm".
    """
    beaten = stats.rankdata(score)  # Becomes the number of the other class's rows beneath each.
    for side in (ill, ~ill):
        beaten[side] -= stats.rankdata(score[side])
    pairs = ill.sum() * (~ill).sum()
    auc = beaten[ill].sum() / pairs
    return auc, np.where(ill, beaten - auc * (~ill).sum(), (1 - auc) * ill.sum() - beaten) / pairs


def delong_test(
    estimate: float,
    influence: np.ndarray,
    classes: np.ndarray,
    groups: np.ndarray,
    inflation: float = 1.0,
) -> tuple[float, float, float, float]:
    """Return a difference of AUCs, its 95% interval and its two-sided p, from ``auc_influence``.

    With one row a group this is the test of DeLong, DeLong and Clarke-Pearson (1988). Otherwise
    each group's terms are summed first, as in Obuchowski, "Nonparametric Analysis of Clustered ROC
    Curve Data" (1997), and the reference is Student's t.
    """
    codes, sides = group_codes(groups, len(groups)), np.unique(classes, return_inverse=True)[1]
    counts = np.array([effective_groups(codes[sides == c]) for c in range(sides.max() + 1)])
    if not are_enough(codes) or counts.min() < FEWEST_BEHIND_A_RATE:
        return estimate, np.nan, np.nan, np.nan
    totals = np.bincount(codes, influence * np.sqrt(counts / (counts - 1))[sides])
    variance = inflation * float(totals @ totals)
    freedom = np.inf if len(totals) == len(codes) else effective_groups(codes) - 1
    margin = stats.t.ppf(0.975, freedom) * np.sqrt(variance)
    return estimate, estimate - margin, estimate + margin, _t_test(estimate, variance, freedom)[2]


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


def _t_test(mean: float, variance: float, freedom: float) -> tuple[float, float, float]:
    with np.errstate(divide="ignore"):
        t = 0.0 if mean == 0 and variance == 0 else mean / np.sqrt(variance)
    return float(mean), float(t), float(2 * stats.t.sf(abs(t), freedom))
