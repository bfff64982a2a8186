"""Who was studied: the subgroups of a column, and the table that describes the rows."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ssdmm.data.names import fold, split_names
from ssdmm.data.observations import Observations
from ssdmm.errors import InputError, listing
from ssdmm.evaluation.splits import Split
from ssdmm.identifiers import id_codes, id_key

UNKNOWN = "(unknown)"
MOST_LEVELS = 12  # A column with more values is a measurement or an id, not a set of subgroups.
_BANDS = 4


def chosen_columns(data: Observations, names: Sequence[str] | str | None) -> pd.DataFrame:
    """Return these of the data's other columns, whatever the letter case of their names."""
    others = pd.DataFrame(index=range(len(data))) if data.covariates is None else data.covariates
    spellings = {fold(str(name)): name for name in others.columns} | {n: n for n in others.columns}
    found = {name: spellings.get(name, spellings.get(fold(name))) for name in split_names(names)}
    if absent := [name for name, column in found.items() if column is None]:
        raise InputError(
            f"{data.source} has no column {listing(absent)} beside its data, labels and patients. "
            f"Its other columns are: {listing(others.columns, 30) or 'none'}."
        )
    return others[list(dict.fromkeys(found.values()))]


def subgroups_of(column: pd.Series) -> pd.Categorical:
    """Return each row's subgroup: its value or, of a measurement, its quartile. Blanks are one."""
    if _is_measurement(column):
        bands, edges = pd.qcut(column, _BANDS, labels=False, retbins=True, duplicates="drop")
        ranges = column.groupby(bands).agg(["min", "max"]).to_numpy()
        names = [f"{low:.6g} to {high:.6g}" for low, high in ranges]
        codes = pd.factorize(bands, sort=True)[0]
        levels = pd.Categorical.from_codes(codes, names[: len(edges) - 1])
    else:
        known = column.mask(column.astype(object) == "")
        text = known.dropna().drop_duplicates().map(lambda v: str(v).removesuffix(".0"))
        first = text.groupby(text.map(id_key).to_numpy()).transform("first")
        names = sorted(set(first), key=float if pd.api.types.is_float_dtype(column) else str)
        levels = pd.Categorical(
            known.map(dict(zip(known.dropna().unique(), first, strict=True))), names
        )
    if not levels.isna().any():
        return levels
    return levels.set_categories(
        [*levels.categories.drop(UNKNOWN, errors="ignore"), UNKNOWN]
    ).fillna(UNKNOWN)


def cohort_table(data: Observations, splits: Sequence[Split], named: Sequence[str]) -> pd.DataFrame:
    """Describe all the rows, each class, and the two sides of a single split.

    A count comes with its share of the column's rows, and a median with its quartiles. Of the
    other columns, those ``named`` come first; ids and free text are left out.
    """
    sides = {"all": np.arange(len(data))}
    if data.y is not None:
        sides |= {f"class {name}": np.flatnonzero(data.y == name) for name in np.unique(data.y)}
    if all(np.array_equal(split.test, splits[0].test) for split in splits):
        sides |= {"training": splits[0].train, "test": splits[0].test}
    lines = [("images" if data.kind == "images" else "rows", "", [len(r) for r in sides.values()])]
    if data.groups is not None:
        codes, what = id_codes(data.groups), "patients" if data.patients_known else "groups"
        lines.append((what, "", [len(set(codes[rows])) for rows in sides.values()]))
    table = [(name, level, *map(str, cells)) for name, level, cells in lines]
    for name, column in _described(data, named):
        levels = subgroups_of(column) if name != "label" else pd.Categorical(column.astype(str))
        shown = list(levels.categories)
        if name != "label" and _is_measurement(column):
            table.append(
                (name, "median (quartiles)", *(_median(column, r) for r in sides.values()))
            )
            shown = [level for level in shown if level == UNKNOWN]
        table += [
            (name, level, *(_count(levels[rows] == level) for rows in sides.values()))
            for level in shown
        ]
    return pd.DataFrame(table, columns=["characteristic", "level", *sides])


def site_column(data: Observations) -> str | None:
    """Return the name of the other column that holds the sites, if one does."""
    if data.sites is None or data.covariates is None:
        return None
    sites = id_codes(data.sites)
    same = (n for n, column in data.covariates.items() if np.array_equal(id_codes(column), sites))
    return min(same, key=lambda name: fold(str(name)) != "site", default=None)


def _described(data: Observations, named: Sequence[str]) -> Iterator[tuple[str, pd.Series]]:
    for name, values in {"label": data.y, "site": data.sites}.items():
        if values is not None:
            yield name, pd.Series(values, dtype=object)
    if data.covariates is not None:
        others = data.covariates.columns.drop(site_column(data), errors="ignore")
        for name in dict.fromkeys([*(name for name in named if name in others), *others]):
            column = data.covariates[name]
            if name in named or _is_measurement(column) or 0 < column.nunique() <= MOST_LEVELS:
                yield str(name), column


def _is_measurement(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and column.nunique() > MOST_LEVELS


def _median(column: pd.Series, rows: np.ndarray) -> str:
    low, middle, high = column.iloc[rows].astype(float).quantile([0.25, 0.5, 0.75])
    return "" if np.isnan(middle) else f"{middle:.4g} ({low:.4g} to {high:.4g})"


def _count(marked: np.ndarray) -> str:
    return f"{marked.sum()} ({marked.mean():.0%})"
