"""Checks of users' rows and arguments, with errors that name the row, the column and the fix."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from ssdmm.errors import InputError, listing
from ssdmm.models.embedding import COMPOSITIONAL

MOST_COLUMNS = 2_000
MOST_ENTRIES = 500_000_000


@dataclass
class Table:
    """Rows as floats, with the labels that the user knows them by."""

    values: np.ndarray
    rows: np.ndarray
    columns: list[str]

    def __getitem__(self, rows: Any) -> "Table":
        return Table(self.values[rows], self.rows[rows], self.columns)

    def refuse(self, bad: np.ndarray, what: str, advice: str) -> None:
        """Raise an error that lists the cells marked ``bad``, if there are any."""
        if count := np.count_nonzero(bad):
            first = np.flatnonzero(bad.any(1))[:3]
            cells = [(first[n], d) for n, d in np.argwhere(bad[first])[:3]]
            places = "; ".join(f"row {self.rows[n]}, column {self.columns[d]}" for n, d in cells)
            more = f"; and {count - len(cells)} more" if count > len(cells) else ""
            raise InputError(f"{what} in data ({places}{more}). {advice}")


def read_rows(estimator: BaseEstimator, X: Any, *, fitting: bool) -> Table:
    """Convert ``X``; after a fit, a frame's columns are matched by name."""
    if isinstance(X, pd.DataFrame):
        X = _numeric(X if fitting else _by_name(estimator, X))
    elif isinstance(X, list | np.ndarray) and np.ndim(X) == 2 and np.asarray(X).dtype.kind in "US":
        X = _numeric(pd.DataFrame(X)).to_numpy()
    try:
        values = validate_data(estimator, X, reset=fitting, dtype=float, ensure_all_finite=False)
    except ValueError as error:
        raise InputError(str(error)) from None
    if values.shape[1] > MOST_COLUMNS or values.size > MOST_ENTRIES:
        raise InputError(
            f"The table has {len(values):,} rows and {values.shape[1]:,} columns; the limits are "
            f"{MOST_COLUMNS:,} columns and {MOST_ENTRIES:,} cells. Merge columns or sample rows."
        )
    return labelled(estimator, X, values)


def labelled(estimator: BaseEstimator, X: Any, values: np.ndarray) -> Table:
    """Give the values of ``X`` the names of its rows and columns."""
    rows, names = np.arange(len(values)), range(values.shape[1])
    if isinstance(X, pd.DataFrame):
        rows, names = np.asarray(X.index.to_flat_index()), X.columns
    if rows.dtype.kind not in "iuf":
        rows = np.array([str(label) for label in rows])
    names = getattr(estimator, "feature_names_in_", names)
    return Table(values, rows, [str(name) for name in names])


def _by_name(estimator: BaseEstimator, frame: pd.DataFrame) -> pd.DataFrame:
    names = getattr(estimator, "feature_names_in_", None)
    return frame[list(names)] if names is not None and set(names) == set(frame.columns) else frame


def _numeric(frame: pd.DataFrame) -> pd.DataFrame:
    if frame.columns.has_duplicates:
        twice = listing(frame.columns[frame.columns.duplicated()].unique())
        raise InputError(f"More than one column is named {twice}. Give each its own name.")
    text = frame.select_dtypes(exclude=["number", "bool"])
    if not text.shape[1]:
        return frame
    numbers = text.astype(object).apply(pd.to_numeric, errors="coerce")
    Table(np.empty(0), np.asarray(text.index), [str(name) for name in text]).refuse(
        (numbers.isna() & text.notna()).to_numpy(),
        "Values that are not numbers",
        "Correct them, or leave out columns of labels and ids.",
    )
    frame = frame.copy()
    frame[text.columns] = numbers.astype(float)
    return frame


def check_values(table: Table, embed: str, allows_gaps: bool) -> None:
    """Refuse values that the embedding cannot take; ``allows_gaps`` admits zeros and blanks."""
    values = table.values
    table.refuse(np.isinf(values), "Infinite values (inf)", "Correct them or drop those rows.")
    if embed not in COMPOSITIONAL:
        table.refuse(np.isnan(values), "Missing values (NaN)", "Fill them in or drop those rows.")
        return
    table.refuse(
        values < 0,
        "Negative values",
        "Parts of a composition cannot be negative. If the columns are ordinary features, use "
        "embed='whiten' (--embed whiten).",
    )
    if not allows_gaps:
        advice = (
            "Only embed='closure' with the ssd, scaled-dirichlet or dirichlet family models "
            "those exactly: use that, or replace them yourself."
        )
        table.refuse(np.isnan(values), "Missing parts (NaN)", advice)
        table.refuse(values == 0, "Zero parts", advice)
    if (empty := ~(values > 0).any(1)).any():
        raise InputError(
            f"Row {listing(table.rows[empty])} has no part above zero, so it is no composition. "
            "Drop such rows."
        )


def check_training(table: Table, embed: str, components: int, scale: Table | None = None) -> None:
    """Refuse a table that cannot support the model, before any time is spent on it.

    Columns must vary in ``scale``, which is by default the table itself.
    """
    spread = (scale or table).values
    values, (rows, columns) = table.values, table.values.shape
    if rows < (least := max(3, 2 * components)):
        raise InputError(
            f"Too few rows: {rows} sample(s), and {components} component(s) need at least {least}. "
            "Give more rows or ask for fewer components."
        )
    if columns < 2 and embed != "whiten":
        raise InputError(
            f"embed='{embed}' needs at least 2 columns, but the table has 1 feature(s). For a "
            "single feature use embed='whiten'."
        )

    def named(bad: np.ndarray) -> str:
        return listing(np.array(table.columns)[bad])

    if embed in COMPOSITIONAL:
        if (unknown := np.isnan(values).all(0)).any():
            raise InputError(f"Column {named(unknown)} is blank in every row. Leave it out.")
        head = values[:: 1 + rows // 10_000]
        values = np.nan_to_num(head / np.nansum(head, axis=1, keepdims=True)).round(10)
    elif (flat := np.ptp(spread, axis=0) <= 1e-14 * np.abs(spread).max(0)).any():
        raise InputError(f"Column {named(flat)} has the same value in every row. Leave it out.")
    elif embed == "whiten" and _is_closed(values):
        raise InputError(
            "The rows all have the same sum, so they are compositions, and embed='whiten' is "
            "singular on them. Use embed='logratio'."
        )
    enough = max(3, components + 1)
    if len(np.unique(values[:200], axis=0)) >= enough:
        return
    if (distinct := len(np.unique(values, axis=0))) < enough:
        raise InputError(
            f"Too few distinct rows: {distinct}, and {components} component(s) need at least "
            f"{enough}. Drop the duplicates and ask for fewer components."
        )


def _is_closed(values: np.ndarray) -> bool:
    """Whether the rows are shares of one total, up to rounding."""
    sums = values.sum(1)
    wobble = min(0.1 * np.sqrt(values.var(0).sum()), 0.01 * sums.mean())
    return bool((values >= 0).all() and sums.std() < wobble)


def check_choice(name: str, value: Any, choices: Any) -> None:
    """Refuse an argument that is none of its choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {listing(choices, 10)}, not {value!r}.")


def check_count(name: str, value: Any, least: int, most: int) -> None:
    """Refuse an argument that is no whole number in its range."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def interval_ends(prob: float) -> list[float]:
    """The quantiles that bound an equal-tailed interval."""
    if not 0 < prob < 1:
        raise InputError(f"prob must lie between 0 and 1, such as 0.9, not {prob!r}.")
    return [(1 - prob) / 2, (1 + prob) / 2]
