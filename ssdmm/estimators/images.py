"""From images to classes: features, then a classifier of mixtures."""

import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from ssdmm.errors import InputError, listing
from ssdmm.estimators.predictions import prediction_table
from ssdmm.estimators.reduction import Reduction
from ssdmm.estimators.routing import fit_arguments, unseen_by
from ssdmm.features.extraction import Extraction, TextureFeatures, describe
from ssdmm.features.masks import dice
from ssdmm.features.own_masks import Label
from ssdmm.features.readers import read_film
from ssdmm.features.sources import Source, as_sources
from ssdmm.storage import Saveable

_SAME_MASKS = 0.93  # mean Dice


class SkippedImagesWarning(UserWarning):
    """Some training images could not be used, and the fit went on without them."""


class ImageClassifier(Saveable, ClassifierMixin, BaseEstimator):
    """Classify images, given as paths or arrays, by their features.

    Parameters
    ----------
    features : transformer with ``extract``, default ``TextureFeatures(n_jobs=-1)``
    classifier : estimator, default ``MixtureClassifier(embed="whiten")``
        By default it has one component for every 250 images of the smallest class, from 1 to 3.
    reduction : transformer, default ``Reduction()``
        Applied between the two. By default, a set of 64 features or fewer passes unchanged.
    mask_label : int or list of int, optional
        The labels that are the lungs, in masks of your own that outline other things too.

    Attributes
    ----------
    features_, reduction_, classifier_ : the fitted copies
    classes_ : array
    settings_ : dict
        What decided the training features. Predicting with any others is refused.
    skipped_, flagged_ : dict
        The reason for each training image, by position, that was left out or had an implausible
        mask. They are not saved.
    skipped_by_class_ : dict
    own_masks_ : bool
        Whether the training masks were unlike the segmentation's, so that predicting needs masks.
    """

    def __init__(
        self,
        features: Any = None,
        classifier: Any = None,
        reduction: Any = None,
        mask_label: Label = None,
    ) -> None:
        self.features = features
        self.classifier = classifier
        self.reduction = reduction
        self.mask_label = mask_label

    def fit(
        self, images: Iterable[Source], y: Any, groups: Any = None, masks: Iterable | None = None
    ) -> Self:
        """Fit to the usable images. ``groups`` names each image's patient, for calibration."""
        images, y = as_sources(images), np.asarray(y)
        groups = None if groups is None else np.asarray(groups)
        masks = None if masks is None else as_sources(masks)
        for name, given in (("labels", y), ("groups", groups)):
            if given is not None and len(given) != len(images):
                raise InputError(f"There are {len(images)} images but {len(given)} {name}.")
        features = TextureFeatures(n_jobs=-1) if self.features is None else clone(self.features)
        if self.mask_label is not None and (texture := texture_in(features)) is not None:
            texture.set_params(mask_label=self.mask_label)
        features.fit(images, y, **fit_arguments(features, groups=groups, masks=masks))
        found = features.extract(images, masks)
        self.skipped_, self.flagged_ = found.skipped, found.flagged
        self.skipped_by_class_ = report_skipped(found.skipped, images, y)
        found.warn(images)
        rows = found.table.index.to_numpy()
        y, groups = y[rows], None if groups is None else groups[rows]
        known = {"groups": groups, "unseen": unseen_by(features, rows)}
        reduction = Reduction() if self.reduction is None else clone(self.reduction)
        table = reduction.fit_transform(found.table, y, **fit_arguments(reduction, **known))
        classifier = self._new_classifier(y)
        self.classifier_ = classifier.fit(table, y, **fit_arguments(classifier, **known))
        self.reduction_ = reduction
        self.features_, self.settings_ = features, _settings(features)
        self.own_masks_ = masks is not None and _needs_masks(features, images, masks, rows)
        self.classes_ = self.classifier_.classes_
        return self

    def predict(self, images: Iterable[Source], masks: Iterable | None = None) -> np.ndarray:
        """Return each image's class; an unusable image raises ``InputError``."""
        table = self._table(images, masks)
        return self.classifier_.predict(table)

    def predict_proba(self, images: Iterable[Source], masks: Iterable | None = None) -> np.ndarray:
        """Return each image's class probabilities, in the order of ``classes_``."""
        table = self._table(images, masks)
        return self.classifier_.predict_proba(table)

    def predict_interval(
        self, images: Iterable[Source], prob: float = 0.9, masks: Iterable | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of a credible interval for each probability."""
        table = self._table(images, masks)
        return self.classifier_.predict_interval(table, prob)

    def novelty(self, images: Iterable[Source], masks: Iterable | None = None) -> np.ndarray:
        """Return a score from 0 to 1; above 0.99 an image is unlike the training images."""
        table = self._table(images, masks)
        return self.classifier_.novelty(table)

    def predict_table(
        self, images: Iterable[Source], masks: Iterable | None = None, prob: float = 0.9
    ) -> pd.DataFrame:
        """Return one row for every image, usable or not.

        The columns are ``label``, ``p_<class>``, ``lower_<class>``, ``upper_<class>``, ``novelty``,
        and the reasons ``skipped`` and ``flagged``. A skipped image has no label or numbers.
        """
        found = self._extract(as_sources(images), masks)
        if len(found.table):
            table = prediction_table(self.classifier_, self.reduction_.transform(found.table), prob)
        else:
            columns = ["label", *(f"p_{name}" for name in self.classes_)]
            table = pd.DataFrame(columns=columns, dtype=float)
        return with_every_row(table, found.skipped, found.flagged)

    @property
    def converged_(self) -> bool:
        """Whether every class's mixture converged."""
        return self.classifier_.converged_

    @property
    def diagnostics_(self) -> dict:
        """Each class's convergence diagnostics."""
        return self.classifier_.diagnostics_

    def _new_classifier(self, y: np.ndarray) -> Any:
        if self.classifier is not None:
            return clone(self.classifier)
        from ssdmm.estimators.classifier import MixtureClassifier

        return MixtureClassifier(embed="whiten", n_components=default_components(y))

    def _table(self, images: Iterable[Source], masks: Iterable | None) -> pd.DataFrame:
        images = as_sources(images)
        table = self._extract(images, masks).complete(images)
        return self.reduction_.transform(table)

    def _extract(self, images: list, masks: Iterable | None) -> Extraction:
        check_is_fitted(self, "classifier_")
        if (now := _settings(self.features_)) != self.settings_:
            raise InputError(
                f"This model was fitted to features with the settings {self.settings_}, but they "
                f"would now be {now}. Fit it again, or use the release that fitted it."
            )
        masks = None if masks is None else as_sources(masks)
        if self.own_masks_ and (masks is None or any(mask is None for mask in masks)):
            raise InputError(
                "This model was fitted inside your own masks, so give masks for these images too, "
                "or fit it again without masks."
            )
        return self.features_.extract(images, masks)


def default_components(y: np.ndarray) -> int:
    """Return how many components these labels can support; spare ones only stall the sampler."""
    return int(np.clip(min(Counter(y.tolist()).values(), default=0) // 250, 1, 3))


def report_skipped(skipped: dict[int, str], images: list, y: np.ndarray) -> dict[Any, int]:
    """Count skipped training images by class and warn of them; refuse to lose a whole class."""
    counts = Counter(y[list(skipped)].tolist())
    lost = [name for name, total in Counter(y.tolist()).items() if counts[name] == total]
    if lost:
        raise InputError(f"No image of {listing(lost)} can be used: {describe(skipped, images)}.")
    if skipped:
        by_class = ", ".join(f"{count} of {name}" for name, count in counts.items())
        message = f"Skipped {by_class}: {describe(skipped, images)}."
        warnings.warn(message, SkippedImagesWarning, stacklevel=3)
    return dict(counts)


def with_every_row(
    predictions: pd.DataFrame, skipped: dict[int, str], flagged: dict[int, str]
) -> pd.DataFrame:
    """Give skipped images their empty rows among predictions indexed by position."""
    rows = range(len(predictions) + len(skipped))
    table = predictions.astype({"label": object}).reindex(rows)
    table["skipped"] = [skipped.get(at, "") for at in rows]
    table["flagged"] = [flagged.get(at, "") for at in rows]
    return table


def texture_in(features: Any) -> TextureFeatures | None:
    """Return the part of a feature extractor that measures inside masks, if it has one."""
    texture = getattr(features, "texture", features)
    return texture if isinstance(texture, TextureFeatures) else None


def _needs_masks(features: Any, images: list, masks: list, rows: np.ndarray) -> bool:
    """Whether every image had a mask, of a kind that the segmentation cannot stand in for."""
    if (texture := texture_in(features)) is None or any(masks[row] is None for row in rows):
        return False
    overlaps = []
    for row in rows[:: max(1, len(rows) // 20)]:
        film = read_film(images[row])
        overlaps.append(dice(texture.region(film).mask, texture.region(film, masks[row]).mask))
    return bool(np.mean(overlaps) < _SAME_MASKS)


def _settings(features: Any) -> dict[str, Any]:
    return features.settings() if hasattr(features, "settings") else {}
