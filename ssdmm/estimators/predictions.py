"""Everything that a fitted model says about some rows, as one table."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from ssdmm.estimators.checks import interval_ends
from ssdmm.estimators.routing import apply

if TYPE_CHECKING:
    from ssdmm.features.extraction import Extraction


def final_model(model: Any) -> Any:
    """Return the estimator that decides, at the end of any pipeline or image classifier."""
    inner = model[-1] if isinstance(model, Pipeline) else getattr(model, "classifier_", None)
    return model if inner is None else final_model(inner)


def interval(draws: np.ndarray, estimate: np.ndarray, prob: float) -> np.ndarray:
    """Return the lower and upper quantiles over the first axis, widened to hold the estimate."""
    lower, upper = np.quantile(draws, interval_ends(prob), axis=0)
    return np.stack([np.minimum(lower, estimate), np.maximum(upper, estimate)])


def prediction_table(model: Any, X: Any, prob: float = 0.9, **known: Any) -> pd.DataFrame:
    """Return ``label`` and ``p_<class>``, then whichever the model has of ``lower_<class>``,
    ``upper_<class>`` and ``novelty``. A mixture's classes are its components. A maximum-
    likelihood fit has no posterior, and so no intervals. ``known`` is passed on where taken."""
    if isinstance(model, Pipeline):
        rows = model[:-1].transform(X) if len(model) > 1 else X
        return prediction_table(model[-1], rows, prob, **known)
    by_class = {"p": apply(model, "predict_proba", X, **known)}
    if hasattr(model, "predict_interval") and getattr(model, "method", None) != "ml":
        by_class["lower"], by_class["upper"] = apply(
            model, "predict_interval", X, prob=prob, **known
        )
    classes = getattr(model, "classes_", range(by_class["p"].shape[1]))
    decide = getattr(model, "decide", None)
    columns = {"label": decide(by_class["p"]) if decide else apply(model, "predict", X, **known)}
    for kind, values in by_class.items():
        columns |= {f"{kind}_{name}": v for name, v in zip(classes, values.T, strict=True)}
    if hasattr(model, "novelty"):
        columns["novelty"] = apply(model, "novelty", X, **known)
    return pd.DataFrame(columns, index=getattr(X, "index", None))


def with_every_row(predictions: pd.DataFrame, found: "Extraction") -> pd.DataFrame:
    """Give skipped images their empty rows among predictions indexed by position."""
    rows = range(len(predictions) + len(found.skipped))
    table = predictions.astype({"label": object}).reindex(rows)
    table["skipped"] = [found.skipped.get(at, "") for at in rows]
    table["flagged"] = [found.flagged.get(at, "") for at in rows]
    return table
