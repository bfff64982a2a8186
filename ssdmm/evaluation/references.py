"""Estimators that only a comparison needs: a tuned SVM, clusters as classes, and zero filling."""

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
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.metaestimators import available_if

from ssdmm.errors import InputError
from ssdmm.estimators.routing import fit_arguments
from ssdmm.evaluation.splits import k_fold, most_folds

MOST_SVM_ROWS = 50_000
_TUNING_ROWS = 600  # Of each class, on each side of an inner fold.


class TunedSVM(ClassifierMixin, BaseEstimator):
    """A Gaussian-kernel SVM whose cost, width and probabilities come from inner folds by group.

    It works on standardised features, or on centred log-ratios when they are ``compositional``.
    The margin weighs the classes equally, and the calibration restores their frequencies.
    """

    def __init__(self, compositional: bool = False, random_state: int | None = None) -> None:
        self.compositional = compositional
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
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
        first = FunctionTransformer(_log_ratios) if self.compositional else SimpleImputer()
        model = make_pipeline(first, StandardScaler(), SVC(class_weight="balanced"))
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

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's probability."""
        return self.model_.predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class."""
        return self.model_.predict(X)


class MatchedClusters(ClassifierMixin, BaseEstimator):
    """Clusters found without labels, then matched one to one with the classes.

    The matching uses the training rows, so held-out accuracy does not gain from it. With
    ``density``, the clusterer's ``score_samples`` is passed on.
    """

    def __init__(self, clusterer: Any, density: bool = False) -> None:
        self.clusterer = clusterer
        self.density = density

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Fit the clusterer, which must have one cluster a class, and name its clusters."""
        self.classes_, labels = np.unique(y, return_inverse=True)
        self.clusterer_ = clone(self.clusterer)
        known = fit_arguments(self.clusterer_, groups=groups, sample_weight=sample_weight)
        self.clusterer_.fit(X, **known)
        counts = np.zeros((len(self.classes_),) * 2)
        np.add.at(counts, (self.clusterer_.predict(X), labels), 1)
        self.names_ = self.classes_[linear_sum_assignment(counts, maximize=True)[1]]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the class that each row's cluster stands for."""
        return self.names_[self.clusterer_.predict(X)]

    @available_if(lambda self: self.density)
    def score_samples(self, X: Any) -> np.ndarray:
        """Return each row's log density."""
        return self.clusterer_.score_samples(X)


class FilledParts(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Replaces zeros and blanks in compositions, for the models that cannot take them.

    A zero becomes 0.65 of its part's smallest share in training. A blank gets its part's median
    ratio to the parts that are present.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each part's smallest and median share; one never seen gets the least of all."""
        shares = _closed(X)
        present = shares.where(shares > 0)
        self.floor_ = 0.65 * present.min().fillna(present.min(axis=None))
        self.typical_ = present.median().fillna(self.floor_)
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        """Return the closed rows with every part above zero."""
        shares = _closed(X)
        size = shares.notna().mul(self.typical_).sum(axis=1)
        shares = _closed(shares.mul(size, axis=0).fillna(self.typical_))
        return _closed(shares.mask(shares == 0, self.floor_, axis=1))


def _thinned(rows: np.ndarray, y: np.ndarray) -> np.ndarray:
    shuffled = pd.Series(rows).sample(frac=1, random_state=0).to_numpy()
    return pd.Series(shuffled).groupby(y[shuffled]).head(_TUNING_ROWS).to_numpy()


def _closed(X: Any) -> pd.DataFrame:
    frame = pd.DataFrame(X)
    return frame.div(frame.sum(axis=1), axis=0)


def _log_ratios(X: Any) -> np.ndarray:
    logs = np.log(np.asarray(X))
    return logs - logs.mean(axis=1, keepdims=True)
