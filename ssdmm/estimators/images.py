"""From images to classes: features, then a classifier of mixtures."""

import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from ssdmm.errors import InputError, listing
from ssdmm.estimators.storage import Saveable
from ssdmm.features.extraction import Extraction, TextureFeatures, describe
from ssdmm.features.readers import Source, as_sources


class SkippedImagesWarning(UserWarning):
    """Some training images could not be used, and the fit went on without them."""


class ImageClassifier(Saveable, ClassifierMixin, BaseEstimator):
    """Classify images, given as paths or arrays, by their features.

    Parameters
    ----------
    features : transformer with ``extract``, default ``TextureFeatures()``
    classifier : estimator, default ``MixtureClassifier(embed="whiten")``

    Attributes
    ----------
    features_, classifier_ : the fitted copies
    classes_ : array
    settings_ : dict
        What decided the training features. Predicting with any others is refused.
    skipped_, flagged_ : dict
        The reason for each training image, by position, that was left out or had an implausible
        mask. They are not saved.
    skipped_by_class_ : dict
    """

    _stored = ("features_", "classifier_", "classes_", "settings_", "own_masks_")

    def __init__(self, features: Any = None, classifier: Any = None) -> None:
        self.features = features
        self.classifier = classifier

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
        features = TextureFeatures() if self.features is None else clone(self.features)
        found = _fit(features, images, y, groups).extract(images, masks)
        self.skipped_, self.flagged_ = found.skipped, found.flagged
        self.skipped_by_class_ = report_skipped(found.skipped, images, y)
        found.warn(images)
        rows = found.table.index.to_numpy()
        self.classifier_ = _fit(
            self._new_classifier(), found.table, y[rows], None if groups is None else groups[rows]
        )
        self.features_, self.settings_ = features, _settings(features)
        self.own_masks_ = masks is not None and all(mask is not None for mask in masks)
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
        model, table = self.classifier_, found.table
        columns: dict[str, Any] = {"label": []} | {f"p_{name}": [] for name in self.classes_}
        if len(table):
            columns["label"] = model.predict(table)
            by_class = {"p": model.predict_proba(table)}
            if hasattr(model, "predict_interval"):
                by_class["lower"], by_class["upper"] = model.predict_interval(table, prob)
            for kind, values in by_class.items():
                columns |= {f"{kind}_{c}": v for c, v in zip(self.classes_, values.T, strict=True)}
            if hasattr(model, "novelty"):
                columns["novelty"] = model.novelty(table)
        return with_every_row(
            pd.DataFrame(columns, index=table.index), found.skipped, found.flagged
        )

    @property
    def converged_(self) -> bool:
        """Whether every class's mixture converged."""
        return self.classifier_.converged_

    @property
    def diagnostics_(self) -> dict:
        """Each class's convergence diagnostics."""
        return self.classifier_.diagnostics_

    def _new_classifier(self) -> Any:
        if self.classifier is not None:
            return clone(self.classifier)
        from ssdmm.estimators.classifier import MixtureClassifier

        return MixtureClassifier(embed="whiten")

    def _table(self, images: Iterable[Source], masks: Iterable | None) -> pd.DataFrame:
        images = as_sources(images)
        return self._extract(images, masks).complete(images)

    def _extract(self, images: list, masks: Iterable | None) -> Extraction:
        check_is_fitted(self, "classifier_")
        if (now := _settings(self.features_)) != self.settings_:
            raise InputError(
                f"This model was fitted to features with the settings {self.settings_}, but they "
                f"would now be {now}. Fit it again, or use the release that fitted it."
            )
        if self.own_masks_ and masks is None:
            raise InputError(
                "This model was fitted inside your own masks, so give masks for these images too, "
                "or fit it again without masks."
            )
        return self.features_.extract(images, masks)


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


def _fit(estimator: Any, X: Any, y: np.ndarray, groups: np.ndarray | None) -> Any:
    grouped = {"groups": groups} if has_fit_parameter(estimator, "groups") else {}
    return estimator.fit(X, y, **grouped)


def _settings(features: Any) -> dict[str, Any]:
    return features.settings() if hasattr(features, "settings") else {}
