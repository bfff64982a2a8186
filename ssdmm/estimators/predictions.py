"""Everything that a fitted model says about some rows, as one table."""

from typing import Any

import pandas as pd
from sklearn.pipeline import Pipeline

from ssdmm.estimators.routing import apply


def final_model(model: Any) -> Any:
    """Return the estimator that decides, at the end of any pipeline or image classifier."""
    inner = model[-1] if isinstance(model, Pipeline) else getattr(model, "classifier_", None)
    return model if inner is None else final_model(inner)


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
