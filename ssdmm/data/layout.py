"""Where the data lie in a sheet, among titles, units, totals and footnotes."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from ssdmm.data import names as named
from ssdmm.data.numerals import LIMIT, MISSING, TEXT, is_number, rough_values
from ssdmm.data.sums import find_whole
from ssdmm.errors import InputError, listing

HEAD = 100  # Rows searched for the separator and the header.
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|median):?", re.I)
_SPREAD = re.compile(r"(sd|std?\.? ?dev\.?):?", re.I)
_SENTENCE = re.compile(r"[*#`].*|\S+:\s.*|(\S+\s+){3}.*")

type Rows = dict[int, list[str]]


def find_data(
    path: Path, rows: Rows, separator: str | None, asked: Collection[str] | None
) -> tuple[pd.DataFrame, dict[str, str], list[str]]:
    """Return the cells under the header, their row of units, and notes on the skipped rows.

    A row of numbers is the header if the user has ``asked`` for them as columns.
    """
    rows = {number: row for number, row in rows.items() if any(row)}
    if not rows:
        raise InputError(f"{path} is empty.")
    numbers = list(rows)
    start = _find_header(list(islice(rows.values(), HEAD)))
    header, body = rows[numbers[start]], numbers[start + 1 :]
    was_asked = asked is None or len(set(asked) & set(header)) > 1
    if (
        _is_numeric(header)
        and not was_asked
        and not _are_names(header, [rows[n] for n in body[:HEAD]])
    ):
        first, *_, last = [cell for cell in header if is_number(cell)] * 2
        raise InputError(
            f"{path}, row {numbers[start]}: expected column names and found numbers "
            f"({listing(filter(None, header), 3)}). Give every column a name in a header row or, "
            f"if these are the names, add {named.option('columns', [f'{first}:{last}'])}"
        )
    skipped = dict.fromkeys(numbers[:start], "above the header")
    units = []
    if len(body) > 1 and _is_units(rows[body[0]], rows[body[1]]):
        units = rows[body[0]]
        skipped[body.pop(0)] = "units"
    while len(body) > 1 and (reason := _footer([rows[n] for n in body[-HEAD:]], len(header))):
        skipped[body.pop()] = reason
    if _has_row_names(header, [rows[number] for number in body], separator):
        header = ["", *header]
    for number in body:
        row = rows[number]
        if any(row[len(header) :]) or (len(row) < len(header) and any(header[len(row) :])):
            raise InputError(
                f"{path}, row {number} has {len(row)} cells and the header has {len(header)}. "
                "Look for a missing cell, a cut-off file, or an unquoted comma in a name or number."
            )
    width = len(header)
    grid = [(rows[number] + [""] * width)[:width] for number in body]
    cells = pd.DataFrame(grid, index=body, columns=column_names(path, header), dtype=TEXT)
    stated = dict(zip(cells.columns, units, strict=False))
    cells = cells.loc[:, cells.ne("").any().to_numpy(bool) | [bool(name) for name in header]]
    notes = [
        f"Skipped row {listing(n for n in sorted(skipped) if skipped[n] == reason)} ({reason})."
        for reason in dict.fromkeys(skipped.values())
    ]
    return cells, stated, notes


def _find_header(rows: list[list[str]]) -> int:
    """Return the first row that spans the data; a first column of row names needs no name."""
    filled = Counter(place for row in rows for place, cell in enumerate(row) if cell)
    used = sorted(place for place, count in filled.items() if 2 * count >= len(rows))
    spans = [sum(map(bool, row[min(used, default=0) + 1 :])) for row in rows]
    needed = min(max(len(used) - 1, 0), max(spans))
    start = next(place for place, span in enumerate(spans) if span >= needed)
    if start and sum(map(bool, above := rows[start - 1])) > 1:
        if _is_numeric(rows[start]) and not _are_names(rows[start], rows[start + 1 :]):
            return start - 1  # Some of the columns have no name.
        has_values = any(map(is_number, rows[start])) and not _is_numeric(rows[start])
        if has_values and all(above) and len(above) == len(rows[start]) - 1:
            return start - 1  # R gives its column of row names no header cell.
    names = [cell for cell in rows[start] if cell]
    if len(set(names)) < len(names) and len(rows) > start + 2:
        below = rows[start + 1]
        if _is_units(below, rows[start + 2]) and len(set(below)) > len(set(rows[start])):
            return start + 1  # The row above holds names for groups of columns.
    return start


def _has_row_names(header: list[str], body: list[list[str]], separator: str | None) -> bool:
    """Tell whether each row starts with a name that has no header cell, as R writes them."""
    if not body or any(len(row) != len(header) + 1 or not row[-1] for row in body):
        return False
    names = [row[0] for row in body]
    counted = names == [str(number + 1) for number in range(len(body))]
    # Between commas, an extra number in each row can be a decimal comma instead.
    could_be_values = separator == "," and any(map(is_number, names))
    return counted or (len(set(names)) == len(names) and not could_be_values)


def _is_numeric(row: list[str]) -> bool:
    return 2 * sum(map(is_number, row)) > sum(map(bool, row))


def _are_names(row: list[str], below: list[list[str]]) -> bool:
    """Tell whether a row of numbers, such as years or sieve sizes, names the rows below."""
    own_words = set(row).difference(*below)  # A word that recurs is a label.
    if any(
        named.says(named.TAXA, cell) or named.is_identifier(cell) or named.fold(cell) == "label"
        for cell in own_words
    ):
        return True
    below = [cells[-len(row) :] for cells in below if len(cells) >= len(row)]
    places = [place for place, cell in enumerate(row) if is_number(cell)]
    grid = rough_values(pd.DataFrame([row, *below], dtype=TEXT))
    own, rest = grid[0, places], grid[1:, places]
    steps = np.diff(own)
    if len(own) < 2 or not len(rest) or len(set(own)) < len(own) or (rest == own).all(1).any():
        return False
    in_order = (steps > 0).all() or (steps < 0).all()
    if (whole := find_whole(rest)) and whole.sure:
        return bool(abs(own[~whole.outside].sum() / whole.value - 1) > (0.05 if in_order else 0.9))
    if not in_order:
        return False
    integers = (own % 1 == 0).all()
    if integers and np.mean(np.nan_to_num(rest) % 1 != 0) > 0.75 and len(own) > 2:
        return True
    if integers and 1900 <= own.min() <= own.max() <= 2100:
        return not 1900 <= np.nanmedian(rest) <= 2100
    even = np.allclose(steps, steps[0]) and (len(own) > 3 or own[0] == 0)
    doubling = len(own) > 3 and own.all() and np.allclose(own[1:] / own[:-1], own[1] / own[0], 0.03)
    return bool(even or doubling)


def _is_units(row: list[str], below: list[str]) -> bool:
    above_numbers = [cell for cell, under in zip(row, below, strict=False) if is_number(under)]
    words = [cell for cell in above_numbers if cell.casefold() not in MISSING]
    values = any(is_number(cell) or re.fullmatch(LIMIT, cell) for cell in above_numbers)
    return len(above_numbers) > 1 and 2 * len(words) >= len(above_numbers) and not values


def _footer(rows: list[list[str]], width: int) -> str | None:
    """Return why the last of these rows is no data, or None."""
    *above, (first, *rest) = ([cell for cell in row if cell] for row in rows)
    # A name that recurs is a label, and so is "SD" unless it follows a mean.
    summary = _SUMMARY.fullmatch(first) or (
        _SPREAD.fullmatch(first) and _SUMMARY.fullmatch(above[-1][0])
    )
    if summary and all(map(is_number, rest)) and all(row[0] != first for row in above):
        return "a summary of the rows above"
    is_file = re.search(r"\.[A-Za-z]{3,5}$", first)
    if width > 1 and not rest and not is_file and _SENTENCE.fullmatch(first):
        return "a footnote"
    return None


def column_names(path: Path, header: list[str]) -> list[str]:
    """Name the unnamed columns, and refuse a name that comes twice."""
    names = [" ".join(name.split()) or f"Unnamed: {place}" for place, name in enumerate(header)]
    if twice := [f"'{name}'" for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has more than one column named {listing(twice)}. Rename them.")
    return names
