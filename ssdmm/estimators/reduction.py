"""From hundreds of features to the few that a mixture can model."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import LinearSVC
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from ssdmm.errors import InputError
from ssdmm.estimators.checks import check_values
from ssdmm.estimators.table import labelled
from ssdmm.folds import covering_folds
from ssdmm.storage import Saveable

_WIDE = 64  # Past this many features, a mixture has more parameters than it can learn well.
_FOLDS = 5
_CLIP = 4.0  # standard deviations; one wild feature must not decide the class
_LANDMARKS = 1000
_ROWS_A_COMPONENT = 250  # With fewer, a principal component adds more noise than signal.
_MOST_ROWS = 10_000  # that a machine learns from, which bounds its memory


class Reduction(Saveable, TransformerMixin, BaseEstimator):
    """Reduce a wide table to discriminant scores, principal components and one distance.

    The scores, one fewer than the classes, come from a Gaussian-kernel SVM on the standardised
    features. ``fit_transform`` gives each row the scores of a machine that saw neither its label
    nor its group's, so the model that follows learns how well the classes separate on *new* rows.
    The distance from the average row lets that model notice unfamiliar images.

    Parameters
    ----------
    n_components : int
        The most principal components to keep: one for every 250 rows of the smallest class.
        Without labels there are no scores, and four more components.
    above : int
        A table with at most this many columns passes through unchanged.
    """

    def __init__(self, n_components: int = 2, above: int = _WIDE) -> None:
        self.n_components = n_components
        self.above = above

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn the reduction."""
        self.fit_transform(X, y, groups)
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        """Learn the reduction, and return the training rows with held-out scores."""
        values = self._read(X, ensure_min_samples=2)
        self.axes_: Any = None
        if values.shape[1] <= self.above:
            self.names_ = [str(name) for name in getattr(X, "columns", range(values.shape[1]))]
            return X
        self.mean_, spread = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
        self.scale_ = np.where(spread > 1e-6 * np.abs(self.mean_) + 1e-12, spread, np.inf)
        z = self._standardised(values)
        if y is None:
            count = min(self.n_components + 4, len(z) - 2, z.shape[1])
        else:
            fewest = int(pd.Series(np.ravel(y)).value_counts(dropna=False).min())
            count = min(self.n_components, fewest // _ROWS_A_COMPONENT, z.shape[1])
        axes = linalg.eigh(z.T @ z)[1][:, ::-1][:, :count]
        self.axes_ = axes * np.sign(axes.sum(axis=0)) / np.sqrt(z.shape[1])
        if y is None:
            scores, self.landmarks_, self.machine_ = z[:, :0], None, None
        else:
            chosen = np.random.default_rng(0).permutation(len(z))[:_LANDMARKS]
            self.landmarks_ = z[chosen].astype(np.float32)
            scores, self.machine_ = _held_out_scores(z, self.landmarks_, np.ravel(y), groups)
        self.names_ = [
            *(f"discriminant_{n + 1}" for n in range(scores.shape[1])),
            *(f"principal_{n + 1}" for n in range(count)),
            "log_distance",
        ]
        return self._table(X, z, scores)

    def transform(self, X: Any) -> Any:
        """Return the reduced rows, as a DataFrame if ``X`` is one."""
        check_is_fitted(self)
        values = self._read(X, reset=False)
        if self.axes_ is None:
            return X
        z = self._standardised(values)
        if self.landmarks_ is None or self.machine_ is None:
            return self._table(X, z, z[:, :0])
        return self._table(X, z, _scores(z, self.landmarks_, self.machine_))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the reduced columns."""
        check_is_fitted(self)
        return np.array(self.names_, dtype=object)

    def _read(self, X: Any, **options: Any) -> np.ndarray:
        floats = [np.float64, np.float32]
        values = validate_data(self, X, dtype=floats, ensure_all_finite=False, **options)
        check_values(labelled(self, X, values), "whiten", allows_gaps=False)
        return values

    def _standardised(self, values: np.ndarray) -> np.ndarray:
        z = values - self.mean_
        z /= self.scale_
        return z.clip(-_CLIP, _CLIP, out=z)

    def _table(self, X: Any, z: np.ndarray, scores: np.ndarray) -> Any:
        distance = np.log(np.einsum("ij,ij->i", z, z) / z.shape[1] + 1e-6) / 2
        rows = np.c_[scores, z @ self.axes_, distance]
        return pd.DataFrame(rows, X.index, self.names_) if isinstance(X, pd.DataFrame) else rows


def is_wide(table: Any, compositional: bool) -> bool:
    """Tell whether a mixture should see a table through a ``Reduction``; parts never do."""
    return not compositional and np.shape(table)[1] > _WIDE


def _kernel(z: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    return rbf_kernel(z, landmarks.astype(float), gamma=0.5 / z.shape[1])


def _scores(z: np.ndarray, landmarks: np.ndarray, machine: np.ndarray) -> np.ndarray:
    blocks = (_kernel(z[rows], landmarks) @ machine[:-1] for rows in gen_batches(len(z), 2000))
    return np.concatenate(list(blocks)) + machine[-1]


def _held_out_scores(
    z: np.ndarray, landmarks: np.ndarray, y: np.ndarray, groups: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's scores from the other folds, and the folds' average machine.

    The machine is a weight for each landmark's kernel, and then an intercept.
    """
    if len(y) != len(z) or pd.isna(y).any():
        raise InputError("Every row needs a label. Drop the rows that have none.")
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"The rows hold only one class, {classes[0]}. Give two or more.")
    # Nystrom's map makes a kernel machine a linear one, whose cost grows only with the rows.
    roots, vectors = linalg.eigh(_kernel(landmarks.astype(float), landmarks))
    whitening = vectors / np.sqrt(roots.clip(1e-5))
    pool = _pool(labels)
    mapped = _kernel(z[pool], landmarks) @ whitening
    contrasts = np.ones((1, 1)) if len(classes) == 2 else linalg.helmert(len(classes)).T
    scores, machines = np.zeros((len(z), len(classes) - 1)), []
    for held in covering_folds(labels, classes, groups, _FOLDS):
        train = ~held[pool]
        svm = LinearSVC(dual=True, tol=1e-3, random_state=0).fit(mapped[train], labels[pool[train]])
        machines.append(np.vstack([whitening @ svm.coef_.T, svm.intercept_]) @ contrasts)
        scores[held] = _scores(z[held], landmarks, machines[-1])
    return scores, np.mean(machines, axis=0)


def _pool(labels: np.ndarray) -> np.ndarray:
    """Return about ``_MOST_ROWS`` rows to learn from, sparing the rare classes."""
    rng, share = np.random.default_rng(0), _MOST_ROWS / len(labels)
    by_class = (rng.permutation(np.flatnonzero(labels == c)) for c in range(labels.max() + 1))
    return np.sort(np.concatenate([rows[: max(int(share * len(rows)), 500)] for rows in by_class]))
