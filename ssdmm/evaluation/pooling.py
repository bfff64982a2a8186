"""One prediction for each patient, from the predictions for that patient's rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssdmm.errors import InputError
from ssdmm.evaluation.samples import spelled_alike


def pool_by_patient(
    table: pd.DataFrame, patients: ArrayLike, decide: Callable[[np.ndarray], Any] | None = None
) -> pd.DataFrame:
    """Return one row a patient, from the table of ``predict_table`` or ``ssdmm predict``.

    Probabilities are averaged, not multiplied, because a patient's rows are not independent
    evidence. So are the ends of their intervals, as if the rows erred together, and ``novelty`` is
    the largest. ``rows`` counts those that were not skipped. ``decide`` turns probabilities into
    labels, as a classifier's ``decide`` does; by default the likeliest class wins.
    """
    names = [name for name in table.columns if str(name).startswith("p_")]
    if not names:
        raise InputError("The table has no probabilities, in columns named p_<class>, to pool.")
    ends = [f"{end}_{name[2:]}" for end in ("lower", "upper") for name in names]
    ids = pd.Index(spelled_alike(patients, len(table), "patient"), name="patient")
    by_patient = table.set_axis(ids).groupby("patient", sort=False)
    pooled = by_patient[[*names, *(name for name in ends if name in table)]].mean()
    counts = by_patient[names[0]].count()
    labels = pd.Series(None, pooled.index, object)
    if len(probabilities := pooled.loc[counts > 0, names].to_numpy(float)):
        classes = np.array([name[2:] for name in names])
        labels[counts > 0] = decide(probabilities) if decide else classes[probabilities.argmax(1)]
    pooled = pd.concat([counts.rename("rows"), labels.rename("label"), pooled], axis=1)
    if "novelty" in table:
        pooled["novelty"] = by_patient["novelty"].max()
    return pooled.reset_index()
