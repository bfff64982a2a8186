"""Detection limits as users give them, laid out like the rows that they belong to."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ssdmm.errors import InputError, listing

# The key, in a frame's ``attrs``, of its columns whose zeros may be non-detects. The limits do not
# travel there themselves: pandas would carry them unchanged through a change of units or index.
NON_DETECTS = "ssdmm_non_detects"


def like_rows(
    limits: Any, X: Any, columns: Sequence[Any] | None = None, name: Callable[[Any], str] = str
) -> np.ndarray:
    """Return a limit, or 0, for each entry of ``X``; ``columns`` names those of a bare array."""
    shape, framed = np.shape(X), isinstance(X, pd.DataFrame)
    columns = X.columns if framed else columns
    if isinstance(limits, dict):
        limits = pd.Series(limits, dtype=object)
    if isinstance(limits, pd.Series):
        limits = limits.to_frame().T
    elif isinstance(limits, pd.DataFrame) and framed:
        limits = _by_label(limits, X.index)
    if isinstance(limits, pd.DataFrame) and columns is not None:
        limits = _by_name(limits.rename(columns=name), list(map(name, columns)))
    try:
        numbers = np.asarray(np.where(pd.isna(limits), 0, limits), float)
    except (TypeError, ValueError) as error:
        raise InputError(f"limits must be numbers, in the units of X ({error}).") from None
    try:
        numbers = np.broadcast_to(numbers, shape).copy()
    except ValueError:
        raise InputError(
            f"limits has the shape {numbers.shape}, and X has {shape}. Give a limit for each "
            "column or for each entry."
        ) from None
    if (bad := ((numbers < 0) | np.isinf(numbers)).any(0)).any():
        where = np.flatnonzero(bad) if columns is None else np.asarray(columns)[bad]
        raise InputError(
            f"The limit of column {listing(where)} is negative or infinite. Give it in the units "
            "of X, or 0 where there is none."
        )
    return numbers


def _by_label(limits: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    """The rows with these labels, if it has them all; otherwise they go by position."""
    if limits.index.is_unique and not index.equals(limits.index) and index.isin(limits.index).all():
        return limits.loc[index]
    return limits


def _by_name(limits: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    given = list(limits.columns)
    if given == [str(at) for at in range(len(columns))] and not set(given) & set(columns):
        return limits
    if limits.columns.has_duplicates:
        twice = listing(limits.columns[limits.columns.duplicated()].unique())
        raise InputError(f"limits names {twice} more than once. Give each column one limit.")
    if (strangers := [n for n in given if n not in columns]) and not set(columns) <= set(given):
        raise InputError(f"limits names {listing(strangers)}, which X does not have.")
    return limits.reindex(columns=columns)


def refuse_unstated(X: Any) -> None:
    """Stop at a file's non-detects that came without their limits, and would pass for zeros."""
    marked = X.attrs.get(NON_DETECTS, ()) if isinstance(X, pd.DataFrame) else ()
    if marked and (zeros := (X.loc[:, X.columns.isin(marked)] == 0).any()).any():
        raise InputError(
            f"The zeros in column {listing(zeros.index[zeros])} were read from entries below a "
            "detection limit, and would be taken for absent parts. Give Mixture or "
            "MixtureClassifier limits=data.limits, in the units of X, or load the file with "
            "below_limit=0.65 for a model that takes no limits."
        )
