"""From images to classes: features, then a Bayesian classifier."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from ssdmm.errors import InputError, listing
from ssdmm.estimators.pooled_normal import PooledNormalClassifier, fresh_rows, site_codes
from ssdmm.estimators.predictions import prediction_table
from ssdmm.estimators.reduction import Reduction
from ssdmm.estimators.reference import Reference
from ssdmm.estimators.routing import apply, fit_arguments, takes, unseen_by
from ssdmm.estimators.row_covariates import as_frame
from ssdmm.estimators.site_effect import Separation
from ssdmm.estimators.sites import Home, SiteAware, log_odds
from ssdmm.features.extraction import Extraction, TextureFeatures, describe
from ssdmm.features.masks import dice
from ssdmm.features.own_masks import Label
from ssdmm.features.readers import read_film
from ssdmm.features.sources import Source, as_sources
from ssdmm.features.views import HEADER, kind_of
from ssdmm.identifiers import unit_codes
from ssdmm.storage import Saveable

_ZONE = re.compile(r"_(upper|middle|lower)\d?_(outer|inner)_")
_SAME_MASKS = 0.93  # mean Dice
# Simulated changes of acquisition count at twice their size. That halves the effect of sharpening
# and gamma at no cost in AUC; at 3 times their size, AUC at home fell by up to 0.01.
_NUISANCE = 2.0


class SkippedImagesWarning(UserWarning):
    """Some training images could not be used, and the fit went on without them."""


class ImageClassifier(SiteAware, Saveable, ClassifierMixin, BaseEstimator):
    """Classify images, given as paths or arrays, by their features.

    Parameters
    ----------
    features : transformer with ``extract``, default ``TextureFeatures("structure", n_jobs=-1)``
        From 1000 training images up, the default feature set is "all".
    classifier : estimator, default ``PooledNormalClassifier()``
        It sees every feature. Any other classifier comes after a ``Reduction``, and by default
        gets the features of ``TextureFeatures(n_jobs=-1)``.
    reduction : transformer
        Applied between the two. With one, the default classifier is
        ``MixtureClassifier(embed="whiten")``, with a component for every 250 images of the smallest
        class, from 1 to 3.
    mask_label : int or list of int, optional
        The labels that are the lungs, in masks of your own that outline other things too.

    Attributes
    ----------
    features_, reduction_, classifier_ : the fitted copies; there may be no reduction
    classes_ : array
    settings_ : dict
        What decided the training features. Predicting with any others is refused.
    skipped_, flagged_ : dict
        The reason for each training image, by position, that was left out or had an implausible
        mask. They are not saved.
    skipped_by_class_ : dict
    own_masks_ : bool
        Whether the training masks were unlike the segmentation's, so that predicting needs masks.
    prevalence_ : DataFrame
        Of a model from ``adapt``: each class's share at its site, with a 90% interval.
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
        self,
        images: Iterable[Source],
        y: Any,
        groups: Any = None,
        masks: Iterable | None = None,
        sites: Any = None,
        covariates: Any = None,
    ) -> Self:
        """Fit to the usable images.

        ``groups`` names each image's patient, and ``sites`` its hospital or scanner. ``covariates``
        is a table of what else is known, such as age and sex; predicting then needs it too.
        """
        images, y = as_sources(images), np.asarray(y)
        groups, sites = (None if given is None else np.asarray(given) for given in (groups, sites))
        masks = None if masks is None else as_sources(masks)
        for name, given in (("labels", y), ("groups", groups), ("sites", sites)):
            if given is not None and len(given) != len(images):
                raise InputError(f"There are {len(images)} images but {len(given)} {name}.")
        covariates = None if covariates is None else as_frame(covariates, len(images))
        features, reduction, classifier = self._new_parts(y)
        _check_takers(classifier, sites, covariates)
        features.fit(images, y, **fit_arguments(features, groups=groups, masks=masks))
        found = features.extract(images, masks)
        if (kind := kind_of(images, found.table.index.to_numpy())) != "other":
            views = found.other_views or {}
            found = found.without({at: v for at, v in views.items() if v.startswith(HEADER)})
        self.skipped_, self.flagged_ = found.skipped, found.flagged
        self.skipped_by_class_ = report_skipped(found.skipped, images, y)
        found.warn(images)

        rows = found.table.index.to_numpy()
        y, groups, sites = (None if given is None else given[rows] for given in (y, groups, sites))
        known = {"groups": groups, "unseen": unseen_by(features, rows)}
        table = found.table
        if reduction is not None:
            table = reduction.fit_transform(table, y, **fit_arguments(reduction, **known))
        known |= {
            "sites": sites,
            "covariates": None if covariates is None else covariates.iloc[rows],
        }
        if table is found.table and hasattr(features, "nuisance") and takes(classifier, "nuisance"):
            known["nuisance"] = _NUISANCE * features.nuisance(images, masks, found.table)
        self.classifier_ = classifier.fit(table, y, **fit_arguments(classifier, **known))
        self.reduction_ = reduction
        self.features_, self.settings_ = features, _settings(features)
        self.own_masks_ = masks is not None and _needs_masks(features, images, masks, rows)
        self.classes_ = self.classifier_.classes_
        self.home_, self.adaptation_ = self._home(found.table, table, y, known, kind), None
        return self

    def predict(
        self, images: Iterable[Source], masks: Iterable | None = None, covariates: Any = None
    ) -> np.ndarray:
        """Return each image's class; an unusable image raises ``InputError``."""
        batch = self._whole_batch(images, masks, covariates)
        if self.adaptation_ is not None:
            return self.decide(self._row_chances(batch))
        return self._call("predict", *batch.rows())

    def predict_proba(
        self, images: Iterable[Source], masks: Iterable | None = None, covariates: Any = None
    ) -> np.ndarray:
        """Return each image's class probabilities, in the order of ``classes_``.

        No row depends on the others. If the images are unlike the training images, there is a
        ``ShiftWarning``, and ``predict_table`` is the method to use.
        """
        return self._row_chances(self._whole_batch(images, masks, covariates))

    def predict_interval(
        self,
        images: Iterable[Source],
        prob: float = 0.9,
        masks: Iterable | None = None,
        covariates: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of a credible interval for each probability."""
        batch = self._whole_batch(images, masks, covariates)
        if self.adaptation_ is None:
            return self._call("predict_interval", *batch.rows(), prob=prob)
        _, lower, upper = self._at_site(batch, self.adaptation_.effect, prob)
        return lower, upper

    def novelty(self, images: Iterable[Source], masks: Iterable | None = None) -> np.ndarray:
        """Return a score from 0 to 1; above 0.99 an image is unlike the training images."""
        images = as_sources(images)
        table = self._measure(images, masks).complete(images)
        if self.adaptation_ is not None:
            return self.adaptation_.reference.novelty(table.to_numpy())
        return self.classifier_.novelty(self._reduced(table))

    def predict_table(
        self,
        images: Iterable[Source],
        masks: Iterable | None = None,
        prob: float = 0.9,
        covariates: Any = None,
    ) -> pd.DataFrame:
        """Return one row for every image, usable or not, and judge the batch as a whole.

        The columns are ``label``, ``p_<class>``, ``lower_<class>``, ``upper_<class>``, ``novelty``,
        ``shifted``, and the reasons ``skipped`` and ``flagged``. A skipped image has no label or
        numbers. A batch that is unlike the training images is ``shifted``: there is a
        ``ShiftWarning``, and its probabilities and intervals allow for an unknown site.
        """
        return self._judged_table(self._batch(images, masks, covariates), prob)

    def explain(
        self, image: Source, label: Any = None, mask: Source | None = None, covariates: Any = None
    ) -> pd.DataFrame:
        """Return the evidence for ``label`` (by default the prediction) by zone and texture.

        The entries are exact: they add up to how far the image's log odds at the training site
        exceed those of an average training image of the other classes.
        """
        batch = self._whole_batch([image], None if mask is None else [mask], covariates)
        if self.reduction_ is not None or not isinstance(self.classifier_, PooledNormalClassifier):
            raise InputError(
                "Only the default classifier's odds are a sum over features. Use occlusion_map."
            )
        label = self.decide(self._row_chances(batch))[0] if label is None else label
        parts = self.classifier_.evidence(batch.found.table, label, batch.covariates).iloc[0]
        places = [_ZONE.search(str(name)) for name in parts.index]
        zones = [" ".join(place.groups()) if place else "whole" for place in places]
        kinds = [
            re.split(r"\d|_" if at else r"_?\d+$", str(name))[0]
            for name, at in zip(parts.index, places, strict=True)
        ]
        table = pd.DataFrame({"zone": zones, "texture": kinds, "part": parts.to_numpy()})
        return table.pivot_table("part", "zone", "texture", "sum", fill_value=0.0, sort=False)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the classes that ``predict`` gives to images with these probabilities."""
        decide = getattr(self.classifier_, "decide", None)
        return decide(probabilities) if decide else self.classes_[probabilities.argmax(axis=1)]

    @property
    def converged_(self) -> bool:
        """Whether every class's mixture converged; the default classifier runs no chains."""
        return self.classifier_.converged_

    @property
    def diagnostics_(self) -> dict:
        """The convergence diagnostics of each class that has a chain."""
        return getattr(self.classifier_, "diagnostics_", {})

    def _new_parts(self, y: np.ndarray) -> tuple[Any, Any, Any]:
        if self.classifier is not None:
            classifier = clone(self.classifier)
        elif self.reduction is None:
            classifier = PooledNormalClassifier()
        else:
            from ssdmm.estimators.classifier import MixtureClassifier

            classifier = MixtureClassifier(embed="whiten", n_components=default_components(y))
        whole = self.reduction is None and isinstance(classifier, PooledNormalClassifier)
        features = TextureFeatures(default_features(len(y)) if whole else "default", n_jobs=-1)
        reduction = None if whole else Reduction()
        features = features if self.features is None else clone(self.features)
        if self.mask_label is not None and (texture := texture_in(features)) is not None:
            texture.set_params(mask_label=self.mask_label)
        return features, reduction if self.reduction is None else clone(self.reduction), classifier

    def _home(
        self, features: pd.DataFrame, reduced: Any, y: Any, known: dict[str, Any], kind: str
    ) -> Home:
        classifier, labels = self.classifier_, np.unique(y, return_inverse=True)[1]
        shares, fresh = np.bincount(labels) / len(labels), fresh_rows(known["unseen"], labels)
        odds = getattr(classifier, "held_out_odds_", None)
        if odds is None and hasattr(classifier, "predict_proba"):
            # A Reduction's scores of the training rows are held out, so these nearly are.
            chances = apply(classifier, "predict_proba", reduced, covariates=known["covariates"])
            odds = log_odds(chances, getattr(classifier, "class_prior_", shares) / shares)
        if isinstance(classifier, PooledNormalClassifier) and reduced is features:
            reference = classifier.reference_
        else:
            patients = unit_codes(known["groups"], len(y), "group")
            sites = site_codes(known["sites"], labels)
            reference = Reference.fit(features.to_numpy(), labels, patients, sites, fresh)
        separation = None if odds is None else Separation.of(odds[fresh], labels[fresh])
        return Home(reference, separation, shares, kind)

    def _measure(self, images: list, masks: Iterable | None) -> Extraction:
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

    def _reduced(self, features: pd.DataFrame) -> Any:
        return features if self.reduction_ is None else self.reduction_.transform(features)

    def _call(self, method: str, features: pd.DataFrame, covariates: Any, **options: Any) -> Any:
        table = self._reduced(features)
        return apply(self.classifier_, method, table, covariates=covariates, **options)

    def _chances(self, features: pd.DataFrame, covariates: Any) -> np.ndarray:
        return self._call("predict_proba", features, covariates)

    def _home_table(self, features: pd.DataFrame, covariates: Any, prob: float) -> pd.DataFrame:
        reduced = self._reduced(features)
        table = prediction_table(self.classifier_, reduced, prob, covariates=covariates)
        return table.set_axis(features.index)

    def _odds_draws(self, features: pd.DataFrame, covariates: Any) -> np.ndarray | None:
        drawn = isinstance(self.classifier_, PooledNormalClassifier)
        return self._call("odds_draws", features, covariates) if drawn else None

    def _prior(self) -> np.ndarray | None:
        return getattr(self.classifier_, "class_prior_", None)


def default_features(images: int) -> str:
    """Return the feature set that suits the default classifier, for this many training images.

    Co-occurrence features see the scanner as well as the lungs. With thousands of films they raise
    held-out AUC. With hundreds they add nothing at home, and cost up to 0.05 at another hospital.
    """
    return "all" if images >= 1000 else "structure"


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


def texture_in(features: Any) -> TextureFeatures | None:
    """Return the part of a feature extractor that measures inside masks, if it has one."""
    texture = getattr(features, "texture", features)
    return texture if isinstance(texture, TextureFeatures) else None


def _check_takers(classifier: Any, sites: Any, covariates: Any) -> None:
    name = type(classifier).__name__
    if covariates is not None and not takes(classifier, "covariates"):
        raise InputError(
            f"{name} takes no covariates. Leave them out, or use the default classifier."
        )
    if sites is not None and not takes(classifier, "sites"):
        warnings.warn(
            f"{name} has no site effects, so it may learn the sites in place of the classes. The "
            "default classifier has them.",
            stacklevel=3,
        )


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
