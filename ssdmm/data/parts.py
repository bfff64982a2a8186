"""Which columns of a table are its parts, and why each of the others is not."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ssdmm.data.numerals import NumberReader, refuse_cells, share_numeric
from ssdmm.data.tables import Table
from ssdmm.errors import InputError, listing

_IDENTIFIER = re.compile(
    r"(.* )?(id|code|index|idx|key|nr)|id .*|.+ (no|num|number|name)|no\.|#|unnamed: \d+"
    r"|(sample|subject|patient|site|station|specimen)(id)?|case|record|row|number|name"
)
_CATEGORY = re.compile(
    r"(.* )?(label|class|category|cluster|target|type|group|batch|fold|split|replicate|rep)"
    r"|(.* )?(year|month|date|timestamp)|day"
)
_TOTAL = re.compile(r"(row |grand |sub ?)?(totals?|sum|summe)\W*(\(.*\))?")
_CONDITION = re.compile(
    r"(depth|elevation|altitude|lat|latitude|lon|long|longitude|easting|northing|age|ph|temp"
    r"|temperature)( ?[(\[].*| (m|cm|km|ft|c|years))?"
)
_ENOUGH_ROWS = 10  # With fewer, patterns in the values can be chance.


def is_identifier(name: str) -> bool:
    """Tell whether a column's name says that it identifies rows."""
    return _IDENTIFIER.fullmatch(_words(name)) is not None


def read_parts(table: Table, reader: NumberReader, names: Sequence[str]) -> pd.DataFrame:
    """Return the columns with these names, where FIRST:LAST stands for a run of them."""
    order = list(table.cells.columns)
    wanted: list[str] = []
    for name in names:
        if name.count(":") == 1 and table.find(name) is None:
            first, last = sorted(order.index(table.require([end])[0]) for end in name.split(":"))
            wanted += order[first : last + 1]
        else:
            wanted.append(name)
    found = table.require(wanted)
    if len(set(found)) < len(wanted):
        raise InputError(f"{table.path}: a column comes twice among {listing(wanted, 30)}.")
    return _read(table, reader, found)


def choose_parts(
    table: Table, reader: NumberReader, taken: Iterable[str], composition: bool
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the columns that hold measurements, and the reason for leaving out each other."""
    cells = table.cells.drop(columns=list(taken))
    left_out = {}
    for name, share in share_numeric(cells).items() if len(cells.columns) else ():
        reason = "empty" if np.isnan(share) else "text" if share < 0.5 else None
        if reason := reason or _by_name(cells[name], composition):
            left_out[name] = reason
    values = _read(table, reader, [name for name in cells.columns if name not in left_out])
    for rule in (_counters_and_codes, _totals, *([_outside_the_whole] if composition else [])):
        found = rule(values)
        left_out |= found
        values = values.drop(columns=list(found))
    return values, left_out


def check_composition(table: Table, values: pd.DataFrame) -> None:
    """Refuse negative parts and rows with nothing in them."""
    refuse_cells(
        table.path,
        table.cells[values.columns],
        values.to_numpy() < 0,
        "is negative, which a part of a composition cannot be. Correct it, choose the parts with "
        "--columns, or use --embed whiten if the columns are not parts of a whole",
    )
    if len(empty := values.index[~(values > 0).any(axis=1)]):
        raise InputError(
            f"{table.path}, row {listing(empty)}: every part is zero or blank, so there is no "
            "composition. Fill in or remove the row."
        )


def _read(table: Table, reader: NumberReader, names: list[str]) -> pd.DataFrame:
    """Return these columns as numbers, taking a last row of sums out of the table."""
    if not names:
        return pd.DataFrame(index=table.cells.index)
    values = reader.read(table.cells[names])
    sums = values.iloc[:-1].sum()
    if len(values) > 3 and sums.any() and np.allclose(values.iloc[-1], sums, rtol=1e-3, atol=0):
        table.notes.append(f"Skipped row {values.index[-1]} (the sums of the rows above).")
        table.cells, values = table.cells.iloc[:-1], values.iloc[:-1]
    return values


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z])|[_\s-]+|\.(?=\w)", " ", name).strip().casefold()


def _by_name(column: pd.Series, composition: bool) -> str | None:
    words = _words(str(column.name))
    if _IDENTIFIER.fullmatch(words) or _CATEGORY.fullmatch(words):
        # A "refractive index" or a "smectite group" is measured, and so has decimals.
        if " " in words and column.str.contains(r"[.,][0-9]*[1-9]").mean() > 0.5:
            return None
        return "an identifier" if _IDENTIFIER.fullmatch(words) else "a label or date"
    if _TOTAL.fullmatch(words):
        return "a total"
    if composition and _CONDITION.fullmatch(words):
        return "not an amount"
    return None


def _counters_and_codes(values: pd.DataFrame) -> dict[str, str]:
    found = {}
    whole = (values.fillna(0) % 1 == 0).all()
    for name, column in values.items():
        levels = np.unique(column.dropna())
        consecutive = whole[name] and levels[-1] - levels[0] == len(levels) - 1
        few = levels[0] in (0, 1) and len(levels) <= min(10, len(column) / 4)
        if consecutive and len(levels) == len(column) > 4:
            found[name] = "row numbers"
        elif len(column) < _ENOUGH_ROWS:
            continue
        elif len(levels) == 1:
            found[name] = "the same in every row"
        elif whole.mean() < 0.5 and consecutive and few:
            found[name] = "class numbers"
    return found


def _totals(values: pd.DataFrame) -> dict[str, str]:
    grid = values.fillna(0).to_numpy()
    if min(grid.shape) < 3:
        return {}
    others = grid.sum(axis=1, keepdims=True) - grid
    agree = np.isclose(grid, others, rtol=5e-3, atol=0).mean(axis=0) >= 0.9
    return dict.fromkeys(values.columns[agree][-1:], "the total of the other columns")


def _outside_the_whole(values: pd.DataFrame) -> dict[str, str]:
    """Find columns without which each row sums to the same whole, such as 100%."""
    complete = values.dropna()
    grid = complete.iloc[:: len(complete) // 500 + 1].to_numpy()
    if len(grid) < _ENOUGH_ROWS:
        return {}
    kept, best = list(range(grid.shape[1])), None
    reference = _spread(grid.sum(axis=1))
    for _ in range(min(10, len(kept) - 2)):
        spreads = _spread(grid[:, kept].sum(axis=1, keepdims=True) - grid[:, kept])
        kept.pop(int(spreads.argmin()))
        spread, whole = spreads.min(), np.median(grid[:, kept].sum(axis=1))
        cancels = spread < 0.3 * np.linalg.norm(_spread(grid[:, kept]))
        if cancels and spread < 0.03 * whole and reference > 4 * spread + 1e-9 * whole:
            best, reference = (list(kept), whole), spread
    if best is None:
        return {}
    outside = values.drop(columns=values.columns[best[0]])
    # A negative value is for the user to explain: the table may be no composition at all.
    names = outside.columns[~(outside < 0).any()]
    return dict.fromkeys(names, f"the other columns sum to {best[1]:.3g} without it")


def _spread(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [0.1, 0.9], axis=0)
    return high - low
