"""Table files: reading the formats that people save, and writing them safely."""

import csv
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import clevercsv
import pandas as pd
import pyarrow
import python_calamine
import xlsxwriter

from ssdmm.data.layout import HEAD, TEXT, Rows, column_names, find_data
from ssdmm.data.numerals import is_number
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
    """The cells of a file as trimmed text, indexed by the row numbers that a spreadsheet shows."""

    path: Path
    cells: pd.DataFrame
    separator: str | None = None
    notes: list[str] = field(default_factory=list)

    def find(self, *names: str) -> str | None:
        """Return the column with the first of these names, in any letter case or spacing."""
        for name in names:
            if name in self.cells.columns:
                return name
            matches = [column for column in self.cells.columns if fold(column) == fold(name)]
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


def fold(name: str) -> str:
    """Return a name without the differences of letter case and spacing."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def read_table(path: PathLike, sheet: str | None = None) -> Table:
    """Read a CSV, TSV, workbook or Parquet file, without its titles, empty rows and footers."""
    path = Path(path)
    separator = None
    if path.suffix.lower() in PARQUET:
        table = Table(path, _parquet_cells(path))
    else:
        if path.suffix.lower() in WORKBOOKS:
            rows = _workbook_rows(path, sheet)
        else:
            rows, separator = _text_rows(path)
        cells, notes = find_data(path, rows)
        table = Table(path, cells, separator, notes)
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
        text = path.read_text(encoding="utf-8-sig").replace("\0", "")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text (at byte {error.start}). If it is a table, save it with "
            'the encoding UTF-8 ("CSV UTF-8" in Excel) or as xlsx.'
        ) from error
    lines = re.findall(".*\n|.+", text)
    sample = "".join(islice(filter(str.strip, lines), HEAD))
    sample = sample[: sample.find("\n", 20_000) + 1 or None]
    dialect = clevercsv.Detector().detect(sample, delimiters=",;\t|") if sample else None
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


def _workbook_rows(path: Path, sheet: str | None) -> Rows:
    merges = path.suffix.lower() != ".ods"
    try:
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            names = [
                page.name
                for page in book.sheets_metadata
                if page.typ == python_calamine.SheetTypeEnum.WorkSheet
                and (sheet or page.visible == python_calamine.SheetVisibleEnum.Visible)
            ]
            pages = [
                book.get_sheet_by_name(name, load_merged_cells=merges)
                for name in names
                if fold(sheet or name) == fold(name)
            ]
            if not pages:
                raise InputError(f"{path} has no sheet '{sheet}'. It has {listing(names, 20)}.")
            tables = [page for page in pages if page.height > 2 and page.width > 1]
            if len(tables) > 1:
                raise InputError(
                    f"{path} has tables on the sheets {listing(page.name for page in tables)}. "
                    "Choose one with --sheet."
                )
            page = tables[0] if tables else max(pages, key=lambda page: page.height)
            grid: list[list[Any]] = page.to_python(skip_empty_area=False, preserve_errors=True)
    except python_calamine.CalamineError as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again.") from error
    for (top, left), (bottom, right) in page.merged_cell_ranges or ():
        if left == right and top < len(grid) and left < len(grid[top]):
            for row in grid[top : bottom + 1]:  # One label, merged over its rows.
                row[left] = grid[top][left]
    return {number: [_shown(cell) for cell in row] for number, row in enumerate(grid, 1)}


def _shown(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return _tidy(cell.value if isinstance(cell, python_calamine.CellError) else str(cell))


def _parquet_cells(path: Path) -> pd.DataFrame:
    try:
        frame = pd.read_parquet(path, dtype_backend="pyarrow")
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}).") from error
    frame = frame.reset_index(drop=not any(frame.index.names))
    columns = [[_shown(v) for v in c.to_numpy(object, na_value="")] for _, c in frame.items()]
    cells = pd.DataFrame(dict(enumerate(columns)), index=range(1, len(frame) + 1), dtype=TEXT)
    cells.columns = column_names(path, [_tidy(str(name)) for name in frame.columns])
    return cells[cells.ne("").any(axis=1)]
