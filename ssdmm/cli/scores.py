"""What ``ssdmm predict`` says of rows whose classes are known."""

from typing import Any

import numpy as np
import pandas as pd

from ssdmm.classes import positive_class
from ssdmm.cli.messages import say, show
from ssdmm.data.observations import Observations
from ssdmm.errors import listing
from ssdmm.evaluation.audits import with_interval
from ssdmm.evaluation.records import FoldFit
from ssdmm.evaluation.results import Results
from ssdmm.evaluation.splits import Split
from ssdmm.identifiers import id_codes


def show_scores(
    table: pd.DataFrame, data: Observations, known: np.ndarray, positive: Any = None
) -> None:
    """Print the scores of each split and each site, with intervals that keep patients whole."""
    classes, truth = known.astype(str), np.asarray(data.y)
    if strangers := sorted(set(truth.tolist()) - {"", *classes}):
        say(f"Not scored: the model does not know the classes {listing(strangers)}.")
        return
    if not (scored := table["label"].notna().to_numpy() & (truth != "")).any():
        return
    parts = {"known labels": scored}
    if data.split is not None:
        parts = {
            f"{name} rows" if name else "known labels": scored & (data.split == name)
            for name in np.unique(data.split)
        }
    if data.sites is not None and len(sites := np.unique(data.sites[data.sites != ""])) > 1:
        parts |= {
            f"{what} at {site}": rows & (data.sites == site)
            for what, rows in parts.items()
            for site in sites
        }
    groups, detected = np.arange(len(data)), positive_class(classes, positive)
    if data.groups is not None:
        groups = np.where(data.groups == "", -1 - groups, id_codes(data.groups))
    for what, rows in parts.items():
        if rows.any():
            found = _summary(table[rows], truth[rows], groups[rows], classes, detected)
            show(f"On {rows.sum()} {what}: {_in_words(found, detected)}.")
    if not data.patients_known:
        say("The patients are not known: if rows share one, these intervals are too narrow.")


def _summary(
    table: pd.DataFrame, truth: np.ndarray, groups: np.ndarray, known: np.ndarray, positive: Any
) -> pd.Series:
    classes = pd.Index(np.sort(known))
    fit = FoldFit("model", 0, 0, 0, probabilities=True)
    fit.predicted = classes.get_indexer(table["label"].astype(str))
    fit.scores = table[[f"p_{name}" for name in classes]].to_numpy(float)
    # Results learns the classes from the labels, so each also gets a row that is not tested.
    y, groups = np.r_[truth, classes.to_numpy(str)], np.r_[groups, np.zeros(len(classes), int)]
    split = Split(0, 0, np.arange(0), np.arange(len(truth)))
    return Results([fit], [split], y, groups, positive, 0).summary().iloc[0]


def _in_words(found: pd.Series, positive: Any) -> str:
    titles = {"accuracy": "accuracy", "auc": "AUC"}
    if positive is not None:
        titles |= {"sensitivity": f"sensitivity to {positive}", "specificity": "specificity"}
    shown = [name for name in titles if pd.notna(found[name])]
    text = ", ".join(f"{titles[name]} {with_interval(found, name)}" for name in shown)
    return text + ("; too few for an interval" if pd.isna(found["accuracy_lower"]) else "")
