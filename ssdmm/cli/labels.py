"""Rows whose class is not known, among rows whose class is."""

from dataclasses import replace
from typing import Any

import numpy as np

import ssdmm
from ssdmm.cli.options import refuse
from ssdmm.data.observations import Observations
from ssdmm.errors import InputError, listing
from ssdmm.estimators.predictions import final_model


def partly_labelled(data: Observations, placeholder: str | None) -> Observations:
    """Check the labels and patients as ``check_labels`` does, but let a label be blank."""
    if data.y is None:
        refuse(f"{data.source} has no labels", unlabelled=placeholder)
        return data.check_labels()
    if placeholder and placeholder not in data.y:
        raise InputError(
            f"{data.source} has no label '{placeholder}'. Give --unlabelled one of "
            f"{listing(np.unique(data.y[data.y != '']), 20)}, or leave it out."
        )
    data = _blanked(data, placeholder)
    replace(data, y=None).check_labels()
    data.subset(data.y != "").check_labels()
    return data


def allow_unlabelled(model: Any, data: Observations, placeholder: str | None) -> None:
    """Tell a classifier of the placeholder, and refuse blank labels where it cannot use them."""
    if isinstance(model, ssdmm.MixtureClassifier):
        model.set_params(unlabelled=placeholder)
        return
    try:
        data.check_labels()
    except InputError as error:
        why = " With --no-reduce, such rows are learned from." * (data.kind == "table")
        raise InputError(f"{error}{why}") from None


def without_placeholder(data: Observations, model: Any) -> Observations:
    """Blank the labels that meant "not known" when the model was fitted."""
    return _blanked(data, getattr(final_model(model), "unlabelled", None))


def _blanked(data: Observations, placeholder: Any) -> Observations:
    if data.y is None or placeholder is None:
        return data
    return replace(data, y=np.where(data.y == str(placeholder), "", data.y))
