"""From hundreds of features to the few that a mixture can model."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.utils.validation import check_is_fitted, validate_data

from ssdmm.errors import InputError
from ssdmm.estimators.storage import Saveable

_FOLDS = 5
_CLIP = 4.0  # standard deviations; one wild feature must not decide the class
_RIDGE = 2.0  # the penalty, for each feature


class Reduction(Saveable, TransformerMixin, BaseEstimator):
    """Reduce a wide table to discriminant scores, principal components and one distance.

    The scores, one fewer than the classes, come from ridge regression on the standardised
    features. ``fit_transform`` gives each row the scores of a regression that saw neither it nor
    its group, so the model that follows learns how well the classes separate on *new* rows.
    The distance from the average row lets that model notice unfamiliar images.

    Parameters
    ----------
    n_components : int
        How many principal components to keep. Without labels there are no scores, and four more.
    above : int
        A table with at most this many columns passes through unchanged.
    """

    _stored = ("n_features_in_", "feature_names_in_", "names_", "mean_", "scale_", "projection_")

    def __init__(self, n_components: int = 2, above: int = 64) -> None:
        self.n_components = n_components
        self.above = above

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Find the projection."""
        self.fit_transform(X, y, groups)
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        """Find the projection, and return the training rows with held-out scores."""
        values = validate_data(self, X, dtype=[np.float64, np.float32], ensure_min_samples=2)
        self.projection_: np.ndarray | None = None
        if values.shape[1] <= self.above:
            self.names_ = [str(name) for name in getattr(X, "columns", range(values.shape[1]))]
            return X
        self.mean_, spread = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
        self.scale_ = np.where(spread > 1e-6 * np.abs(self.mean_) + 1e-12, spread, np.inf)
        z = self._standardised(values)
        gram = z.T @ z
        if y is None:
            scores, weights = z[:, :0], gram[:, :0]
        else:
            scores, weights = _held_out_scores(z, gram, np.ravel(y), groups)
        count = min(self.n_components + 4 * (y is None), len(z) - 2, z.shape[1])
        axes = linalg.eigh(gram)[1][:, ::-1][:, : max(count, 0)]
        axes = axes * np.sign(axes.sum(axis=0)) / np.sqrt(z.shape[1])
        self.projection_ = np.c_[weights, axes]
        self.names_ = [
            *(f"discriminant_{n + 1}" for n in range(weights.shape[1])),
            *(f"principal_{n + 1}" for n in range(axes.shape[1])),
            "log_distance",
        ]
        return self._table(X, z, np.c_[scores, z @ axes])

    def transform(self, X: Any) -> Any:
        """Return the reduced rows, as a DataFrame if ``X`` is one."""
        check_is_fitted(self)
        values = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        if self.projection_ is None:
            return X
        z = self._standardised(values)
        return self._table(X, z, z @ self.projection_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the reduced columns."""
        check_is_fitted(self)
        return np.array(self.names_, dtype=object)

    def _standardised(self, values: np.ndarray) -> np.ndarray:
        z = values - self.mean_
        z /= self.scale_
        return z.clip(-_CLIP, _CLIP, out=z)

    def _table(self, X: Any, z: np.ndarray, projected: np.ndarray) -> Any:
        distance = np.log(np.einsum("ij,ij->i", z, z) / z.shape[1] + 1e-6) / 2
        rows = np.c_[projected, distance]
        return pd.DataFrame(rows, X.index, self.names_) if isinstance(X, pd.DataFrame) else rows


def _held_out_scores(
    z: np.ndarray, gram: np.ndarray, y: np.ndarray, groups: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's scores from the other folds, and the folds' average weights."""
    if len(y) != len(z) or pd.isna(y).any():
        raise InputError("Every row needs a label. Drop the rows that have none.")
    classes, labels = np.unique(y, return_inverse=True)
    contrasts = linalg.helmert(len(classes)).T[labels] if len(classes) > 1 else z[:, :0]
    scores, weights = np.zeros_like(contrasts), []
    for held in _folds(labels, groups):
        targets = contrasts - np.delete(contrasts, held, axis=0).mean(axis=0)
        targets[held] = 0
        # The other rows' centred Gram matrix, without passing over them again.
        total = z.sum(axis=0) - z[held].sum(axis=0)
        scatter = gram - z[held].T @ z[held] - np.outer(total, total) / (len(z) - len(held))
        scatter[np.diag_indices_from(scatter)] += _RIDGE * z.shape[1]
        weights.append(linalg.solve(scatter, z.T @ targets, assume_a="pos"))
        scores[held] = z[held] @ weights[-1]
    return scores, np.mean(weights, axis=0)


def _folds(labels: np.ndarray, groups: Any) -> list[np.ndarray]:
    alone = -1 - np.arange(len(labels))
    units = alone if groups is None else pd.factorize(np.asarray(groups))[0]
    units = np.where(units < 0, alone, units)
    for label in range(labels.max() + 1):
        # Holding out a class's only group would leave nothing to learn that class from.
        if len(set(units[labels == label])) < 2:
            units[labels == label] = alone[labels == label]
    folds = min(_FOLDS, len(set(units)), np.bincount(labels).min())
    if folds < 2:
        raise InputError("Every class needs at least two rows. Add some, or drop the class.")
    splits = StratifiedGroupKFold(folds).split(labels, labels, units)
    return [held for _, held in splits if len(held)]
