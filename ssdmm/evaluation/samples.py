"""Rows with all that is known about each, to be sliced by fold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import joblib
import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from ssdmm.data.limits import like_rows
from ssdmm.errors import InputError
from ssdmm.evaluation.provenance import fingerprint
from ssdmm.evaluation.splits import group_codes

_FOR_TRAINING = ("groups", "sample_weight")


@dataclass(frozen=True, eq=False)
class Sample:
    """``known`` has one value a row under each name that an estimator may take, such as groups."""

    X: Any
    y: np.ndarray | None
    known: dict[str, Any]

    @classmethod
    def checked(cls, X: Any, y: Any, **known: Any) -> Self:
        """Return the sample, refusing anything that has not one entry for each row."""
        rows = X.shape[0] if hasattr(X, "shape") else len(X)
        labels = None if y is None else np.asarray(y)
        if labels is not None and labels.shape != (rows,):
            raise InputError(
                f"There are {labels.size} labels for {rows} rows. Give one for each row."
            )
        given = {name: value for name, value in known.items() if value is not None}
        return cls(X, labels, {name: _by_row(name, v, X, rows) for name, v in given.items()})

    def __len__(self) -> int:
        return self.X.shape[0] if hasattr(self.X, "shape") else len(self.X)

    def __getitem__(self, rows: np.ndarray) -> Self:
        known = {name: _safe_indexing(value, rows) for name, value in self.known.items()}
        return type(self)(
            _safe_indexing(self.X, rows), None if self.y is None else self.y[rows], known
        )

    @property
    def known_when_predicting(self) -> dict[str, Any]:
        """What a model may be told of a new row."""
        return {name: value for name, value in self.known.items() if name not in _FOR_TRAINING}

    @cached_property
    def digest(self) -> str:
        """A digest of all the content."""
        known = {name: fingerprint(value) for name, value in self.known.items()}
        return joblib.hash((fingerprint(self.X), np.ravel(np.asarray(self.y)).tolist(), known))


def spelled_alike(ids: Any, rows: int, what: str = "group") -> np.ndarray:
    """Return the ids with one spelling for each, so that any estimator keeps them together."""
    codes, ids = group_codes(ids, rows, what), np.ravel(ids)
    ids = ids[np.unique(codes, return_index=True)[1]][codes]
    mixed = ids.dtype == object and len(set(map(type, ids))) > 1
    return ids.astype(str) if mixed else ids  # Numbers among text cannot be sorted.


def _by_row(name: str, value: Any, X: Any, rows: int) -> Any:
    if name in ("groups", "sites"):
        return spelled_alike(value, rows, name.removesuffix("s"))
    if name == "limits":
        return like_rows(value, X)
    if name == "masks":
        value = np.fromiter(value, dtype=object)
    elif isinstance(value, pd.Series | dict) and name == "covariates":
        value = pd.DataFrame(value)
    elif not isinstance(value, pd.DataFrame):
        value = np.asarray(value)
    if np.shape(value)[:1] != (rows,):
        raise InputError(f"{name} has the shape {np.shape(value)}. Give it {rows} rows, like X.")
    return value
