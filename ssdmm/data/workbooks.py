"""The cells of a workbook, as they are shown but with all their digits."""

import operator
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import python_calamine

from ssdmm.data.names import fold
from ssdmm.data.numerals import LIMIT
from ssdmm.errors import InputError, listing

# Formats 9 and 10 are the built-in percentages.
_TELLING_FORMAT = re.compile(rb"formatCode=|numFmtId=.(9|10)\b")
_LITERAL = r'"[^"]*"|\\.'
_CONDITION = re.compile(r"\[([<>]=?|=|<>)(-?[\d.]+(?:[eE][-+]?\d+)?)\]")
_COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    ">": operator.gt,
    ">=": operator.ge,
    "<>": operator.ne,
}


def read_sheet(path: Path, sheet: str | None) -> list[list[Any]]:
    """Return the cells of the named sheet, or of the one visible sheet that holds a table."""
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
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        for top, left, code in _formats(path, page.name):
            if type(value := grid[top][left]) in (int, float):
                grid[top][left] = _formatted(value, code)
    for (top, left), (bottom, right) in (page.merged_cell_ranges or ()) if merges else ():
        if left == right and top < len(grid) and left < len(grid[top]):
            for row in grid[top : bottom + 1]:  # One label, merged over its rows.
                row[left] = grid[top][left]
    return [
        [c.value if isinstance(c, python_calamine.CellError) else c for c in row] for row in grid
    ]


def _formats(path: Path, sheet: str) -> Iterator[tuple[int, int, str]]:
    """Yield the row, column and format of each number that has one; calamine reads no formats."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:  # Most workbooks need no second, slower reading.
            styles = [
                archive.read(name) for name in archive.namelist() if name.endswith("styles.xml")
            ]
        if not any(map(_TELLING_FORMAT.search, styles)):
            return
        with (
            warnings.catch_warnings(action="ignore", category=UserWarning),  # Of lost drawings.
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            page = book[sheet]
            page.reset_dimensions()  # Some programs state them wrongly.
            for cell in chain.from_iterable(page.iter_rows()):
                if type(cell.value) in (int, float) and cell.number_format != "General":
                    yield cell.row - 1, cell.column - 1, cell.number_format
    except (zipfile.BadZipFile, LookupError, TypeError, ValueError, SyntaxError) as error:
        raise InputError(
            f"The number formats of {path} cannot be read ({error}). Save it again, or as CSV."
        ) from error


def _formatted(value: float, code: str) -> float | str:
    """Apply what a number format adds to the meaning: percent, a limit, or leading zeros."""
    if re.fullmatch("00+", code) and value % 1 == 0:
        return f"{value:0{len(code)}.0f}"
    section, unsigned = _section(value, code)
    section = re.sub(rf"({_LITERAL})|\[[^\]]*\]|[_*].", lambda found: found[1] or "", section)
    bare = re.sub(_LITERAL, "", section)
    text = re.sub(r'["\\]', "", section).strip()
    if not re.search(r"[0#?]|General", bare):
        return text if re.fullmatch(LIMIT, text) else value
    sign = re.match(r"[<>≤≥]?", text)[0]  # type: ignore[index]
    if not sign and "%" not in text:
        return value
    number = Decimal(repr(abs(value) if sign and unsigned else value)).scaleb(2 * bare.count("%"))
    return f"{sign}{number:f}{'%' * ('%' in text)}"


def _section(value: float, code: str) -> tuple[str, bool]:
    """Return the section of a format that shows a value, and whether it is that for negatives."""
    sections = re.findall(rf"(?:^|;)((?:{_LITERAL}|[^;])*)", code)[:3]
    if _CONDITION.search(code):
        for section in sections:
            condition = _CONDITION.search(section)
            if not condition or _COMPARE[condition[1]](value, float(condition[2])):
                return section, False
        return "General", False
    if value < 0 and len(sections) > 1:
        return sections[1], True
    return sections[2 if value == 0 and len(sections) > 2 else 0], False
