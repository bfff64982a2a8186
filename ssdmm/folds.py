"""Folds inside the training rows, for early stopping, held-out scores and calibration."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold


def inner_folds(
    labels: np.ndarray, groups: ArrayLike | None, folds: int, seed: int | None
) -> list[np.ndarray]:
    """Return masks of held-out rows that divide no group and leave every class to train on.

    ``labels`` count from 0, and a row with a blank group stands alone. With few groups there are
    fewer folds, or none. Without a seed nothing is shuffled.
    """
    rows = np.arange(len(labels))
    units = rows if groups is None else pd.factorize(np.asarray(groups))[0]
    units = np.where(units < 0, -1 - rows, units)
    distinct = len(np.unique(units))
    folds = min(folds, distinct, int(np.bincount(labels).max()))
    if folds < 2:
        return []
    alone = distinct == len(units)
    splitter = (StratifiedKFold if alone else StratifiedGroupKFold)(
        folds, shuffle=seed is not None, random_state=seed
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        splits = list(splitter.split(labels, labels, None if alone else units))
    return [
        np.isin(rows, held)
        for kept, held in splits
        if len(held) and len(np.unique(labels[kept])) == labels.max() + 1
    ]


def validation_rows(labels: np.ndarray, groups: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Mark about ``share`` of the groups, or more if it takes more to hold several classes."""
    most = min(round(1 / share), len(np.unique(groups))) if share else 0
    for count in range(most, 1, -1):
        folds = inner_folds(labels, groups, count, seed)
        classes = [len(np.unique(labels[held])) for held in folds]
        if max(classes, default=0) > 1:
            return folds[np.argmax(classes)]
    return np.zeros(len(labels), bool)
