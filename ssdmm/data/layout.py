"""Where the data lie in a sheet, among titles, units, totals and footnotes."""

import re
from collections import Counter
from itertools import islice, pairwise
from pathlib import Path

import pandas as pd

from ssdmm.data.numerals import LIMIT, MISSING, is_number
from ssdmm.errors import InputError, listing

TEXT = "string[pyarrow]"
HEAD = 100  # Rows searched for the separator and the header.
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|median):?", re.I)
_SPREAD = re.compile(r"(sd|std?\.? ?dev\.?):?", re.I)
_SENTENCE = re.compile(r"[*#`].*|\S+:\s.*|(\S+\s+){3}.*")

type Rows = dict[int, list[str]]


def find_data(path: Path, rows: Rows) -> tuple[pd.DataFrame, list[str]]:
    """Return the cells under the header, and notes on the rows that were skipped."""
    rows = {number: row for number, row in rows.items() if any(row)}
    if not rows:
        raise InputError(f"{path} is empty.")
    numbers = list(rows)
    start = _find_header(list(islice(rows.values(), HEAD)))
    header, body = rows[numbers[start]], numbers[start + 1 :]
    if _is_data(header):
        raise InputError(
            f"{path}, row {numbers[start]}: expected column names and found numbers "
            f"({listing(filter(None, header), 3)}). Give every column a name in a header row."
        )
    skipped = dict.fromkeys(numbers[:start], "above the header")
    if len(body) > 1 and _is_units(rows[body[0]], rows[body[1]]):
        skipped[body.pop(0)] = "units"
    while len(body) > 1 and (reason := _footer([rows[n] for n in body[-HEAD:]], len(header))):
        skipped[body.pop()] = reason
    if _has_row_names(header, [rows[number] for number in body]):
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
    cells = cells.loc[:, cells.ne("").any().to_numpy(bool) | [bool(name) for name in header]]
    notes = [
        f"Skipped row {listing(n for n in sorted(skipped) if skipped[n] == reason)} ({reason})."
        for reason in dict.fromkeys(skipped.values())
    ]
    return cells, notes


def _find_header(rows: list[list[str]]) -> int:
    """Return the first row that spans the data; a first column of row names needs no name."""
    filled = Counter(place for row in rows for place, cell in enumerate(row) if cell)
    used = sorted(place for place, count in filled.items() if 2 * count >= len(rows))
    spans = [sum(map(bool, row[min(used, default=0) + 1 :])) for row in rows]
    needed = min(max(len(used) - 1, 0), max(spans))
    start = next(place for place, span in enumerate(spans) if span >= needed)
    if start and _is_data(rows[start]) and sum(map(bool, rows[start - 1])) > 1:
        return start - 1  # Some of the columns have no name.
    names = [cell for cell in rows[start] if cell]
    if len(set(names)) < len(names) and len(rows) > start + 2:
        below = rows[start + 1]
        if _is_units(below, rows[start + 2]) and len(set(below)) > len(set(rows[start])):
            return start + 1  # The row above holds names for groups of columns.
    return start


def _has_row_names(header: list[str], body: list[list[str]]) -> bool:
    """Tell whether each row starts with a name that has no header cell, as R writes them."""
    if not body or any(len(row) != len(header) + 1 or not row[-1] for row in body):
        return False
    names = [row[0] for row in body]
    counted = names == [str(number + 1) for number in range(len(body))]
    return counted or (len(set(names)) == len(names) and not any(map(is_number, names)))


def _is_data(row: list[str]) -> bool:
    """Tell numbers from names; rising whole numbers, such as years or sieve sizes, are names."""
    numbers = [cell for cell in row if is_number(cell)]
    if len(numbers) > 1 and all(cell.isdecimal() for cell in numbers):
        steps = {int(after) - int(before) for before, after in pairwise(numbers)}
        if len(steps) == 1 and steps.pop() > 0 and (len(numbers) > 3 or numbers[0] == "0"):
            return False
    return 2 * len(numbers) > sum(map(bool, row))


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
