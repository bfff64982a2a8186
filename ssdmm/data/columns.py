"""A table's columns as parts, in one unit and with their limits, or as covariates."""

import contextlib
from collections.abc import Collection

import numpy as np
import pandas as pd

from ssdmm.data import names as named
from ssdmm.data import units
from ssdmm.data.limits import NON_DETECTS
from ssdmm.data.names import option
from ssdmm.data.numerals import MISSING, NumberReader, are_words, count_entries, refuse_cells
from ssdmm.data.parts import Verdict, judge
from ssdmm.data.tables import Table
from ssdmm.errors import InputError, listing

_MOST_PLACEHOLDERS = 3  # Such as "-", "?" and "absent", which leave a column one of numbers.
_ADORNED = r"<?[\d.,]+ ?((±|\+/-).+|pp[mb]|wt%|[mµuμ]?g/\w+)"  # A measurement, and more.


def choose_parts(
    table: Table,
    reader: NumberReader,
    candidates: list[str],
    spoken_for: Collection[str],
    composition: bool,
) -> tuple[list[str], dict[str, str]]:
    """Return the parts, and the reason for leaving out each other candidate; stop at any doubt.

    A column in ``spoken_for`` has another role by its name, and is a part only of a whole.
    """
    left_out = _without_numbers(table.cells[candidates], spoken_for)
    names = [name for name in candidates if name not in left_out]
    if names and not table.holds_taxa:
        values, limits = _read(table, reader, names, composition)
        stated = stated_units(table, names) if composition else {}
        values = values * pd.Series(units.factors(stated)).reindex(names, fill_value=1.0)
        amounts = {*limits.columns[limits.any()], *stated}
        verdict = judge(values.to_numpy(float), names, composition, amounts)
        if taken := [name for name in names if name in spoken_for and name not in verdict.whole]:
            rest = [name for name in candidates if name not in taken]
            return choose_parts(table, reader, rest, spoken_for, composition)
        _weigh_units(verdict, names, stated)
        left_out |= verdict.left_out
        names = [name for name in names if name not in left_out]
        if verdict.doubts:
            raise InputError(_question(table, names, verdict.doubts))
    reasons = {name: left_out[name] for name in candidates if name in left_out}
    return names, {name: reason for name, reason in reasons.items() if name not in spoken_for}


def read_parts(
    table: Table, reader: NumberReader, names: list[str], composition: bool
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return these columns in one unit, and each cell's detection limit if any has one."""
    values, limits = _read(table, reader, names, composition)
    if not composition:
        return values, None
    refuse_cells(
        table.path,
        table.cells[names],
        values.to_numpy() < 0,
        "is negative, which a part of a composition cannot be. Correct it, leave the column out "
        "with {exclude}, or use --embed whiten if the columns are not parts of a whole",
    )
    if len(empty := values.index[~(values > 0).any(axis=1)]):
        raise InputError(
            f"{table.path}, row {listing(empty)}: every part is zero or blank, so there is no "
            "composition. Fill in or remove the row."
        )
    stated = stated_units(table, names)
    factors = units.factors(stated)
    odd = units.misfits(names, stated)
    if odd and (factors or units.misfits(list(stated), stated)):
        raise InputError(
            f"{table.path}: the parts cannot be brought to one unit: {_explained(odd)}. Convert "
            f"them and correct the header, or leave them out with {option('exclude', odd)}."
        )
    if odd:
        table.notes.append(f"Taking all the parts to be in one unit: {_explained(odd)}.")
    if factors:
        target = next(unit.text for name, unit in stated.items() if name not in factors)
        table.notes.append(f"Converted to {target}: {listing(factors, 30)}.")
        scale = pd.Series(factors).reindex(names, fill_value=1.0)
        values, limits = values * scale, limits * scale
    if not (count := np.count_nonzero(limits)):
        return values, None
    table.notes.append(
        f"Below a detection limit: {count} of {limits.size} entries, in "
        f"{listing(limits.columns[limits.any()])}."
    )
    values.attrs[NON_DETECTS] = list(limits.columns[limits.any()])
    return values, limits


def read_covariates(
    cells: pd.DataFrame, reader: NumberReader, asked: Collection[str], texts: Collection[str] = ()
) -> pd.DataFrame:
    """Return numbers as floats, and identifiers and other text as text, with NaN for blanks.

    A stray word among the numbers of a column that was ``asked`` for is an error, unless it is
    one of the ``texts``.
    """
    counts = count_entries(cells)
    is_text = (counts.words + counts.limits > 0) | (counts.numbers == 0)
    is_text &= ~(counts.index.isin(list(asked)) & (counts.numbers > counts.words + counts.limits))
    is_text |= counts.index.isin(list(texts))
    numeric = [name for name in cells.columns[~is_text] if not named.says(named.IDENTIFIER, name)]
    found = {}
    try:
        found = dict(reader.read(cells[numeric]).items())
    except InputError:
        for name in numeric:  # A column that nobody asked for stays text if it cannot be read.
            with contextlib.nullcontext() if name in asked else contextlib.suppress(InputError):
                found[name] = reader.read(cells[[name]])[name]
    columns = {
        name: found[name]
        if name in found
        else text.astype(object).mask(text.str.lower().isin(MISSING))
        for name, text in cells.items()
    }
    return pd.DataFrame(columns, index=cells.index)


def read_weights(table: Table, reader: NumberReader, name: str) -> np.ndarray:
    """Return a column of weights, refusing blank and negative ones."""
    cells = table.cells[[name]]
    weights = reader.read(cells).to_numpy()
    refuse_cells(table.path, cells, ~(weights >= 0), "is no weight. Give a number from 0 up")
    return weights.ravel()


def _without_numbers(cells: pd.DataFrame, spoken_for: Collection[str]) -> dict[str, str]:
    """Return the empty columns and those of text; one of mistyped measurements is neither."""
    found = {}
    for name, numbers, limits, words in count_entries(cells).itertuples():
        if not numbers + limits + words:
            found[name] = "empty"
        elif words + limits and (name in spoken_for or named.is_identifier(name)):
            found[name] = "text"
        elif words > numbers + limits or not numbers:
            entries = cells[name].drop_duplicates()
            others = entries[are_words(entries)]
            measured = numbers or entries.str.match(r"[<≤]").any()
            marks = len(others) <= _MOST_PLACEHOLDERS and not others.str.contains(r"\d").any()
            if not (measured and marks) and entries.str.fullmatch(_ADORNED).mean() < 0.5:
                found[name] = "text"
    return found


def _read(
    table: Table, reader: NumberReader, names: list[str], composition: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return these columns' values and limits, taking a last row of sums out of the table."""
    if table.numbers is None or not set(names) <= set(table.numbers[0].columns):
        table.numbers = reader.read_with_limits(table.cells[names], censored=composition)
    values, limits = (frame[names].iloc[: len(table.cells)] for frame in table.numbers)
    above, last = np.nansum(values.to_numpy()[:-1], axis=0), values.to_numpy()[-1]
    filled = ~np.isnan(last)  # A row of sums leaves ids and covariates blank.
    sums = filled.sum() >= min(2, len(names)) and above[filled].any()
    if len(values) > 3 and sums and np.allclose(last[filled], above[filled], rtol=1e-3, atol=0):
        table.notes.append(f"Skipped row {values.index[-1]} (the sums of the rows above).")
        table.cells, values, limits = table.cells.iloc[:-1], values.iloc[:-1], limits.iloc[:-1]
    return values, limits


def stated_units(table: Table, names: list[str]) -> dict[str, units.Unit]:
    """Return the unit that the file gives each of these columns, where it gives one."""
    if table.holds_taxa:
        return {}
    head = table.cells[names].head(20).to_numpy(str)
    percent = (np.strings.endswith(head, "%") | (head == "")).all(axis=0) & (head != "").any(axis=0)
    signs = dict.fromkeys(np.array(names)[percent].tolist(), "%")
    return units.stated(names, signs) | units.stated(names, table.units)


def _weigh_units(verdict: Verdict, names: list[str], stated: dict[str, units.Unit]) -> None:
    """Keep traces in ppm beside a whole in percent, and doubt the units that do not fit."""
    sizes = [
        stated[name].size for name in verdict.whole if name in stated and stated[name].is_share
    ]
    for name, unit in stated.items():
        if sizes and unit.is_share and unit.size < max(sizes):
            for reasons in (verdict.left_out, verdict.doubts):
                if "add up to" in reasons.get(name, ""):
                    del reasons[name]
    kept = [name for name in names if name not in verdict.left_out and name not in verdict.doubts]
    odd = units.misfits(kept, stated)
    if not verdict.whole & set(odd):
        verdict.doubts |= odd


def _question(table: Table, names: list[str], doubts: dict[str, str]) -> str:
    doubts = {name: doubts[name] for name in names if name in doubts}
    features = "has negative values" in doubts.values()
    return (
        f"{table.path}: some columns may not be parts: {_explained(doubts)}. "
        f"The others are {listing((name for name in names if name not in doubts), 40) or 'none'}.\n"
        f"To leave them out, add {option('exclude', [*table.excluded, *doubts])}\n"
        f"To keep them as parts, add {option('columns', table.as_runs(names))}"
        + "\nIf the columns are not parts of a whole, add --embed whiten"
        * features
    )


def _explained(reasons: dict[str, str]) -> str:
    """Name every column, with each reason once."""
    return "; ".join(
        ", ".join(f"'{name}'" for name in reasons if reasons[name] == reason) + f" ({reason})"
        for reason in dict.fromkeys(reasons.values())
    )
