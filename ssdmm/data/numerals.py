"""Numbers as people write them: decimal commas, grouped digits, percentages, detection limits."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ssdmm.data.names import option
from ssdmm.errors import InputError

TEXT = "string[pyarrow]"
MISSING = {"", "na", "n/a", "#n/a", "n.a.", "nan", "null", "<na>"}
LIMIT = r"(?i:[<>≤≥].*|n\.?d\.?|b\.?d\.?l?\.?|b?l?lo[dq]|tr\.?|trace)"

_SPACES = " '’\u202f\u2009"  # noqa: RUF001
_MINUS = "\u2212"


def _pattern(point: str, group: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}{_SPACES}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{point}][0-9]*)?|[{point}][0-9]+)"
    return rf"[-+{_MINUS}]?{digits}(?:[eE][-+]?[0-9]+)? ?%?"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_NUMBER = re.compile("|".join(_PATTERNS.values()))


def is_number(text: str) -> bool:
    """Tell whether text is a number with either decimal mark."""
    return _NUMBER.fullmatch(text) is not None


def are_words(text: pd.Series) -> np.ndarray:
    """Mark the entries that are neither numbers, limits nor blanks."""
    blank = _where(text.str.lower().isin(MISSING))
    return ~(blank | _matching(text, f"{_NUMBER.pattern}|{LIMIT}"))


def count_entries(cells: pd.DataFrame) -> pd.DataFrame:
    """Return how many ``numbers``, ``limits`` and other ``words`` each column has."""
    text = _stacked(cells)
    numbers, limits = _matching(text, _NUMBER.pattern), _matching(text, LIMIT)
    words = np.zeros(len(text), bool)
    words[~numbers] = are_words(text[~numbers])
    kinds = {"numbers": numbers, "limits": limits, "words": words}
    counts = {kind: mask.reshape(cells.shape[::-1]).sum(axis=1) for kind, mask in kinds.items()}
    return pd.DataFrame(counts, index=cells.columns)


def rough_values(cells: pd.DataFrame) -> np.ndarray:
    """Return the cells' values, with NaN for other text, where a misread mark costs little."""
    text = _stacked(cells)
    values = _reading(text, ".")
    return np.where(np.isnan(values), _reading(text, ","), values).reshape(cells.shape[::-1]).T


@dataclass(frozen=True)
class NumberReader:
    """Turns a table's text into floats, and says where it cannot.

    ``decimal`` settles entries such as 1,234. ``below_limit`` is the share of a detection limit
    that stands for an entry such as <0.01; without it the entry is 0, and keeps its limit.
    """

    path: Path
    separator: str | None = None
    decimal: str | None = None
    below_limit: float | None = None

    def read(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Return the cells as floats, with NaN for blanks."""
        return self.read_with_limits(cells, censored=False)[0]

    def read_with_limits(
        self, cells: pd.DataFrame, censored: bool
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the cells and their limits, or 0; these are an error unless ``censored``."""
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark must be '.' or ',', not '{self.decimal}'.")
        written = text = _stacked(cells)
        blank = _where(text.str.lower().isin(MISSING))
        below = _matching(text, "[<≤].*") & (censored or self.below_limit is not None)
        if below.any():
            text = text.str.replace("^[<≤]=? *", "", regex=True)
        values = self._values(cells, text)
        unread = ~blank & ~np.isfinite(values) | below & ~(values > 0)
        if unread.any():
            self._refuse(
                cells,
                unread & _matching(written, LIMIT),
                "is a detection limit, not a measurement. "
                + (
                    "Write a lower limit like <0.01"
                    if censored
                    else "--below-limit 0.65 reads <L as 0.65 x L"
                )
                + ". Otherwise replace it with a value, with 0 if the part is absent, or with a "
                "blank if it is unknown",
            )
            self._refuse(
                cells,
                unread,
                "is not a finite number. Correct it, write 0 if the part is absent, leave it blank "
                "if it is unknown, or leave the column out with {exclude}",
            )
        self._check_percentages(cells, text, values)
        limits = np.where(below & (self.below_limit is None), values, 0)
        values = np.where(below, values * (self.below_limit or 0), values)
        return _shaped_like(cells, values), _shaped_like(cells, limits)

    def _values(self, cells: pd.DataFrame, text: pd.Series) -> np.ndarray:
        if self.decimal:
            return _reading(text, self.decimal)
        with_point = _reading(text, ".")
        # Points are surely decimal in a comma-separated file, a workbook or Parquet.
        open_to_doubt = _matching(text, ".*,.*" if self.separator in (None, ",") else ".*[.,].*")
        if not open_to_doubt.any():
            return with_point
        with_comma = _reading(text, ",")
        is_point, is_comma = ~np.isnan(with_point), ~np.isnan(with_comma)
        either = open_to_doubt & is_point & is_comma
        only_point, only_comma = is_point & ~is_comma, is_comma & ~is_point
        says_point, says_comma = bool(only_point.any()), bool(only_comma.any())
        if either.any() and not says_point and not says_comma:
            # A mark that groups thousands is absent from small numbers; a decimal mark is not.
            commas = _matching(text, ".*,.*")[either]
            small = (is_point & ~either & (with_point != 0)).any()
            says_point = not commas.any() and (not small or self.separator != ";")
            says_comma = commas.all() and not small and self.separator != ","
        # A column's own entries outweigh the rest of the table.
        own_point, own_comma = (
            mask.reshape(cells.shape[::-1]).any(axis=1).repeat(len(cells))
            for mask in (only_point, only_comma)
        )
        point = np.where(own_point | own_comma, own_point, says_point)
        comma = np.where(own_point | own_comma, own_comma, says_comma)
        self._refuse(
            cells,
            either & (point == comma),
            "is ambiguous, as its mark could be decimal or could group thousands. Give the "
            "decimal mark with --decimal '.' or --decimal ','",
        )
        return np.where(~is_point | (either & comma), with_comma, with_point)

    def _check_percentages(self, cells: pd.DataFrame, text: pd.Series, values: np.ndarray) -> None:
        percent = _where(text.str.endswith("%")).reshape(cells.shape[::-1])
        grid = values.reshape(percent.shape)
        bare = ~percent & (grid > 0)
        doubtful = (percent & (grid > 1)).any(axis=1) & ~(bare & (grid > 1)).any(axis=1)
        self._refuse(
            cells,
            (bare & doubtful[:, None]).ravel(),
            "could be a fraction or a percentage, as others in its column have a percent sign. "
            "Write them all one way",
        )

    def _refuse(self, cells: pd.DataFrame, wrong: np.ndarray, problem: str) -> None:
        refuse_cells(self.path, cells, wrong.reshape(cells.shape[::-1]).T, problem)


def refuse_cells(path: Path, cells: pd.DataFrame, wrong: np.ndarray, problem: str) -> None:
    """Raise an error that names the first of the wrong cells, if there are any.

    In ``problem``, {exclude} stands for the option that leaves their columns out.
    """
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        problem = problem.format(exclude=option("exclude", cells.columns[wrong.any(axis=0)]))
        others = f" The same goes for {wrong.sum() - 1} more." if wrong.sum() > 1 else ""
        raise InputError(
            f"{path}, row {cells.index[row]}, column '{cells.columns[column]}': "
            f"{cells.iat[row, column][:40]!r} {problem}.{others}"
        )


def _stacked(cells: pd.DataFrame) -> pd.Series:
    columns = [column for _, column in cells.items()] or [pd.Series([], dtype=TEXT)]
    return pd.concat(columns, ignore_index=True)


def _shaped_like(cells: pd.DataFrame, stacked: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(stacked.reshape(cells.shape[::-1]).T, cells.index, cells.columns)


def _where(mask: pd.Series) -> np.ndarray:
    return mask.to_numpy(dtype=bool)


def _matching(text: pd.Series, pattern: str) -> np.ndarray:
    return _where(text.str.fullmatch(f"(?:{pattern})"))


def _reading(text: pd.Series, point: str) -> np.ndarray:
    """Return the value of each entry under one decimal mark, or NaN if it has none."""
    group = "," if point == "." else "."
    plain = (
        text.where(_matching(text, _PATTERNS[point]))
        .str.replace(f"[{group}{_SPACES}%]", "", regex=True)
        .str.replace(",", ".")
        .str.replace(_MINUS, "-")
    )
    return plain.astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan)
