"""What reading yields: the rows, and all that is known about each."""

import dataclasses
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from ssdmm.data.names import fold
from ssdmm.data.units import Unit
from ssdmm.errors import InputError, listing


@dataclasses.dataclass
class Observations:
    """Rows to fit or predict. Labels, groups, sites and splits are text, and "" where unknown.

    ``X`` is an array of paths, or a DataFrame of floats indexed by the row numbers of its file.
    ``names`` are the files as the user wrote them, or the rows counted from 1. ``ids`` holds a
    file's identifying columns, and ``notes`` says what was left out in reading, and why.

    ``limits`` is like ``X``: an entry such as <0.01 is 0 in ``X`` and 0.01 there, and a measured
    one is 0 there. It is None if every entry is measured. ``covariates`` has the columns that are
    not parts and have no other role. ``groups`` are the patients or, if ``groups_guessed``, ids
    that repeat and may be theirs. ``patients_question`` says what the user must settle where no
    such guess is safe. ``units`` are those that the file states for the parts and for the
    covariates that were asked for, before any conversion.
    """

    kind: Literal["images", "table"]
    X: Any
    y: np.ndarray | None = None
    groups: np.ndarray | None = None
    split: np.ndarray | None = None
    masks: np.ndarray | None = None
    names: np.ndarray = None  # type: ignore[assignment]
    source: Path = Path()
    ids: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()
    limits: pd.DataFrame | None = None
    covariates: pd.DataFrame | None = None
    weights: np.ndarray | None = None
    sites: np.ndarray | None = None
    groups_guessed: bool = False
    patients_question: str | None = None
    units: dict[str, Unit] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.names is None:
            self.names = np.arange(1, len(self) + 1)

    def __len__(self) -> int:
        return len(self.X)

    @property
    def totals(self) -> np.ndarray | None:
        """The sum of each row's measured parts, such as its number of reads; None for images."""
        return np.nansum(np.asarray(self.X, float), axis=1) if self.kind == "table" else None

    @property
    def patients_known(self) -> bool:
        """Whether the data say which rows belong together. If not, they may not be independent."""
        return self.groups is not None and not self.groups_guessed

    def subset(self, rows: Any) -> Self:
        """Return the rows at these positions, or where a boolean mask is true."""
        rows = np.arange(len(self))[rows]
        columns = {
            name: value.iloc[rows] if isinstance(value, pd.DataFrame) else value[rows]
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray | pd.DataFrame)
        }
        return dataclasses.replace(self, **columns)

    def training(self) -> Self:
        """Return the rows whose split is "train", or all where there is no split."""
        if self.split is None:
            return self
        if not (self.split == "train").any():
            raise InputError(
                f"{self.source} has no training rows: its splits are "
                f"{listing(map(repr, np.unique(self.split).tolist()))}. Name one of them 'train'."
            )
        return self.subset(self.split == "train")

    def check_patients(self) -> Self:
        """Refuse ids that repeat, until the user says whether they are patients."""
        if self.groups is None and self.patients_question:
            raise InputError(self.patients_question)
        return self

    def check_labels(self) -> Self:
        """Refuse unsettled patients, rows with no label or group, and labels spelled two ways."""
        self.check_patients()
        for what, values in {"label": self.y, "group": self.groups}.items():
            if values is not None and (blank := values == "").any():
                table = self.kind == "table"
                where = listing(self.X.index[blank] if table else self.names[blank])
                raise InputError(
                    f"{self.source}: {'row ' * table}{where} has no {what}. "
                    "Give each one, or take them out."
                )
        spellings = defaultdict(list)
        for label in np.unique(self.y).tolist() if self.y is not None else ():
            spellings[fold(str(label)).rstrip(".")].append(label)
        for label, same in spellings.items():
            if len(same) > 1 and len(label) > 2:
                raise InputError(
                    f"{self.source}: the labels {listing(map(repr, same))} differ only in letter "
                    "case, spacing or a full stop. Spell each class one way."
                )
        return self
