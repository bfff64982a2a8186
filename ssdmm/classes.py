"""Which class counts as a detection, and how probabilities become labels."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ssdmm.errors import InputError, listing

_NEGATIVE = re.compile(
    r"(non|(no|not|normal|healthy|controls?|neg|negative|benign|other|false)([\W_]|$))", re.I
)


def positive_class(classes: Sequence | np.ndarray, chosen: Any = None) -> Any:
    """Return the class that counts as a detection, or None for an average over several.

    Of two classes it is the one whose name does not read as healthy or negative, else the later.
    """
    if chosen is not None:
        for name in classes:
            if name == chosen or str(name) == str(chosen):
                return name
        raise InputError(f"The positive class {chosen} is not one of {listing(classes, 20)}.")
    if len(classes) != 2:
        return None
    first, second = classes
    return first if _NEGATIVE.match(str(second)) and not _NEGATIVE.match(str(first)) else second


def threshold_column(
    classes: Sequence | np.ndarray, threshold: float | None, positive: Any
) -> int | None:
    """Return the position of the class that ``threshold`` applies to; None without a threshold."""
    detected = positive_class(classes, positive)
    if threshold is None:
        return None
    if not 0 < threshold < 1:
        raise InputError(f"threshold must lie between 0 and 1, not {threshold!r}.")
    if detected is None:
        raise InputError(
            f"positive must name the class that the threshold applies to, one of "
            f"{listing(classes, 20)}."
        )
    return list(classes).index(detected)


def called(scores: np.ndarray, column: int | None, threshold: float | None) -> np.ndarray:
    """Return each row's column: ``column`` from ``threshold`` up, else the best of the others."""
    if column is not None and threshold is not None:
        scores = scores.copy()
        scores[:, column] = np.where(scores[:, column] >= threshold, np.inf, -np.inf)
    return scores.argmax(axis=1)


def prior_shares(
    classes: np.ndarray, counts: np.ndarray, given: Any, name: str = "class_prior"
) -> np.ndarray:
    """Return the classes' shares: "uniform", a dict or a sequence, and by default their counts'."""
    shares = counts if given is None else given
    if isinstance(shares, str) and shares == "uniform":
        shares = np.ones(len(classes))
    elif isinstance(shares, dict):
        shares = [shares.get(label, np.nan) for label in classes.tolist()]
    prior = pd.to_numeric(np.ravel(shares), errors="coerce").astype(float)
    if prior.shape != classes.shape or not (np.isfinite(prior) & (prior > 0)).all():
        raise InputError(
            f"{name} must be 'uniform', or give a number above zero for each of "
            f"{listing(classes, 20)}; got {given!r}."
        )
    return prior / prior.sum()
