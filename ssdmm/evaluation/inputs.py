"""What each model is given: a table, texture measured once for all folds, or the images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import methodcaller
from typing import Any, Self

import joblib
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.validation import has_fit_parameter

import ssdmm
from ssdmm.data.observations import Observations
from ssdmm.errors import InputError, listing
from ssdmm.estimators.routing import fit_arguments, unseen_by
from ssdmm.evaluation.fitting import Variant, fitted
from ssdmm.evaluation.harness import cross_validate
from ssdmm.evaluation.results import Results
from ssdmm.evaluation.splits import Split
from ssdmm.features.sources import Unusable
from ssdmm.tasks import delayed


class FoldFeatures(BaseEstimator):
    """Features that learn, fitted once in a fold. Each model on them is a ``Variant``."""

    def __init__(self, extractor: Any, random_state: int | None = None) -> None:
        self.extractor = extractor
        self.random_state = random_state

    def fit(
        self,
        images: Any,
        y: Any,
        groups: Any = None,
        sites: Any = None,
        covariates: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Fit the extractor, and keep what it makes of the training images."""
        known = {"groups": groups, "sites": sites, "covariates": covariates}
        known["sample_weight"] = sample_weight
        features = self.extractor_ = clone(self.extractor)
        self.table_ = features.fit_transform(images, y, **fit_arguments(features, **known))
        self.y_ = y
        self.known_ = known | {"unseen": unseen_by(features, np.arange(len(y)))}
        return self

    def under(self, estimator: Any) -> Pipeline:
        """Return the features followed by a copy of the estimator that is fitted to them."""
        model = fitted(estimator, self.table_, self.y_, self.random_state, **self.known_)
        return make_pipeline(self.extractor_, model)


@dataclass
class Inputs:
    """The usable rows. ``table`` is None where ``extractor`` learns, and so runs in each fold."""

    data: Observations
    table: pd.DataFrame | None
    extractor: Any = None
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def cross_validate(
        self, models: dict[str, Any], splits: Sequence[Split], **options: Any
    ) -> Results:
        """Run each model on the input that it takes, over the same splits."""
        raw, measured, learner = {}, {}, FoldFeatures(self.extractor)
        for name, model in models.items():
            if _takes_images(model, models):
                raw[name] = model
            elif self.table is None:
                raw[name] = Variant(learner, methodcaller("under", model))
            else:
                measured[name] = model
        runs = [
            cross_validate(some, X, self.data.y, splits, **options)
            for some, X in ((measured, self.table), (raw, self.data.X))
            if some
        ]
        fits = [fit for name in models for run in runs for fit in run.fits if fit.model == name]
        return replace(runs[0], fits=fits)

    def outside_lungs(self) -> "Inputs | None":
        """Return the texture outside the lungs, or None where the lungs are not being sought."""
        texture = _texture(self.extractor) or ssdmm.features.TextureFeatures()
        if texture.lungs == "none":
            return None
        found = clone(texture).set_params(lungs="outside").extract(self.data.X, self.data.masks)
        return Inputs(self.data, found.table.reindex(range(len(self.data))))


def prepare(data: Observations, models: dict[str, Any], extractor: Any, progress: bool) -> Inputs:
    """Measure the images if a model needs that, and leave out those that cannot be used."""
    on_images = [name for name, model in models.items() if _takes_images(model, models)]
    if data.kind == "table":
        if on_images:
            raise InputError(f"{listing(on_images)} needs images, and {data.source} is a table.")
        return Inputs(data, data.X)
    extractor = extractor or ssdmm.features.TextureFeatures(progress=progress)
    texture, table, notes = _texture(extractor), None, []
    if texture and len(on_images) < len(models):
        found = texture.extract(data.X, data.masks if texture is extractor else None)
        skipped, table = found.skipped, found.table if texture is extractor else None
        if found.flagged:
            doubtful = listing(data.names[row] for row in found.flagged)
            notes.append(
                f"{len(found.flagged)} images have doubtful lungs and were kept: {doubtful}."
            )
        if data.masks is not None and texture is not extractor:
            notes.append("The masks were not used: features that learn find the lungs themselves.")
    else:
        faults = joblib.Parallel()(delayed(_fault)(image) for image in data.X)
        skipped = {row: fault for row, fault in enumerate(faults) if fault}
    left_out = {str(data.names[row]): reason for row, reason in skipped.items()}
    reasons = listing(f"{name} ({reason})" for name, reason in left_out.items())
    if skipped:
        notes.append(f"{len(skipped)} unusable images were left out for every model: {reasons}.")
    usable = data.subset([row for row in range(len(data)) if row not in skipped])
    if lost := np.setdiff1d(np.asarray(data.y), np.asarray(usable.y)).tolist():
        raise InputError(f"No image of class {listing(lost)} can be used: {reasons}.")
    return Inputs(usable, table, extractor, left_out, notes)


def _texture(extractor: Any) -> Any:
    """Return the extractor if it is plain texture, which learns nothing, or the texture inside."""
    plain = isinstance(extractor, ssdmm.features.TextureFeatures)
    return extractor if plain else getattr(extractor, "texture", None)


def _takes_images(model: Any, models: dict[str, Any]) -> bool:
    if isinstance(model, Variant):
        return _takes_images(model.of if hasattr(model.of, "fit") else models[model.of], models)
    if isinstance(model, Pipeline):
        return _takes_images(model[0], models)
    return has_fit_parameter(model, "images")


def _fault(image: Any) -> str:
    try:
        ssdmm.features.read_image(image)
    except Unusable as error:
        return error.reason
    return ""
