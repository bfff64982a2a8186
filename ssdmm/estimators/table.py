"""Users' rows as numbers, with all that was said about each and the names they know them by."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from ssdmm.data.limits import like_rows, refuse_unstated
from ssdmm.errors import InputError, listing

MOST_COLUMNS = 2_000
MOST_ENTRIES = 500_000_000


@dataclass(frozen=True)
class Table:
    """Rows as floats. All but ``columns`` have a row on their first axis.

    Attributes:
        rows, columns: The labels that the user knows them by.
        covariates: Those that the formulas may name.
        weight: How many times each row counts.
        units: A number for each patient, whose rows no fold divides.
        known: The number of each row's class, or -1.
        limits: For an entry below a detection limit, whose value is 0, that limit; 0 elsewhere.
    """

    values: np.ndarray
    rows: np.ndarray
    columns: list[str]
    covariates: pd.DataFrame | None = None
    weight: np.ndarray | None = None
    units: np.ndarray | None = None
    known: np.ndarray | None = None
    limits: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        chosen = {
            each.name: value.iloc[rows] if isinstance(value, pd.DataFrame) else value[rows]
            for each in fields(self)
            if isinstance(value := getattr(self, each.name), np.ndarray | pd.DataFrame)
        }
        return replace(self, **chosen)

    @property
    def frame(self) -> pd.DataFrame:
        """The covariates, if any, under the rows' labels."""
        return pd.DataFrame(index=self.rows) if self.covariates is None else self.covariates

    @property
    def below(self) -> np.ndarray:
        """Which entries are below a detection limit."""
        return np.zeros(self.values.shape, bool) if self.limits is None else self.limits > 0

    @property
    def unknown(self) -> np.ndarray:
        """Which are that, or blank."""
        return self.below | np.isnan(self.values)

    def refuse(self, bad: np.ndarray, what: str, advice: str) -> None:
        """Raise an error that lists the cells marked ``bad``, if there are any."""
        if count := np.count_nonzero(bad):
            first = np.flatnonzero(bad.any(1))[:3]
            cells = [(first[n], d) for n, d in np.argwhere(bad[first])[:3]]
            places = "; ".join(f"row {self.rows[n]}, column {self.columns[d]}" for n, d in cells)
            more = f"; and {count - len(cells)} more" if count > len(cells) else ""
            raise InputError(f"{what} in data ({places}{more}). {advice}")


def read_rows(estimator: BaseEstimator, X: Any, *, fitting: bool, limits: Any = None) -> Table:
    """Convert ``X`` and any limits; after a fit, a frame's columns are matched by name."""
    if limits is None:
        refuse_unstated(X)
    given = X
    if isinstance(X, pd.DataFrame):
        X = _numeric(_named(X) if fitting else _by_name(estimator, X))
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
    table = labelled(estimator, X, values)
    return table if limits is None else _with_limits(table, given, limits)


def _with_limits(table: Table, X: Any, limits: Any) -> Table:
    rows = X if isinstance(X, pd.DataFrame) else table.values
    limits = like_rows(limits, rows, table.columns, _name)[:, places(X, table)]
    # A negative entry is left for the checks to name: it may be a code, or a limit itself.
    if not (below := (table.values >= 0) & (table.values < limits)).any():
        return table
    return replace(table, values=np.where(below, 0.0, table.values), limits=limits * below)


def places(X: Any, table: Table) -> np.ndarray:
    """Where each of a table's columns stood in the ``X`` that it was read from."""
    given = list(map(_name, X.columns)) if isinstance(X, pd.DataFrame) else []
    if sorted(given) != sorted(table.columns):
        return np.arange(len(table.columns))
    return pd.Index(given).get_indexer(table.columns)


def labelled(estimator: BaseEstimator, X: Any, values: np.ndarray) -> Table:
    """Give the values of ``X`` the names of its rows and columns."""
    rows, names = np.arange(len(values)), range(values.shape[1])
    if isinstance(X, pd.DataFrame):
        rows, names = np.asarray(X.index.to_flat_index()), X.columns
    if rows.dtype.kind not in "iuf":
        rows = np.array([str(label) for label in rows])
    names = getattr(estimator, "feature_names_in_", names)
    return Table(values, rows, [str(name) for name in names])


def with_covariates(table: Table, X: Any, covariates: Any) -> Table:
    """Add covariates by position, or by label where the two frames hold the same rows."""
    frame = as_frame(covariates)
    if len(frame) != len(table):
        raise InputError(
            f"There are {len(table):,} rows, but {len(frame):,} rows of covariates. Give one for "
            "each row, in the same order."
        )
    index = X.index if isinstance(X, pd.DataFrame) else frame.index
    if not index.equals(frame.index) and index.is_unique and index.isin(frame.index).all():
        frame = frame.loc[index]
    return replace(table, covariates=frame.set_axis(table.rows))


def as_frame(covariates: Any) -> pd.DataFrame:
    """Covariates as a DataFrame, from anything with named columns."""
    try:
        return pd.DataFrame(covariates)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"covariates must be a DataFrame, or a dict of columns ({error})."
        ) from None


def with_weights(table: Table, sample_weight: Any) -> Table:
    """Add how many times each row counts."""
    if sample_weight is None:
        return table
    given = np.asarray(sample_weight)
    if given.ndim and given.shape != (len(table),):
        raise InputError(
            f"sample_weight needs one number for each of the {len(table):,} rows, but has the "
            f"shape {given.shape}."
        )
    weight = pd.to_numeric(np.broadcast_to(given, len(table)), errors="coerce").astype(float)
    if (bad := ~(np.isfinite(weight) & (weight >= 0))).any():
        raise InputError(
            f"The weight of row {listing(table.rows[bad])} is not a number from 0 up. A weight "
            "says how many times a row counts."
        )
    if not weight.any():
        raise InputError("Every sample_weight is zero. Give some rows a weight above zero.")
    return table if (weight == 1).all() else replace(table, weight=weight)


def _named(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with names that are text, since scikit-learn takes numbers for no names."""
    unnamed = frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    return frame if unnamed else frame.set_axis(list(map(_name, frame.columns)), axis=1)


def _name(column: Any) -> str:
    return str(int(column) if isinstance(column, float) and column.is_integer() else column)


def _by_name(estimator: Any, frame: pd.DataFrame) -> pd.DataFrame:
    names, given = getattr(estimator, "feature_names_in_", None), list(map(_name, frame.columns))
    fitted = list(
        getattr(estimator, "columns_", map(str, range(len(given)))) if names is None else names
    )
    if sorted(fitted) != sorted(given):
        return frame if names is None else _named(frame)
    ordered = frame.set_axis(given, axis=1)[fitted]
    return ordered.set_axis(range(len(fitted)), axis=1) if names is None else ordered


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
