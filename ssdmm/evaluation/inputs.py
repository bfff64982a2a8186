"""What each model is given: a table, texture measured once for all folds, or the images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import methodcaller
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

import ssdmm
from ssdmm.data.datasets import Dataset
from ssdmm.errors import InputError, listing
from ssdmm.evaluation.fitting import FoldFeatures, Variant
from ssdmm.evaluation.harness import cross_validate
from ssdmm.evaluation.results import Results
from ssdmm.evaluation.splits import Split
from ssdmm.features.sources import Unusable
from ssdmm.tasks import delayed

_FEATURES = "(the fold's features)"


@dataclass
class Inputs:
    """The usable rows. ``table`` is None where ``extractor`` learns, and so runs in each fold."""

    data: Dataset
    table: pd.DataFrame | None
    extractor: Any = None
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def cross_validate(
        self, models: dict[str, Any], splits: Sequence[Split], **options: Any
    ) -> Results:
        """Run each model on the input that it takes, over the same splits."""
        raw, measured = {}, {}
        for name, model in models.items():
            if _takes_images(model, models):
                raw[name] = model
            elif self.table is None:
                raw[_FEATURES] = FoldFeatures(self.extractor)
                raw[name] = Variant(_FEATURES, methodcaller("under", model))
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


def prepare(data: Dataset, models: dict[str, Any], extractor: Any, progress: bool) -> Inputs:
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
        return _takes_images(models[model.of], models)
    if isinstance(model, Pipeline):
        return _takes_images(model[0], models)
    return has_fit_parameter(model, "images")


def _fault(image: Any) -> str:
    try:
        ssdmm.features.read_image(image)
    except Unusable as error:
        return error.reason
    return ""
