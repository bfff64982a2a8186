"""Estimators that only a comparison needs: baselines, clusters as classes, and zero filling."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
    clone,
)
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.metaestimators import available_if

from ssdmm.errors import InputError
from ssdmm.estimators.routing import apply, fit_arguments
from ssdmm.evaluation.splits import k_fold, most_folds

MOST_SVM_ROWS = 50_000
BELOW_LIMIT = 0.65  # Martin-Fernandez, Barcelo-Vidal and Pawlowsky-Glahn (2003).
_TUNING_ROWS = 600  # Of each class, on each side of an inner fold.


class TunedSVM(ClassifierMixin, BaseEstimator):
    """A Gaussian-kernel SVM whose cost, width and probabilities come from inner folds by group.

    It works on standardised features, or on centred log-ratios when they are ``compositional``.
    The margin weighs the classes equally, and the calibration restores their frequencies.
    Covariates are further features.
    """

    def __init__(self, compositional: bool = False, random_state: int | None = None) -> None:
        self.compositional = compositional
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None, covariates: Any = None) -> Self:
        """Choose the settings, then calibrate and fit on all the rows."""
        if len(y) > MOST_SVM_ROWS:
            raise InputError(f"The SVM trains on at most {MOST_SVM_ROWS} rows, not {len(y)}.")
        folds = min(3, most_folds(y, groups))
        if folds > 1:
            inner = [(s.train, s.test) for s in k_fold(y, groups, folds, 1, self.random_state or 0)]
        else:  # A class with one group leaves nothing to hold out.
            warnings.warn(
                "A class has only one patient or row to train on, so the SVM is tuned and "
                "calibrated on its own training rows, and will be too sure. Add data.",
                stacklevel=2,
            )
            inner = [(np.arange(len(y)),) * 2]
        self.coder_ = None if covariates is None else _coder().fit(pd.DataFrame(covariates))
        X = self._features(X, covariates)
        model = make_pipeline(SimpleImputer(), StandardScaler(), SVC(class_weight="balanced"))
        grid = {"svc__C": [1, 10, 100], "svc__gamma": [g / np.shape(X)[1] for g in (0.03, 0.2, 1)]}
        scoring = "roc_auc" if len(np.unique(y)) == 2 else "balanced_accuracy"
        thinned = [[_thinned(rows, np.asarray(y)) for rows in fold] for fold in inner]
        search = GridSearchCV(
            model, grid, scoring=scoring, cv=thinned, refit=False, error_score="raise", n_jobs=1
        )
        model.set_params(**search.fit(X, y).best_params_)
        self.model_ = CalibratedClassifierCV(model, cv=inner, ensemble=False, n_jobs=1).fit(X, y)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Return each class's probability."""
        return self.model_.predict_proba(self._features(X, covariates))

    def predict(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Return the likeliest class."""
        return self.model_.predict(self._features(X, covariates))

    def _features(self, X: Any, covariates: Any) -> np.ndarray:
        values = _log_ratios(X) if self.compositional else np.asarray(X)
        if self.coder_ is None:
            return values
        return np.c_[values, self.coder_.transform(pd.DataFrame(covariates))]


class CovariatesAlone(ClassifierMixin, BaseEstimator):
    """A logistic regression on the covariates, which shows what the data add to them."""

    def fit(self, X: Any, y: Any, covariates: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the covariates; ``X`` is not used."""
        self.coder_ = _coder()
        coded = self.coder_.fit_transform(pd.DataFrame(covariates))
        self.model_ = LogisticRegression().fit(coded, y, sample_weight)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Return each class's probability."""
        return self.model_.predict_proba(self.coder_.transform(pd.DataFrame(covariates)))

    def predict(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Return the likeliest class."""
        return self.classes_[self.predict_proba(X, covariates).argmax(axis=1)]


class MatchedClusters(ClassifierMixin, BaseEstimator):
    """Clusters found without labels, then matched one to one with the classes.

    The matching uses the training rows, so held-out accuracy does not gain from it. With
    ``density``, the clusterer's ``score_samples`` is passed on.
    """

    def __init__(self, clusterer: Any, density: bool = False) -> None:
        self.clusterer = clusterer
        self.density = density

    def fit(
        self, X: Any, y: Any, groups: Any = None, covariates: Any = None, sample_weight: Any = None
    ) -> Self:
        """Fit the clusterer, which must have one cluster a class, and name its clusters."""
        self.classes_, labels = np.unique(y, return_inverse=True)
        self.clusterer_ = clone(self.clusterer)
        known = {"groups": groups, "covariates": covariates, "sample_weight": sample_weight}
        self.clusterer_.fit(X, **fit_arguments(self.clusterer_, **known))
        counts = np.zeros((len(self.classes_),) * 2)
        np.add.at(counts, (apply(self.clusterer_, "predict", X, covariates=covariates), labels), 1)
        self.names_ = self.classes_[linear_sum_assignment(counts, maximize=True)[1]]
        return self

    def predict(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Return the class that each row's cluster stands for."""
        return self.names_[apply(self.clusterer_, "predict", X, covariates=covariates)]

    @available_if(lambda self: self.density)
    def score_samples(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Return each row's log density."""
        return apply(self.clusterer_, "score_samples", X, covariates=covariates)


class FilledParts(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Replaces zeros and blanks in compositions, for the models that cannot take them.

    An entry below its limit becomes 0.65 of the limit, and any other zero 0.65 of its part's
    smallest share in training. A blank gets its part's median ratio to the parts that are present.
    """

    def fit(self, X: Any, y: Any = None, limits: Any = None) -> Self:
        """Learn each part's smallest and median share; one never seen gets the least of all."""
        shares = _closed(_substituted(X, limits))
        present = shares.where(shares > 0)
        self.floor_ = BELOW_LIMIT * present.min().fillna(present.min(axis=None))
        self.typical_ = present.median().fillna(self.floor_)
        return self

    def fit_transform(self, X: Any, y: Any = None, limits: Any = None) -> pd.DataFrame:
        """Learn, and fill the same rows."""
        return self.fit(X, y, limits).transform(X, limits)

    def transform(self, X: Any, limits: Any = None) -> pd.DataFrame:
        """Return the closed rows with every part above zero."""
        shares = _closed(_substituted(X, limits))
        size = shares.notna().mul(self.typical_).sum(axis=1)
        shares = _closed(shares.mul(size, axis=0).fillna(self.typical_))
        return _closed(shares.mask(shares == 0, self.floor_, axis=1))


def _coder() -> Any:
    """Return a transformer that standardises numbers and gives each text value a column."""
    dummies = OneHotEncoder(drop="if_binary", handle_unknown="ignore", sparse_output=False)
    numbers = make_column_selector(dtype_include=np.number)
    return make_column_transformer((StandardScaler(), numbers), remainder=dummies)


def _substituted(X: Any, limits: Any) -> pd.DataFrame:
    frame = pd.DataFrame(X).astype(float)
    return frame if limits is None else frame.mask(frame < limits, BELOW_LIMIT * limits)


def _thinned(rows: np.ndarray, y: np.ndarray) -> np.ndarray:
    shuffled = pd.Series(rows).sample(frac=1, random_state=0).to_numpy()
    return pd.Series(shuffled).groupby(y[shuffled]).head(_TUNING_ROWS).to_numpy()


def _closed(X: Any) -> pd.DataFrame:
    frame = pd.DataFrame(X)
    return frame.div(frame.sum(axis=1), axis=0)


def _log_ratios(X: Any) -> np.ndarray:
    logs = np.log(np.asarray(X))
    return logs - logs.mean(axis=1, keepdims=True)
