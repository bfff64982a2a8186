"""The notes of a study: what was done to the data that its tables do not show."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from ssdmm.data.observations import Observations
from ssdmm.errors import listing
from ssdmm.estimators.routing import takes
from ssdmm.evaluation.fitting import Variant
from ssdmm.evaluation.protocol import FOLDS, Protocol
from ssdmm.evaluation.references import BELOW_LIMIT, FilledParts
from ssdmm.evaluation.splits import Split

_SAME_IDS = "If ids are unique only within a site, put the site's name before each."


def on_splits(
    asked: Protocol, protocol: Protocol, data: Observations, splits: list[Split]
) -> Iterator[str]:
    """Yield what is unusual about the splits of one repeat."""
    if asked.folds is None and protocol.folds and protocol.folds < FOLDS:
        yield (
            f"The smallest class has too few patients or rows for {FOLDS} folds, so there are "
            f"{protocol.folds}."
        )
    if protocol.leave_site_out:
        yield from on_held_out_sites(splits, len(data))
    if data.split is None:
        return
    if protocol.is_random or protocol.leave_site_out:
        yield "The split column was set aside: the folds cover all rows."
        return
    if dropped := (data.split == "train").sum() - len(splits[0].train):
        advice = "" if data.sites is None or data.groups is None else f" {_SAME_IDS}"
        yield (
            f"{dropped} training rows share a patient or a copy with the test rows: left out."
            f"{advice}"
        )
    if unused := (~np.isin(data.split, ["train", "test"])).sum():
        yield f"{unused} rows are marked neither train nor test, and were not used."


def on_held_out_sites(splits: list[Split], rows: int) -> Iterator[str]:
    """Yield how many rows could not train because their patient is at the held-out site too."""
    if dropped := max(rows - len(split.train) - len(split.test) for split in splits):
        yield (
            f"Up to {dropped} rows share a patient or a copy with a held-out site, and were left "
            f"out of its training. {_SAME_IDS}"
        )


def on_models(
    models: dict[str, Any], data: Observations, zeros: bool, covariates: list[str]
) -> Iterator[str]:
    """Yield which models had zeros replaced, and which took the covariates and the weights."""
    if zeros:
        filled = [
            name
            for name, model in models.items()
            if isinstance(model, Pipeline) and isinstance(model[0], FilledParts)
        ]
        yield (
            "Zeros and blanks were replaced, from each fold's training rows, in every fit without "
            f"labels and for these models: {listing(filled, 20) or 'none'}."
        )
    if zeros and data.limits is not None:
        yield f"Where an entry below its limit was replaced, it became {BELOW_LIMIT} of the limit."
    if covariates:
        yield f"The covariates {listing(covariates, 20)} {_went(models, 'covariates')}."
    if data.weights is not None:
        yield f"The weights {_went(models, 'sample_weight')}. The scores count every row once."


def takers(models: dict[str, Any], key: str) -> list[str]:
    """Return the models whose training takes this argument."""
    trained = dict(models)
    for name, model in models.items():
        if isinstance(model, Variant):
            trained[name] = model.of if hasattr(model.of, "fit") else models[model.of]
    return [name for name, model in trained.items() if takes(model, key)]


def _went(models: dict[str, Any], key: str) -> str:
    given = takers(models, key)
    others = [name for name in models if name not in given]
    return f"went to {listing(given, 20)}" + (
        f", and not to {listing(others, 20)}" if others else ""
    )
