"""Training and test rows, stratified by class and never dividing a patient."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssdmm.errors import InputError, listing
from ssdmm.identifiers import id_codes


@dataclass(frozen=True, eq=False)
class Split:
    """The positions of the training and test rows in one fold of one repeat."""

    repeat: int
    fold: int
    train: np.ndarray
    test: np.ndarray


def k_fold(
    y: ArrayLike, groups: ArrayLike | None = None, folds: int = 10, repeats: int = 10, seed: int = 0
) -> list[Split]:
    """Return repeated stratified k-fold splits that keep each group in one fold.

    A repeat does not depend on how many follow it, so a longer run extends a shorter one.
    """
    if folds < 2 or repeats < 1:
        raise InputError(f"Use at least 2 folds and 1 repeat, not {folds} and {repeats}.")
    codes, counts = _tally(y, groups)
    available = (counts > 0).sum()
    if (scarce := available[available < folds]).size:
        unit = "rows" if groups is None else "patients or groups"
        advice = f"Use at most {scarce.min()} folds" if scarce.min() > 1 else "Leave that class out"
        raise InputError(
            f"Too few {unit} for {folds} folds: "
            f"{listing(f'class {name} has {count}' for name, count in scarce.items())}. "
            f"{advice}, or add data."
        )
    shares = np.full((folds, counts.shape[1]), 1 / folds)
    splits = []
    for repeat in range(repeats):
        side = _deal(counts.to_numpy(), shares, [seed, repeat])[codes]
        splits += [_split(repeat, fold, side != fold, side == fold) for fold in range(folds)]
    return check_splits(splits, y, groups)


def hold_out(
    y: ArrayLike,
    groups: ArrayLike | None = None,
    test: float | dict = 0.2,
    repeats: int = 1,
    seed: int = 0,
    validation: float | dict = 0.0,
) -> list[Split]:
    """Return random splits by group, with the share ``test`` of each class held out.

    The share ``validation`` goes to neither side. Each share is a number, or one for each class.
    """
    codes, counts = _tally(y, groups)
    held, spare = (pd.Series(share, counts.columns).to_numpy() for share in (test, validation))
    shares = np.array([1 - held - spare, held, spare])
    if repeats < 1 or not ((shares[:2] > 0).all() and (spare >= 0).all()):
        raise InputError("Hold out a share between 0 and 1 of each class, at least once.")
    splits = []
    for repeat in range(repeats):
        side = _deal(counts.to_numpy(), shares, [seed, repeat])[codes]
        splits.append(_split(repeat, 0, side == 0, side == 1))
    return check_splits(splits, y, groups)


def given_split(
    split: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, repeats: int = 1
) -> list[Split]:
    """Return a manifest's own split, less the training rows whose group is also tested.

    Repeats differ only in the seeds that the models get.
    """
    side = np.asarray(split)
    train, test = side == "train", side == "test"
    if not (train.any() and test.any()):
        raise InputError(
            f"The split column needs both train and test rows, but holds only "
            f"{listing(pd.unique(side))}. Mend it, or cross-validate with --folds."
        )
    codes = group_codes(groups, len(side))
    train &= ~np.isin(codes, codes[test])
    return check_splits([_split(repeat, 0, train, test) for repeat in range(repeats)], y, groups)


def leave_site_out(
    sites: ArrayLike,
    y: ArrayLike,
    groups: ArrayLike | None = None,
    repeats: int = 1,
    folds: int | None = None,
) -> list[Split]:
    """Return a split for each site, which trains on the others less any group that it tests.

    With more sites than ``folds``, each split holds several out. Repeats differ only in the seeds
    that the models get.
    """
    labels, names = np.asarray(y), np.ravel(sites)
    places, codes = group_codes(sites, len(labels), "site"), group_codes(groups, len(labels))
    if not places.any():
        raise InputError(f"Every row is from the site {names[0]}. Holding one out needs two.")
    side = places
    if folds is not None and places.max() >= folds:
        counts = _tally(y, places)[1].to_numpy()
        dealt = _deal(counts, np.full((folds, counts.shape[1]), 1 / folds), [0])
        side = np.unique(dealt, return_inverse=True)[1][places]
    pairs = []
    for test in (side == fold for fold in range(side.max() + 1)):
        train = ~np.isin(codes, codes[test])
        if (absent := np.setdiff1d(labels, labels[train])).size:
            where = f"Without the site {listing(pd.unique(names[test]))}"
            raise InputError(
                f"{where} and its patients, no row of class {listing(absent)} is left to train on. "
                "If ids are unique only within a site, put the site's name before each."
                if np.isin(absent, labels[~test]).all()
                else f"{where}, no row of class {listing(absent)} is left to train on, so a model "
                "cannot tell that class from that site. Add rows of it from another site."
            )
        pairs.append((train, test))
    splits = [_split(r, fold, *pair) for r in range(repeats) for fold, pair in enumerate(pairs)]
    return check_splits(splits, y, groups)


def check_splits(splits: Sequence[Split], y: ArrayLike, groups: ArrayLike | None) -> list[Split]:
    """Return the splits if each trains on every class, tests something and shares no group."""
    labels, classes = pd.factorize(np.asarray(y))
    codes = group_codes(groups, len(labels))
    if not splits:
        raise InputError("There are no splits to run. Ask for at least 1 repeat.")
    for split in splits:
        where = f"Fold {split.fold + 1} of repeat {split.repeat + 1}"
        if not len(split.test):
            raise InputError(f"{where} has no test rows: there are too few patients or groups.")
        if (absent := np.setdiff1d(labels, labels[split.train])).size:
            raise InputError(
                f"{where} has no training rows of class {listing(classes[absent])}: too few of its "
                "patients or groups are independent of the test rows. Add data, or leave it out."
            )
        if (shared := np.intersect1d(codes[split.train], codes[split.test])).size:
            raise InputError(
                f"{where} has {shared.size} rows or groups on both sides. Give the same groups "
                "to k_fold or hold_out as to cross_validate."
            )
    return list(splits)


def most_folds(y: ArrayLike, groups: ArrayLike | None) -> int:
    """Return the number of groups in the class that has fewest."""
    return int((_tally(y, groups)[1] > 0).sum().min())


def group_codes(groups: ArrayLike | None, rows: int, what: str = "group") -> np.ndarray:
    """Number the groups from 0, with P01 the same as p01; without groups each row stands alone."""
    if groups is None:
        return np.arange(rows)
    codes = id_codes(groups)
    if len(codes) != rows:
        raise InputError(f"There are {len(codes)} {what}s for {rows} rows. Give one for each row.")
    if (blank := np.flatnonzero(codes < 0)).size:
        raise InputError(f"The {what} is blank in rows {listing(blank)}. Give one for each row.")
    return codes


def _split(repeat: int, fold: int, train: np.ndarray, test: np.ndarray) -> Split:
    return Split(repeat, fold, np.flatnonzero(train), np.flatnonzero(test))


def _tally(y: ArrayLike, groups: ArrayLike | None) -> tuple[np.ndarray, pd.DataFrame]:
    """Return each row's group, and each group's number of rows by class."""
    labels, classes = pd.factorize(np.asarray(y), sort=True)
    if (blank := np.flatnonzero(labels < 0)).size:
        raise InputError(f"The label is blank in rows {listing(blank)}. Label or remove them.")
    codes = group_codes(groups, len(labels))
    counts = np.zeros((codes.max() + 1, len(classes)))
    np.add.at(counts, (codes, labels), 1)
    return codes, pd.DataFrame(counts, columns=classes)


def _deal(counts: np.ndarray, shares: np.ndarray, seed: list[int]) -> np.ndarray:
    """Give each group in turn to the side that is furthest from its share of the group's classes.

    Large groups tend to go first, so that small ones even out the sides. scikit-learn's
    StratifiedGroupKFold sorts strictly, which makes repeats alike where the groups' sizes differ.
    """
    rng = np.random.default_rng(seed)
    totals = counts.sum(axis=0)
    target = np.maximum(shares * totals, 1e-12)
    filled = np.zeros_like(target)
    side = np.empty(len(counts), int)
    for group in np.argsort(-counts.sum(axis=1) * rng.uniform(0.4, 1, len(counts))):
        rows = counts[group]
        fullness = ((filled + rows / 2) / target) @ (rows / totals)
        side[group] = np.lexsort((rng.random(len(target)), filled.sum(axis=1), fullness))[0]
        filled[side[group]] += rows
    return side
