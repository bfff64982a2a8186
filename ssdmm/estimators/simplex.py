"""The maps onto the simplex, as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import _check_feature_names_in, check_array, check_is_fitted

from ssdmm.estimators.base import MOST_COMPONENTS
from ssdmm.estimators.checks import check_choice, check_count, check_training, check_values
from ssdmm.estimators.table import Table, read_rows
from ssdmm.models.embedding import COMPOSITIONAL, EMBEDS, Embedding
from ssdmm.models.maps import close_logs
from ssdmm.storage import Saveable


class SimplexMap(Saveable, TransformerMixin, BaseEstimator):
    """Turns rows into the compositions that a ``Mixture`` without correlation would fit."""

    def __init__(self, embed: str = "closure", n_components: int = 1) -> None:
        self.embed = embed
        self.n_components = n_components

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.embed in COMPOSITIONAL
        tags.input_tags.allow_nan = self.embed == "closure"
        return tags

    def _read(self, X: Any, *, fitting: bool = False) -> Table:
        if not fitting:
            check_is_fitted(self)
        table = read_rows(self, X, fitting=fitting)
        check_values(table, self.embed, self.embed == "closure")
        return table

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the map's scales."""
        check_choice("embed", self.embed, EMBEDS)
        check_count("n_components", self.n_components, 1, MOST_COMPONENTS)
        table = self._read(X, fitting=True)
        if self.embed != "closure":
            check_training(table, self.embed, 1)
        rows = table.values
        self.embedding_ = Embedding.fit(rows, self.embed, "simplex", rows, self.n_components)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Rows of shares that sum to one."""
        rows = self._read(X).values
        return np.exp(self.embedding_.forward(rows)[0])

    def log_jacobian(self, X: Any) -> np.ndarray:
        """What to add to a log density of the shares to get that of each row; 0 for ``minmax``."""
        rows = self._read(X).values
        return self.embedding_.forward(rows)[1]

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Back to features or closed compositions. ``minmax`` has no inverse: rows stay shares."""
        check_is_fitted(self)
        with np.errstate(divide="ignore"):
            logs = np.log(check_array(X, dtype=float, ensure_all_finite="allow-nan"))
        return self.embedding_.inverse(close_logs(logs))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The columns' own names, or ``axis0``, ``axis1``, ... where the map mixes them."""
        check_is_fitted(self)
        names = list(_check_feature_names_in(self, input_features))
        return np.array(self.embedding_.names(names, len(names) + (self.embed == "whiten")), object)
