"""Table files: reading the formats that people save, and writing them safely."""

import csv
import fnmatch
import io
import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, groupby, islice
from pathlib import Path

import clevercsv
import pandas as pd
import pyarrow
import webencodings
import xlsxwriter

from ssdmm.data.layout import HEAD, Rows, column_names, find_data
from ssdmm.data.names import fold
from ssdmm.data.numerals import TEXT, is_number
from ssdmm.data.workbooks import read_sheet
from ssdmm.errors import InputError, listing
from ssdmm.files import PathLike, atomic

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
PARQUET = {".parquet", ".pq"}
TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".txt"} | WORKBOOKS | PARQUET
MOST_TEXT_BYTES = 1_000_000_000

_NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # Full-width forms.
_FORMULA = re.compile(r"[=+\-@\t\r].", re.DOTALL)


@dataclass
class Table:
    """The cells of a file as trimmed text, indexed by the row numbers that a spreadsheet shows.

    ``units`` is its row of units, ``holds_taxa`` says that every column of numbers is a part,
    ``key`` is the column known to hold the sample ids, ``excluded`` is what the user has left out,
    and ``numbers`` keeps the cells that were last read as numbers, with their limits.
    """

    path: Path
    cells: pd.DataFrame
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    holds_taxa: bool = False
    key: str | None = None
    excluded: list[str] = field(default_factory=list)
    numbers: tuple[pd.DataFrame, pd.DataFrame] | None = None

    def find(self, *names: str) -> str | None:
        """Return the column with the first of these names, in any letter case or spacing."""
        for name in names:
            if name in self.cells.columns:
                return name
            matches = _by_folded_name(tuple(self.cells.columns.tolist())).get(fold(name), [])
            if len(matches) > 1:
                raise InputError(
                    f"{self.path}: '{name}' could be any of the columns {listing(matches)}. "
                    "Spell it exactly."
                )
            if matches:
                return matches[0]
        return None

    def require(self, names: Iterable[str]) -> list[str]:
        """Return the column for each name, or say which are not there."""
        found = {name: self.find(name) for name in names}
        if absent := [f"'{name}'" for name, column in found.items() if column is None]:
            raise InputError(
                f"{self.path} has no column {listing(absent)}. "
                f"Its columns are {listing(self.cells.columns, 30)}."
            )
        return [column for column in found.values() if column is not None]

    def select(self, names: Iterable[str]) -> list[str]:
        """Return the columns for names, runs such as FIRST:LAST, and patterns such as *_sd."""
        order = list(self.cells.columns)
        wanted: list[str] = []
        for name in names:
            if self.find(name):
                wanted.append(name)
            elif name.count(":") == 1:
                first, last = sorted(order.index(self.require([end])[0]) for end in name.split(":"))
                wanted += order[first : last + 1]
            else:
                pattern = name.replace("[", "[[]").casefold()
                wanted += [c for c in order if fnmatch.fnmatchcase(c.casefold(), pattern)] or [name]
        found = dict(zip(dict.fromkeys(wanted), self.require(wanted), strict=True))
        return [found[name] for name in wanted]

    def as_runs(self, names: Collection[str]) -> list[str]:
        """Return columns as ``select`` takes them, with long runs of neighbours as FIRST:LAST."""
        listed: list[str] = []
        for chosen, (*run,) in groupby(self.cells.columns, set(names).__contains__):
            if chosen:
                short = len(run) < 6 or ":" in run[0] + run[-1]
                listed += run if short else [f"{run[0]}:{run[-1]}"]
        return listed


@lru_cache(4)
def _by_folded_name(columns: tuple[str, ...]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for column in columns:
        found.setdefault(fold(column), []).append(column)
    return found


def read_table(
    path: PathLike, sheet: str | None = None, asked: Collection[str] | None = ()
) -> Table:
    """Read a CSV, TSV, workbook or Parquet file, without its titles, empty rows and footers.

    ``asked`` are names that the header may have although they are numbers; None allows any.
    """
    path = Path(path)
    separator = None
    if path.suffix.lower() in PARQUET:
        table = Table(path, _parquet_cells(path))
    else:
        if path.suffix.lower() in WORKBOOKS:
            grid = read_sheet(path, sheet)
            rows = {number: [*map(_shown, row)] for number, row in enumerate(grid, 1)}
        else:
            rows, separator = _text_rows(path)
        cells, units, notes = find_data(path, rows, separator, asked)
        table = Table(path, cells, separator, notes, units)
    if table.cells.empty:
        raise InputError(f"{path} has column names but no rows of data.")
    return table


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write CSV, or TSV, xlsx or Parquet by the suffix, without the index. Text stays text."""
    suffix = check_writable(path)
    with atomic(path) as scratch:
        if suffix in PARQUET:
            frame.to_parquet(scratch, index=False)
        elif suffix == ".xlsx":
            _write_workbook(frame, scratch)
        else:
            safe = frame.rename(columns=_as_text)
            for place, dtype in enumerate(safe.dtypes):
                if not pd.api.types.is_numeric_dtype(dtype):
                    safe.isetitem(place, safe.iloc[:, place].map(_as_text))
            safe.to_csv(scratch, index=False, sep="\t" if suffix in {".tsv", ".tab"} else ",")


def check_writable(path: PathLike) -> str:
    """Return the suffix of a table to be written, refusing formats that can only be read."""
    suffix = Path(path).suffix.lower()
    if suffix in WORKBOOKS - {".xlsx"}:
        raise InputError(f"Cannot write {path}. End its name in .csv, .tsv, .xlsx or .parquet.")
    return suffix


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    if len(frame) >= 2**20 or frame.shape[1] > 2**14:
        raise InputError("The table is too large for a workbook. Write .csv or .parquet instead.")
    cells = frame.astype(object).where(frame.notna(), None)
    with xlsxwriter.Workbook(path, {"constant_memory": True, "nan_inf_to_errors": True}) as book:
        page = book.add_worksheet()
        # Left to itself, XlsxWriter makes formulas and links of some text.
        page.add_write_handler(str, lambda to, *cell: to.write_string(*cell) if cell[2] else None)
        for number, row in enumerate(chain([frame.columns], cells.to_numpy())):
            page.write_row(number, 0, row)


def _as_text(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and _FORMULA.match(value) and not is_number(value):
        return f"'{value}"
    return value


def _tidy(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\u00a0", " ").replace("\ufeff", "")
        if is_number(narrow := text.translate(_NARROW).strip()):
            return narrow
    text = text.strip()
    return text[1:] if text[:1] == "'" and _FORMULA.match(text, 1) else text


def _text_rows(path: Path) -> tuple[Rows, str]:
    if path.stat().st_size > MOST_TEXT_BYTES:
        raise InputError(f"{path} is over 1 GB, the limit for a text table. Split it into files.")
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text (at byte {error.start}). If it is a table, save it with "
            'the encoding UTF-8 ("CSV UTF-8" in Excel) or as xlsx.'
        ) from error
    lines = list(io.StringIO(text.replace("\0", ""), newline=None))
    sample = "".join(islice(filter(str.strip, lines), HEAD))
    sample = sample[: sample.find("\n", 20_000) + 1 or None]
    dialect = clevercsv.Detector().detect(sample, delimiters=",;\t| ") if sample else None
    separator = (dialect and dialect.delimiter) or ","
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows: Rows = {}
    try:
        for number, row in enumerate(reader, 1):
            rows[number] = [_tidy(cell) for cell in row]
            if row and row[-1].endswith("\n") and row[-1].count(separator) > 1:
                raise csv.Error("a quoted cell runs on over the rows below")
    except csv.Error as error:
        raise InputError(
            f"{path}, row {max(rows, default=1)}: {error}. Look there for an unclosed quote."
        ) from error
    return rows, separator


def _shown(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return "" if cell is None else _tidy(str(cell))


def _parquet_cells(path: Path) -> pd.DataFrame:
    try:
        frame = pd.read_parquet(path, dtype_backend="pyarrow")
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}).") from error
    frame = frame.reset_index(drop=not any(frame.index.names))
    columns = [
        [*map(_shown, pyarrow.array(column, from_pandas=True).to_pylist())]
        for _, column in frame.items()
    ]
    cells = pd.DataFrame(dict(enumerate(columns)), index=range(1, len(frame) + 1), dtype=TEXT)
    cells.columns = column_names(path, [_tidy(str(name)) for name in frame.columns])
    return cells[cells.ne("").any(axis=1)]
