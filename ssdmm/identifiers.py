"""When two ids of patients or sites are the same, in a file or in Python."""

import re
import unicodedata

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssdmm.errors import InputError


def id_key(text: str) -> str:
    """Return what the spellings of one id share: P01 is p01, and 7.0 is 7."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", text)


def id_codes(ids: ArrayLike) -> np.ndarray:
    """Number the distinct ids from 0, in the order of their first rows. None and NaN get -1."""
    codes, spellings = pd.factorize(np.ravel(ids))
    if spellings.dtype.kind in "iu":
        return codes
    same = pd.factorize(np.array([id_key(str(name)) for name in spellings], object))[0]
    return np.append(same, -1)[codes]


def unit_codes(ids: ArrayLike | None, count: int, kind: str) -> np.ndarray:
    """Number the patients or sites of ``count`` rows from 0. A row with none stands alone."""
    if ids is None:
        return np.arange(count)
    if len(codes := id_codes(ids)) != count:
        raise InputError(f"There are {len(codes)} {kind}s for {count} rows. Give one for each row.")
    return np.unique(np.where(codes < 0, -1 - np.arange(count), codes), return_inverse=True)[1]
