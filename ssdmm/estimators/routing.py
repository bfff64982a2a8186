"""Handing what is known about each training row to the estimators that can use it."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter


def fit_arguments(model: Any, **known: Any) -> dict[str, Any]:
    """Return those of ``known`` that the model's ``fit`` takes, or that of a pipeline's step."""
    if isinstance(model, Pipeline):
        return {
            f"{name}__{key}": value
            for name, step in model.steps
            for key, value in fit_arguments(step, **known).items()
        }
    splitter = get_routing_for_object(getattr(model, "cv", None))
    taken = (
        key for key in known if has_fit_parameter(model, key) or splitter.consumes("split", [key])
    )
    return {key: known[key] for key in taken if known[key] is not None}


def unseen_by(features: Any, rows: np.ndarray) -> np.ndarray | None:
    """Mark the rows that a trained network was not trained on; None if it held none out."""
    held_out = getattr(features, "held_out_", ())
    return np.isin(rows, held_out) if len(held_out) else None
