"""Table files: finding the cells in them as people save them, and writing them safely."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice, pairwise
from pathlib import Path

import clevercsv
import pandas as pd
import pyarrow
import python_calamine

from ssdmm.errors import InputError, listing
from ssdmm.evaluation.numerals import LIMIT, MISSING, is_number
from ssdmm.files import PathLike, atomic

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
PARQUET = {".parquet", ".pq"}
TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".txt"} | WORKBOOKS | PARQUET
MOST_TEXT_BYTES = 1_000_000_000
TEXT = "string[pyarrow]"

_HEAD = 100  # Rows searched for the separator and the header.
_NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # Full-width forms.
_FORMULA = re.compile(r"[=+\-@\t\r].", re.DOTALL)
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|median|sd|std\.? ?dev\.?):?", re.I)

type Rows = dict[int, list[str]]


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
        table = _under_header(path, rows, separator)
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
            options = {"strings_to_formulas": False, "strings_to_urls": False}
            with pd.ExcelWriter(scratch, "xlsxwriter", engine_kwargs={"options": options}) as book:
                page = book.book.add_worksheet("Sheet1")
                # XlsxWriter makes a formula of "{=...}" whatever its options say.
                page.add_write_handler(
                    str, lambda to, *cell: to.write_string(*cell) if cell[2] else None
                )
                frame.to_excel(book, sheet_name="Sheet1", index=False)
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
    sample = "".join(islice((line for line in io.StringIO(text) if line.strip()), _HEAD))
    sample = sample[: sample.find("\n", 20_000) + 1 or None]
    dialect = clevercsv.Detector().detect(sample, delimiters=",;\t|") if sample else None
    separator = (dialect and dialect.delimiter) or ","
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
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
        with python_calamine.CalamineWorkbook.from_path(path, load_merged_cells=merges) as book:
            names = [
                page.name
                for page in book.sheets_metadata
                if page.typ == python_calamine.SheetTypeEnum.WorkSheet
                and (sheet or page.visible == python_calamine.SheetVisibleEnum.Visible)
            ]
            pages = [book.get_sheet_by_name(n) for n in names if fold(sheet or n) == fold(n)]
            if not pages:
                raise InputError(f"{path} has no sheet '{sheet}'. It has {listing(names, 20)}.")
            tables = [page for page in pages if page.height > 2 and page.width > 1]
            if len(tables) > 1:
                raise InputError(
                    f"{path} has tables on the sheets {listing(page.name for page in tables)}. "
                    "Choose one with --sheet."
                )
            page = tables[0] if tables else max(pages, key=lambda page: page.height)
            grid = page.to_python(skip_empty_area=False, preserve_errors=True)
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
    cells.columns = _names(path, [_tidy(str(name)) for name in frame.columns])
    return cells[cells.ne("").any(axis=1)]


def _under_header(path: Path, rows: Rows, separator: str | None) -> Table:
    rows = {number: row for number, row in rows.items() if any(row)}
    if not rows:
        raise InputError(f"{path} is empty.")
    numbers = list(rows)
    start = _find_header(list(islice(rows.values(), _HEAD)))
    header, body = rows[numbers[start]], numbers[start + 1 :]
    if _is_data(header):
        raise InputError(
            f"{path}, row {numbers[start]}: expected column names and found numbers "
            f"({listing(filter(None, header), 3)}). Give every column a name in a header row."
        )
    skipped = dict.fromkeys(numbers[:start], "above the header")
    if len(body) > 1 and _is_units(rows[body[0]], rows[body[1]]):
        skipped[body.pop(0)] = "units"
    while len(body) > 1 and (reason := _footer(rows[body[-1]], len(header))):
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
    cells = pd.DataFrame(grid, index=body, columns=_names(path, header), dtype=TEXT)
    cells = cells.loc[:, cells.ne("").any().to_numpy(bool) | [bool(name) for name in header]]
    notes = [
        f"Skipped row {listing(n for n in sorted(skipped) if skipped[n] == reason)} ({reason})."
        for reason in dict.fromkeys(skipped.values())
    ]
    return Table(path, cells, separator, notes)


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


def _footer(row: list[str], width: int) -> str | None:
    texts = [cell for cell in row if cell]
    if _SUMMARY.fullmatch(texts[0]) and all(is_number(cell) for cell in texts[1:]):
        return "a summary of the rows above"
    if width > 1 and len(texts) == 1 and re.fullmatch(r"[*#`].*|\S+:\s.*|(\S+\s+){3}.*", texts[0]):
        return "a footnote"
    return None


def _names(path: Path, header: list[str]) -> list[str]:
    names = [" ".join(name.split()) or f"Unnamed: {place}" for place, name in enumerate(header)]
    if twice := [f"'{name}'" for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has more than one column named {listing(twice)}. Rename them.")
    return names
