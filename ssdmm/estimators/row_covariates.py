"""What else is known about each row, such as age and sex, as columns of numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ssdmm.errors import InputError, listing

_MOST_LEVELS = 30  # A column with more is a name or an id, or numbers with a stray word.


@dataclass(frozen=True)
class CovariateCoding:
    """Standardises numbers, and gives each level of a category a column. A blank is the average."""

    names: list[str]
    levels: list[list[str]]  # empty for a column of numbers
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, covariates: Any, count: int) -> "CovariateCoding":
        """Learn the coding of ``count`` training rows."""
        frame, levels = as_frame(covariates, count), []
        for name in frame:
            known = frame[name].dropna()
            if known.nunique() < 2:
                raise InputError(f"The covariate {name} is blank or constant. Leave it out.")
            category = isinstance(known.dtype, pd.CategoricalDtype)
            numeric = not category and pd.to_numeric(known, errors="coerce").notna().all()
            levels.append([] if numeric else sorted(set(known.astype(str))))
            if len(levels[-1]) > min(_MOST_LEVELS, max(2, len(known) // 2)):
                raise InputError(
                    f"The covariate {name} has {len(levels[-1])} different texts, such as "
                    f"{listing(levels[-1][-2:])}. Make them numbers, or merge them into a few."
                )
        values = _columns(frame, levels)
        return cls(list(frame), levels, np.nanmean(values, axis=0), np.nanstd(values, axis=0))

    def __call__(self, covariates: Any, count: int) -> np.ndarray:
        frame = pd.DataFrame() if covariates is None else as_frame(covariates, count)
        if missing := [name for name in self.names if name not in frame]:
            raise InputError(
                f"This model was fitted with the covariates {listing(self.names, 20)}, so give "
                f"{listing(missing, 20)} for these rows too. Leave a cell blank if it is unknown."
            )
        return np.nan_to_num((_columns(frame[self.names], self.levels) - self.mean) / self.scale)


def as_frame(covariates: Any, count: int) -> pd.DataFrame:
    """Return covariates as a table of ``count`` rows, by position, with NaN for blanks."""
    frame = pd.DataFrame(covariates).rename(columns=str).reset_index(drop=True)
    if len(frame) != count:
        raise InputError(f"There are {count} rows or images but {len(frame)} rows of covariates.")
    return frame.mask(frame.astype(str) == "")


def _columns(frame: pd.DataFrame, levels: list[list[str]]) -> np.ndarray:
    columns = []
    for name, known in zip(frame, levels, strict=True):
        given = frame[name].notna().to_numpy()
        if known:
            values = (frame[name].astype(str).to_numpy()[:, None] == np.array(known)).astype(float)
            wrong = given & ~values.any(axis=1)
        else:
            values = pd.to_numeric(frame[name], errors="coerce").to_numpy(float, na_value=np.nan)
            wrong = given & ~np.isfinite(values)
        if wrong.any():
            raise InputError(
                f"The covariate {name} holds {listing(frame[name][wrong].unique())}, but the model "
                f"knows only {listing(known, 10) or 'numbers'}. Correct it, or leave it blank."
            )
        columns.append(np.where(given[:, None], values.reshape(len(frame), -1), np.nan))
    return np.hstack(columns)
