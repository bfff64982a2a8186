"""A Bayesian classifier for wide tables: Gaussian classes that share one shrunken covariance."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from ssdmm.classes import called, prior_shares, threshold_column
from ssdmm.errors import InputError, listing
from ssdmm.estimators.curvature import fit_curvature
from ssdmm.estimators.discriminant import Rows, contrasts, fit_discriminant
from ssdmm.estimators.predictions import interval
from ssdmm.estimators.reference import Reference, Scaling
from ssdmm.estimators.row_covariates import CovariateCoding
from ssdmm.estimators.summary import Summary
from ssdmm.folds import covering_folds
from ssdmm.identifiers import unit_codes
from ssdmm.models.design import Covariate
from ssdmm.storage import Saveable

BLOCK = 2000  # rows whose draws are held at once
# A few covariates, chosen because they matter, must not be shrunk like thousands of features. At
# this scale even the strongest shrinkage takes only a tenth off their effects.
_COVARIATE_SCALE = 30.0
_MANY_ROWS = 1000  # With fewer, ten folds are cheap and waste fewer rows than five.


class PooledNormalClassifier(Saveable, ClassifierMixin, BaseEstimator):
    """Classify rows of real numbers, however many columns they have.

    The classes are Gaussian, share one covariance, and differ by shifts. The covariance is shrunk
    towards the identity, by a strength that is learnt from held-out rows. Intervals carry the
    doubt in every weight, in that strength, and in the calibration. From 1000 rows up, the
    columns are joined by each row's likeness to typical groups of rows, so the boundary can bend.

    Parameters
    ----------
    class_prior, threshold, positive :
        As in ``MixtureClassifier``.
    random_state : int
        Seeds the posterior draws. It moves the ends of intervals a little, and nothing else.

    Attributes
    ----------
    classes_, class_prior_ : the labels, and their prior probabilities
    strength_ : float
        The multiple of the identity that is added to the standardised columns' covariance.
    held_out_odds_ : array
        Each training row's log odds from the other folds, or NaN. They are not saved.
    """

    converged_ = True  # The posterior is computed, not sampled by a chain.

    def __init__(
        self,
        *,
        class_prior: Any = None,
        threshold: float | None = None,
        positive: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.class_prior = class_prior
        self.threshold = threshold
        self.positive = positive
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sites: Any = None,
        covariates: Any = None,
        nuisance: Any = None,
        unseen: Any = None,
    ) -> Self:
        """Fit to labelled rows.

        Parameters
        ----------
        groups : array, optional
            Each row's patient. A patient's rows are held out, and doubted, together.
        sites : array, optional
            Each row's site. Classes are compared within sites, and what sets sites apart is
            discounted, so predicting needs no site.
        covariates : table, optional
            Numbers or categories that bear on the class. Predicting needs them too.
        nuisance : array, optional
            Changes to a row, in the columns of ``X``, that must not change its class. Their mean
            square is added to the covariance.
        unseen : mask, optional
            Where the features were trained on most of these rows, the others. Only they show how
            well new rows separate.
        """
        values = self._values(X, ensure_min_samples=2)
        labels = self._encode(y, len(values))
        threshold_column(self.classes_, self.threshold, self.positive), self.class_prior_
        patients = unit_codes(groups, len(values), "group")
        places = site_codes(sites, labels)
        self.scaling_ = Scaling.of(values)
        self.coding_ = None if covariates is None else CovariateCoding.of(covariates, len(values))
        z = self.scaling_(values)
        self.curvature_, bends = fit_curvature(z, patients)
        z = np.hstack([z, bends, self._coded(covariates, len(z))])
        changes = np.zeros((0, z.shape[1]))
        if nuisance is not None and len(nuisance):
            changes = np.asarray(nuisance, float) / self.scaling_.scale / np.sqrt(len(nuisance))
            changes = np.pad(changes, ((0, 0), (0, z.shape[1] - values.shape[1])))
        new = fresh_rows(unseen, labels)
        count = 5 if len(z) >= _MANY_ROWS else 10
        folds = covering_folds(labels, self.classes_, groups, count) if new.all() else [new]
        seed = self.random_state
        rng = np.random.default_rng(seed.randint(2**31) if hasattr(seed, "randint") else seed)
        self.discriminant_, self.held_out_odds_, self.strength_ = fit_discriminant(
            Rows(z, labels, patients, places, changes), folds, rng
        )
        self.class_means_ = np.array([z[labels == c].mean(axis=0) for c in np.unique(labels)])
        self.reference_ = Reference.fit(values, labels, patients, places, new)
        return self

    def predict_log_proba(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Return the logarithm of ``predict_proba``."""
        z = self._rows(X, covariates)
        return self._bayes(self.discriminant_.mean(z))

    def predict_proba(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Return each row's probability of each class, in the order of ``classes_``."""
        return np.exp(self.predict_log_proba(X, covariates))

    def predict(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Return each row's class."""
        return self.decide(self.predict_proba(X, covariates))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the classes that ``predict`` gives to rows with these probabilities."""
        column = threshold_column(self.classes_, self.threshold, self.positive)
        return self.classes_[called(probabilities, column, self.threshold)]

    def predict_interval(
        self, X: Any, prob: float = 0.9, covariates: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of an interval for each entry of ``predict_proba``."""
        z = self._rows(X, covariates)
        odds = (self.discriminant_.draws(z[rows]) for rows in gen_batches(len(z), BLOCK))
        ends = [
            interval(np.exp(self._bayes(draws)), np.exp(self._bayes(draws.mean(axis=0))), prob)
            for draws in odds
        ]
        lower, upper = np.concatenate(ends, axis=1)
        return lower, upper

    def odds_draws(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Return draws of the log odds at the training prevalence, by draw, row and contrast."""
        z = self._rows(X, covariates)
        return self.discriminant_.draws(z)

    def novelty(self, X: Any) -> np.ndarray:
        """Return a score from 0 to 1; about 1% of rows like the training rows exceed 0.99."""
        check_is_fitted(self, "reference_")
        return self.reference_.novelty(self._values(X, reset=False))

    def evidence(self, X: Any, label: Any, covariates: Any = None) -> pd.DataFrame:
        """Return each column's part in each row's log odds of ``label``.

        The parts add up to how far those odds exceed an average row's of the other classes. With
        several others, the odds are against their geometric mean. What no one column accounts for
        is under ``combinations`` and ``covariates``, where the model has those.
        """
        z, classes = self._rows(X, covariates), self.classes_.tolist()
        if label not in classes:
            raise InputError(f"There is no class {label!r}; choose from {listing(classes, 20)}.")
        own = np.arange(len(classes)) == classes.index(label)
        versus = contrasts(len(classes)).T @ np.where(own, 1, -1 / (len(classes) - 1))
        weights = self.discriminant_.weights.mean(axis=0, dtype=float) @ versus
        parts = (z - self.class_means_[~own].mean(axis=0)) * weights
        count = self.n_features_in_
        table = pd.DataFrame(parts[:, :count], columns=getattr(self, "feature_names_in_", None))
        if self.curvature_:
            table["combinations"] = parts[:, count : count + len(self.curvature_.centres)].sum(
                axis=1
            )
        if self.coding_:
            table["covariates"] = parts[:, -len(self.coding_.mean) :].sum(axis=1)
        return table

    @property
    def class_prior_(self) -> np.ndarray:
        """The chance of each class before a row is seen."""
        return prior_shares(self.classes_, self.class_counts_, self.class_prior)

    @property
    def covariates_(self) -> dict[str, Covariate]:
        """The covariates that predicting needs."""
        coded = zip(self.coding_.names, self.coding_.levels, strict=True) if self.coding_ else ()
        return {
            n: Covariate("category", tuple(known)) if known else Covariate("number")
            for n, known in coded
        }

    @property
    def n_components_(self) -> np.ndarray:
        """One Gaussian for each class."""
        return np.ones(len(self.classes_), int)

    def summary(self) -> Summary:
        """Return the classes and the shrinkage, for ``print`` or a notebook."""
        check_is_fitted(self, "reference_")
        classes = {"rows": self.class_counts_, "prior": self.class_prior_.round(3)}
        also = f", and the covariates {listing(self.coding_.names, 20)}" if self.coding_ else ""
        note = (
            f"The classes share one covariance of {self.n_features_in_} features{also}, shrunk by "
            f"{self.strength_:.2g} times the identity. Probabilities are calibrated on held-out "
            "training rows."
        )
        title = f"PooledNormalClassifier of {len(self.classes_)} classes"
        return Summary(title, [pd.DataFrame(classes, self.classes_), note])

    def __str__(self) -> str:
        return str(self.summary()) if hasattr(self, "reference_") else repr(self)

    def _bayes(self, odds: np.ndarray) -> np.ndarray:
        logits = odds @ contrasts(len(self.classes_)).T
        return special.log_softmax(logits + np.log(self.class_prior_ / self.class_counts_), axis=-1)

    def _encode(self, y: Any, count: int) -> np.ndarray:
        if y is None:
            raise InputError("This classifier requires y to be passed, but the target y is None.")
        if len(y := column_or_1d(y, warn=True)) != count:
            raise InputError(f"There are {count} rows but {len(y)} labels.")
        if (blank := np.flatnonzero(pd.isna(y))).size:
            raise InputError(f"Row {listing(blank)} has no label (NaN). Drop it.")
        check_classification_targets(y)
        self.classes_, labels, self.class_counts_ = np.unique(
            y, return_inverse=True, return_counts=True
        )
        if len(self.classes_) < 2:
            raise InputError(f"The rows hold only one class, {self.classes_[0]}. Give two or more.")
        return labels

    def _values(self, X: Any, reset: bool = True, **options: Any) -> np.ndarray:
        names = None if reset else getattr(self, "feature_names_in_", None)
        if names is not None and isinstance(X, pd.DataFrame) and set(names) == set(X.columns):
            X = X[list(names)]
        try:
            # scikit-learn checks a frame column by column, which takes longer than predicting.
            rows = X.to_numpy() if isinstance(X, pd.DataFrame) else X
            values = check_array(rows, dtype=[np.float64, np.float32], estimator=self, **options)
            validate_data(self, values if rows is X else X, reset=reset, skip_check_array=True)
            return values
        except ValueError as error:
            raise InputError(str(error)) from None

    def _rows(self, X: Any, covariates: Any) -> np.ndarray:
        check_is_fitted(self, "reference_")
        z = self.scaling_(self._values(X, reset=False))
        bends = self.curvature_(z) if self.curvature_ else z[:, :0]
        return np.hstack([z, bends, self._coded(covariates, len(z))])

    def _coded(self, covariates: Any, count: int) -> np.ndarray:
        if self.coding_ is None:
            return np.zeros((count, 0))
        return _COVARIATE_SCALE * self.coding_(covariates, count)


def site_codes(sites: Any, labels: np.ndarray) -> np.ndarray:
    """Number the sites from 0, and refuse those that cannot be told from the classes."""
    if sites is None:
        return np.zeros(len(labels), int)
    codes = unit_codes(sites, len(labels), "site")
    if codes.max() and len(np.unique(np.c_[codes, labels], axis=0)) == codes.max() + 1:
        raise InputError(
            "Each site holds only one class, so nothing can tell a class from its site. Add rows "
            "of another class from one of the sites, or leave the sites out (--exclude site)."
        )
    return codes


def fresh_rows(unseen: Any, labels: np.ndarray) -> np.ndarray:
    """Return the mask ``unseen`` if both it and the other rows hold every class, or else all."""
    if unseen is not None:
        mask = np.asarray(unseen, bool)
        if all(len(set(labels[side])) == labels.max() + 1 for side in (mask, ~mask)):
            return mask
    return np.ones(len(labels), bool)
