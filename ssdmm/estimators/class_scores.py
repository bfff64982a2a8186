"""The classes' log densities of rows: under a classifier's fits, and held out from them."""

from collections.abc import Callable

import numpy as np

from ssdmm.errors import InputError
from ssdmm.estimators.density import Density
from ssdmm.estimators.mixture import Mixture
from ssdmm.estimators.table import Table
from ssdmm.folds import inner_folds
from ssdmm.inference.modes.optimise import FOR_LIKELIHOOD, FOR_MODES
from ssdmm.inference.posterior import in_blocks, log_mean
from ssdmm.progress import progress_bar

_FOLDS = 5


def by_class(
    densities: list[Density], counts: np.ndarray, table: Table, function: Callable, cores: int
) -> np.ndarray:
    """Apply a function of the classes' log densities ``(draw, row, class)``, by blocks of rows.

    There is a density for each class, or one for all, whose weights hold the classes' ``counts``.
    """
    weights = np.log(counts / counts.sum()) * (len(densities) == 1)

    def block(at: slice) -> np.ndarray:
        scores = np.concatenate([density.class_scores(table[at]) for density in densities])
        # With each class contiguous in memory, sums over the few classes run in long loops.
        return function(np.moveaxis(scores - weights[:, None, None], 0, -1))

    return in_blocks(block, len(table), min(d.posterior.block for d in densities), cores)


def held_out_scores(
    fits: list[Mixture], counts: np.ndarray, table: Table, unseen: np.ndarray | None, seed: int
) -> np.ndarray:
    """Score each labelled row by quick fits, at the posterior mode, to the other folds; or NaN.

    Where some rows are marked ``unseen``, they are the one fold.
    """
    assert table.known is not None
    first, named = fits[0], np.flatnonzero(table.known >= 0)
    units = table.units if unseen is None else None
    if unseen is None:
        folds = inner_folds(
            table.known[named], None if units is None else units[named], _FOLDS, seed
        )
    else:
        folds = [unseen[named]]
    penalty = FOR_LIKELIHOOD if first.method == "ml" else FOR_MODES
    scores = np.full((len(table), len(counts)), np.nan)
    for fold in progress_bar(
        [own for own in folds if own.any()], "Calibrating", show=first.progress
    ):
        test = named[fold]
        # A patient's unlabelled rows leave with the labelled ones.
        keys = np.arange(len(table)) if units is None else units
        train = table[~np.isin(keys, keys[test])]
        own = [train] if len(fits) == 1 else [train[train.known == c] for c in range(len(fits))]
        try:
            densities = [
                fit._refit(rows, train, penalty) for fit, rows in zip(fits, own, strict=True)
            ]
        except InputError:
            continue  # Without the fold a class is too small, so its rows go unscored.
        scores[test] = by_class(densities, counts, table[test], log_mean, first._cores)
    return scores
