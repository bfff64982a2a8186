"""Folds inside the training rows, for early stopping, held-out scores and calibration."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from ssdmm.errors import InputError, listing
from ssdmm.identifiers import id_codes


def inner_folds(
    labels: np.ndarray, groups: ArrayLike | None, folds: int, seed: int | None
) -> list[np.ndarray]:
    """Return masks of held-out rows that divide no group and leave every class to train on.

    ``labels`` count from 0, and a row with a blank group stands alone. With few groups there are
    fewer folds, or none. Without a seed nothing is shuffled.
    """
    rows = np.arange(len(labels))
    units = units_of(groups, len(rows))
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


def covering_folds(
    labels: np.ndarray, classes: np.ndarray, groups: ArrayLike | None, folds: int
) -> list[np.ndarray]:
    """Return ``inner_folds`` that hold every row out once. Each class needs two rows.

    A group that holds a whole class cannot be held out. Only its rows are divided, with a warning.
    """
    if (lone := np.bincount(labels) < 2).any():
        raise InputError(
            f"Every class needs at least two rows, and {listing(classes[lone])} has one. "
            "Add some, or drop the class."
        )
    units = units_of(groups, len(labels))
    confined = [c for c in range(len(classes)) if len(set(units[labels == c])) == 1]
    if confined:
        warnings.warn(
            f"All the rows of class {listing(classes[confined])} are one patient's or group's, so "
            "inner folds divide that group, and the model will be too sure of that class. Add "
            "other patients of it.",
            stacklevel=2,
        )
        divided = np.isin(labels, confined)
        units = np.where(divided, units.max() + 1 + np.arange(len(units)), units)
    found = inner_folds(labels, units, folds, None)
    # A fold that took all the groups of a class was dropped. They are held out by halves.
    waiting = [np.unique(units[~np.any([*found, np.zeros(len(units), bool)], axis=0)])]
    for some in waiting:
        held = np.isin(units, some)
        if len(np.unique(labels[~held])) < len(classes):
            waiting += [some[::2], some[1::2]]
        elif len(some):
            found.append(held)
    return found


def validation_rows(labels: np.ndarray, groups: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Mark about ``share`` of the groups, or more if it takes more to hold several classes."""
    most = min(round(1 / share), len(np.unique(groups))) if share else 0
    for count in range(most, 1, -1):
        folds = inner_folds(labels, groups, count, seed)
        classes = [len(np.unique(labels[held])) for held in folds]
        if max(classes, default=0) > 1:
            return folds[np.argmax(classes)]
    return np.zeros(len(labels), bool)


def units_of(groups: ArrayLike | None, rows: int) -> np.ndarray:
    """Number the groups, giving each row that has none a number of its own."""
    if groups is None:
        return np.arange(rows)
    codes = id_codes(groups)
    if len(codes) != rows:
        raise InputError(f"There are {len(codes)} groups for {rows} rows. Give one for each row.")
    if (blank := np.flatnonzero(codes < 0)).size:
        warnings.warn(
            f"The group is blank in rows {listing(blank)}, so inner folds take each for a patient "
            "of its own. Name their patients.",
            stacklevel=3,
        )
    return np.where(codes < 0, -1 - np.arange(rows), codes)
