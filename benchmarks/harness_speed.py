"""Processor time of the harness's own work, beside the same work done with scikit-learn."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn import metrics
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.naive_bayes import GaussianNB

from ssdmm.evaluation import cross_validate, k_fold

RESAMPLES = 200


def seconds(work: Callable) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def plain_intervals(y: np.ndarray, p: np.ndarray, groups: np.ndarray) -> None:
    rng, count = np.random.default_rng(0), groups.max() + 1
    for _ in range(RESAMPLES):
        weights = np.bincount(rng.integers(count, size=count), minlength=count)[groups]
        for score in (metrics.confusion_matrix, metrics.matthews_corrcoef):
            score(y, p > 0.5, sample_weight=weights)
        for score in (metrics.roc_auc_score, metrics.log_loss, metrics.brier_score_loss):
            score(y, p, sample_weight=weights)


if __name__ == "__main__":
    for rows in (600, 6000):
        rng = np.random.default_rng(0)
        groups = np.unique(rng.integers(rows // 2, size=rows), return_inverse=True)[1]
        y = groups % 2
        X = rng.normal(y[:, None], size=(rows, 3))
        results = cross_validate({"m": GaussianNB()}, X, y, k_fold(y, groups, 10, 1), groups=groups)
        p = results.predictions().sort_values("row")["p_1"].to_numpy()
        splitter = StratifiedGroupKFold(10, shuffle=True, random_state=0)
        pairs = {
            "10 folds by patient": (
                partial(k_fold, y, groups, 10, 1),
                partial(list, splitter.split(X, y, groups)),
            ),
            f"{RESAMPLES} resamples of the metrics": (
                partial(results.summary, RESAMPLES),
                partial(plain_intervals, y, p, groups),
            ),
        }
        for name, (ours, theirs) in pairs.items():
            print(
                f"{rows} rows, {name}: {seconds(ours):.2f} s, scikit-learn {seconds(theirs):.2f} s"
            )
