"""Columns beside the data that give the label away, such as the scanner or the view."""

import numpy as np
import pandas as pd
from sklearn.metrics import recall_score
from sklearn.tree import DecisionTreeClassifier

from ssdmm.data.observations import Observations
from ssdmm.evaluation.cohort import site_column
from ssdmm.evaluation.splits import k_fold, most_folds

# Of two classes, a balanced accuracy of 90%: as good as the models that a study hopes for.
DETERMINED = 0.8  # The share of the way from chance to a perfect score.
_FOLDS = 5
_FEWEST_GROUPS = 20  # Chance gets 18 of 20 right once in 5000 tries, and 9 of 10 once in 100.


def label_shortcuts(data: Observations, groups: np.ndarray) -> dict[str, float]:
    """Return the balanced accuracy of each other column that all but determines the label.

    It is cross-validated by group, so a column of ids, which fits any labels, is not among them.
    """
    columns = {} if data.covariates is None else dict(data.covariates.items())
    if data.sites is not None and site_column(data) is None:
        columns["site"] = pd.Series(data.sites)
    if data.y is None or not columns or len(set(groups)) < _FEWEST_GROUPS:
        return {}
    labels = pd.factorize(np.asarray(data.y))[0]
    # A class with one group cannot be recognised in another, so it is left out.
    rows = np.flatnonzero(pd.Series(groups).groupby(labels).transform("nunique") > 1)
    labels, groups = pd.factorize(labels[rows])[0], groups[rows]
    if (classes := len(set(labels))) < 2:
        return {}
    splits = k_fold(labels, groups, min(_FOLDS, most_folds(labels, groups)), 1)
    found = {}
    for name, column in columns.items():
        guess = _by_cuts if pd.api.types.is_float_dtype(column) else _by_value
        if pd.api.types.is_integer_dtype(column) and column.nunique() > 2 * classes:
            guess = _by_cuts
        values, called = column.iloc[rows], np.empty(len(rows), int)
        for split in splits:
            called[split.test] = guess(values, labels, split.train)[split.test]
        score = recall_score(labels, called, labels=range(classes), average="macro")
        if score - 1 / classes >= DETERMINED * (1 - 1 / classes) - 1e-9:
            found[str(name)] = float(score)
    return found


def _by_value(values: pd.Series, labels: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Give each value, or a blank, the class in which it is commonest; a new one gets -1."""
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    shares = np.zeros((codes.max() + 1, labels.max() + 1))
    np.add.at(shares, (codes[train], labels[train]), 1)
    shares /= shares.sum(axis=0)
    return np.where(shares.any(axis=1), shares.argmax(axis=1), -1)[codes]


def _by_cuts(values: pd.Series, labels: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Cut the numbers into a few ranges for each class. Blanks go to the side that suits them."""
    numbers = values.to_numpy(float, na_value=np.nan).clip(-1e30, 1e30)[:, None]  # As float32.
    tree = DecisionTreeClassifier(
        max_leaf_nodes=3 * (labels.max() + 1), class_weight="balanced", random_state=0
    )
    return tree.fit(numbers[train], labels[train]).predict(numbers)
