"""What the image classifiers do away from home: notice the shift, temper their answers, adapt."""

import copy
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import gen_batches

from ssdmm.classes import prior_shares, threshold_column
from ssdmm.errors import InputError, ShiftWarning, listing
from ssdmm.estimators.checks import interval_ends
from ssdmm.estimators.discriminant import contrasts
from ssdmm.estimators.pooled_normal import BLOCK
from ssdmm.estimators.predictions import interval, with_every_row
from ssdmm.estimators.reference import NOVEL, Reference, Shift
from ssdmm.estimators.row_covariates import as_frame
from ssdmm.estimators.site_effect import Separation, SiteEffect, infer_site, learn_weights
from ssdmm.features.extraction import Extraction, describe
from ssdmm.features.sources import Source, as_sources
from ssdmm.features.views import HEADER, other_views

_FEWEST = 10  # images to adapt to; fewer say next to nothing about a site's mean
_LEAST_LOG = -50.0  # A classifier's probability of exactly 0 would have infinite log odds.


@dataclass(frozen=True)
class Home:
    """The training images: their features, held-out scores, class shares and kind.

    ``kind`` is as ``kind_of`` gives it.
    """

    reference: Reference
    separation: Separation | None  # None for a classifier that gives no probabilities
    shares: np.ndarray
    kind: str


@dataclass(frozen=True)
class Adaptation:
    """The site that a model was adapted to, and the class prior that the model had then."""

    reference: Reference
    effect: SiteEffect
    prior: np.ndarray
    shift: float
    weights: np.ndarray  # the site's own, by standardised feature and contrast
    centre: np.ndarray  # of its standardised features

    def added_odds(self, features: np.ndarray) -> np.ndarray:
        """Return what the site's own weights add to the log odds."""
        return (self.reference.scaling(features) - self.centre) @ self.weights


@dataclass(frozen=True)
class Batch:
    """Measured images, with the covariates of the usable ones."""

    images: list
    found: Extraction
    covariates: pd.DataFrame | None

    def __len__(self) -> int:
        return len(self.found.table)

    def rows(self, at: slice = slice(None)) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        """Return the features and covariates of some usable images."""
        covariates = None if self.covariates is None else self.covariates.iloc[at]
        return self.found.table.iloc[at], covariates


class SiteAware:
    """Gives an image classifier the shift check and ``adapt``.

    A model saved before there was a check has no ``home_``, and predicts as it always did.
    """

    classes_: np.ndarray
    home_: Home | None = None
    adaptation_: Adaptation | None = None

    def _measure(self, images: list, masks: Iterable | None) -> Extraction:
        """Return the features."""
        raise NotImplementedError

    def _chances(self, features: pd.DataFrame, covariates: Any) -> np.ndarray:
        """Return the probabilities at home."""
        raise NotImplementedError

    def _home_table(self, features: pd.DataFrame, covariates: Any, prob: float) -> pd.DataFrame:
        """Return ``predict_table``'s columns at home."""
        raise NotImplementedError

    def _odds_draws(self, features: pd.DataFrame, covariates: Any) -> np.ndarray | None:
        """Return posterior draws of ``_odds``, if the model has them."""
        return None

    def _prior(self) -> np.ndarray | None:
        """Return the class prior in ``_chances``, if it may differ from the training shares."""
        return None

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the classes that ``predict`` gives to images with these probabilities."""
        raise NotImplementedError

    def adapt(
        self,
        images: Iterable[Source],
        labels: Any = None,
        *,
        prevalence: Any = None,
        masks: Iterable | None = None,
        covariates: Any = None,
    ) -> Self:
        """Return a new model for the site that these images come from; this one is unchanged.

        Parameters
        ----------
        images : sequence
            Ten or more, as they come at that site: not chosen by their class.
        labels : sequence, optional
            One for each image, with None or a blank where it is unknown.
        prevalence : float, dict or sequence, optional
            The known share of the positive class among these images, or that of each class.

        The new model's ``prevalence_`` estimates each class's share, with a 90% interval.
        """
        batch, home = self._batch(images, masks, covariates), self.home_
        if home is None or home.separation is None:
            raise InputError(
                "This model cannot be adapted: it gives no probabilities, or was saved before "
                "models kept a summary of their training images. Fit it again."
            )
        codes = self._label_codes(labels, len(batch.images))[batch.found.table.index]
        left_out = describe(batch.found.skipped, batch.images)
        if len(batch) < _FEWEST:
            raise InputError(
                f"Adapting needs at least {_FEWEST} usable images, and there are {len(batch)}. "
                "Give more; most may be unlabelled."
                + (f" Not usable: {left_out}." if left_out else "")
            )
        if left_out:
            warnings.warn(f"Adapting without {left_out}.", stacklevel=2)
        features, prior = batch.found.table.to_numpy(), self._shares()
        shift = home.reference.compare(features).size
        shares = prior if prevalence is None else self._known_shares(prevalence)
        z = home.reference.scaling(features)
        centre, odds = z.mean(axis=0), self._odds(*batch.rows())
        weights, odds = learn_weights(home.separation, z - centre, odds, codes, shift)
        effect = infer_site(home.separation, odds, codes, shift, shares, prevalence is not None)
        effect = effect.centred(self._batch_errors(batch))
        reference = home.reference.moved(features, effect.shares.mean(axis=0))
        adapted = copy.copy(self)
        for part in {"features_", "classifier_"} & vars(
            self
        ).keys():  # Their settings may be changed.
            setattr(adapted, part, copy.deepcopy(getattr(self, part)))
        adapted.adaptation_ = Adaptation(reference, effect, prior, shift, weights, centre)
        return adapted

    @property
    def prevalence_(self) -> pd.DataFrame:
        """Each class's share at an adapted model's site, with a 90% interval."""
        if self.adaptation_ is None:
            raise AttributeError("Only a model from adapt() has a prevalence_.")
        draws = self.adaptation_.effect.shares
        lower, upper = interval(draws, draws.mean(axis=0), 0.9)
        columns = {"estimate": draws.mean(axis=0), "lower": lower, "upper": upper}
        return pd.DataFrame(columns, self.classes_)

    def for_any_view(self) -> Any:
        """Return a copy that refuses no view, for scoring the rest of its own data set."""
        other = copy.copy(self)
        other.home_ = self.home_ and replace(self.home_, kind="other")
        return other

    def _batch(self, images: Iterable[Source], masks: Iterable | None, covariates: Any) -> Batch:
        images = as_sources(images)
        frame = None if covariates is None else as_frame(covariates, len(images))
        found = self._measure(images, masks)
        if self.home_ is not None and self.home_.kind != "other":
            views = found.other_views
            views = other_views(images, found.table.index) if views is None else views
            if views and self.home_.kind == "film-like":
                # The lung model half doubts the training images too, so its word is not enough.
                novel = (
                    self.home_.reference.novelty(found.table.loc[list(views)].to_numpy()) > NOVEL
                )
                views = {
                    at: view
                    for (at, view), strange in zip(views.items(), novel, strict=True)
                    if strange or view.startswith(HEADER)
                }
            found = found.without({at: f"not a frontal chest X-ray: {views[at]}" for at in views})
        return Batch(images, found, None if frame is None else frame.iloc[found.table.index])

    def _whole_batch(
        self, images: Iterable[Source], masks: Iterable | None, covariates: Any
    ) -> Batch:
        """Return a batch for answers row by row: all must be usable, and a shift only warns."""
        batch = self._batch(images, masks, covariates)
        batch.found.complete(batch.images)
        if (shift := self._shift(batch)).noticed:
            message = (
                f"{self._unlike(batch, shift)} These answers are given row by row and may be "
                "confidently wrong. Use predict_table, which allows for the shift, or adapt."
            )
            warnings.warn(message, ShiftWarning, stacklevel=3)
        return batch

    def _row_chances(self, batch: Batch) -> np.ndarray:
        if self.adaptation_ is None:
            return self._chances(*batch.rows())
        return self._at_site(batch, self.adaptation_.effect, None)[0]

    def _judged_table(self, batch: Batch, prob: float) -> pd.DataFrame:
        interval_ends(prob)
        if not len(batch):
            columns = ["label", *(f"p_{name}" for name in self.classes_)]
            return with_every_row(pd.DataFrame(columns=columns, dtype=float), batch.found)
        table, shift = self._home_table(*batch.rows(), prob), self._shift(batch)
        effect = None if self.adaptation_ is None else self.adaptation_.effect
        if shift.noticed:
            effect = self._unknown_site(batch)
            message = (
                f"{self._unlike(batch, shift)} Probabilities are tempered, and intervals widened, "
                "for an unknown site. With 20 labelled images, adapt (ssdmm adapt) does better."
            )
            warnings.warn(message, ShiftWarning, stacklevel=3)
        if effect is not None:
            by_class = self._at_site(batch, effect, prob)
            at_site = {"label": self.decide(by_class[0])}
            for kind, values in zip(("p", "lower", "upper"), by_class, strict=True):
                at_site |= {f"{kind}_{c}": v for c, v in zip(self.classes_, values.T, strict=True)}
            table = table.assign(**at_site)
        if self.adaptation_ is not None:
            table["novelty"] = self.adaptation_.reference.novelty(batch.found.table.to_numpy())
        if self.home_ is not None:
            table["shifted"] = pd.array([shift.noticed] * len(table), "boolean")
        return with_every_row(table, batch.found)

    def _shift(self, batch: Batch) -> Shift:
        if (expected := self.adaptation_ or self.home_) is None or not len(batch):
            return Shift(False, 0.0)
        return expected.reference.compare(batch.found.table.to_numpy())

    def _unlike(self, batch: Batch, shift: Shift) -> str:
        known = "training images" if self.adaptation_ is None else "images it was adapted to"
        if len(batch) == 1:
            return f"This image differs from the model's {known}."
        return (
            f"These {len(batch)} images differ from the model's {known} by more than prevalence "
            f"explains (a shift of {shift.size:.2f} SD), as those of another site would."
        )

    def _unknown_site(self, batch: Batch) -> SiteEffect | None:
        if self.home_ is None or self.home_.separation is None:
            return None
        shift = self.home_.reference.compare(batch.found.table.to_numpy()).size
        odds, unlabelled = self._odds(*batch.rows()), np.full(len(batch), -1)
        effect = infer_site(self.home_.separation, odds, unlabelled, shift, self._shares())
        return effect.centred(self._batch_errors(batch))

    def _at_site(self, batch: Batch, effect: SiteEffect, prob: float | None) -> np.ndarray:
        """Return the probabilities and, given ``prob``, the ends of their intervals."""
        own = self.adaptation_ is not None and effect is self.adaptation_.effect
        shares, adapted = None, self.adaptation_ if own else None
        if adapted and not np.allclose(adapted.prior, self._shares()):
            shares = self._shares()  # A class prior that is set after adapting has the last word.
        blocks = []
        for at in gen_batches(len(batch), BLOCK // 4):  # A site has many more draws.
            added = adapted.added_odds(batch.rows(at)[0].to_numpy()) if adapted else 0.0
            odds = self._odds(*batch.rows(at)) + added
            estimate = effect.chances(odds, shares).mean(axis=0)
            if prob is None:
                blocks.append(estimate[None])
                continue
            draws = self._odds_draws(*batch.rows(at))
            drawn = effect.chances(
                odds if draws is None else draws + added - effect.errors[:, None], shares
            )
            blocks.append(np.concatenate([estimate[None], interval(drawn, estimate, prob)]))
        return np.concatenate(blocks, axis=1)

    def _batch_errors(self, batch: Batch) -> np.ndarray | None:
        """Return how far each posterior draw moves the batch's mean log odds."""
        total = 0.0
        for at in gen_batches(len(batch), BLOCK):
            if (draws := self._odds_draws(*batch.rows(at))) is None:
                return None
            total += (draws - draws.mean(axis=0)).sum(axis=1)
        return np.asarray(total) / len(batch)

    def _odds(self, features: pd.DataFrame, covariates: Any) -> np.ndarray:
        """Return the log odds at the training shares, by row and contrast."""
        assert self.home_ is not None
        return log_odds(self._chances(features, covariates), self._shares() / self.home_.shares)

    def _shares(self) -> np.ndarray:
        assert self.home_ is not None
        return self.home_.shares if (prior := self._prior()) is None else prior

    def _known_shares(self, prevalence: Any) -> np.ndarray:
        if isinstance(prevalence, dict | str) or np.ndim(prevalence):
            return prior_shares(self.classes_, self._shares(), prevalence, "prevalence")
        if len(self.classes_) != 2 or not 0 < prevalence < 1:
            raise InputError(
                "prevalence must be the positive one of two classes' share, between 0 and 1, or a "
                f"share for each of {listing(self.classes_, 20)}; got {prevalence!r}."
            )
        positive = getattr(getattr(self, "classifier_", self), "positive", None)
        column = threshold_column(self.classes_, prevalence, positive)
        return np.where(np.arange(2) == column, prevalence, 1 - prevalence)

    def _label_codes(self, labels: Any, count: int) -> np.ndarray:
        given = [None] * count if labels is None else list(labels)
        if len(given) != count:
            raise InputError(
                f"There are {count} images but {len(given)} labels. Give None where one is unknown."
            )
        classes = self.classes_.tolist()
        codes = {key: at for at, name in enumerate(classes) for key in (name, str(name))}
        blank = [bool(pd.isna(label)) or label == "" for label in given]
        if strangers := {a for a, b in zip(given, blank, strict=True) if not (b or a in codes)}:
            raise InputError(
                f"The model does not know the labels {listing(sorted(map(str, strangers)))}; its "
                f"classes are {listing(classes, 20)}. Rename them, or leave them blank."
            )
        return np.array([-1 if b else codes[a] for a, b in zip(given, blank, strict=True)], int)


def log_odds(chances: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """Return probabilities as log odds by row and contrast, without the classes' ``weights``."""
    logs = np.log(chances.clip(np.exp(_LEAST_LOG))) - np.log(weights)
    return logs @ contrasts(chances.shape[1])
