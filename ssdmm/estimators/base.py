"""The arguments that ``Mixture`` and ``MixtureClassifier`` share."""

import warnings
from numbers import Real
from typing import Any

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from ssdmm.errors import ConvergenceWarning, InputError
from ssdmm.estimators.checks import Table, check_choice, check_count, check_values, read_rows
from ssdmm.estimators.storage import Saveable
from ssdmm.inference.settings import METHODS, Settings
from ssdmm.models.embedding import COMPOSITIONAL, EMBEDS
from ssdmm.models.families import FAMILIES
from ssdmm.models.priors import Priors

# The concentration of the Dirichlet prior on the weights.
WEIGHT_PRIORS = {"dirichlet": 1.0, "sparse": 0.01}
MOST_COMPONENTS = 100


class MixtureBase(Saveable, BaseEstimator):
    """Checks the shared arguments and rows, and shows the fitted model."""

    family: str
    n_components: int | str
    method: str
    embed: str
    priors: Priors | None
    draws: int
    tune: int | None
    chains: int
    max_components: int
    weight_prior: str
    n_init: int
    patience: float
    n_jobs: int | None
    progress: bool
    random_state: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.embed in COMPOSITIONAL
        tags.input_tags.allow_nan = self._allows_gaps
        return tags

    @property
    def _allows_gaps(self) -> bool:
        support = getattr(FAMILIES.get(str(self.family)), "support", None)
        return self.embed == "closure" and support == "simplex"

    @property
    def _cores(self) -> int:
        return joblib.effective_n_jobs(self.n_jobs) if self.n_jobs else _free_cores()

    def _settings(self) -> Settings:
        """Check the arguments, and gather those that inference needs."""
        check_choice("family", self.family, FAMILIES)
        check_choice("method", self.method, METHODS)
        check_choice("embed", self.embed, EMBEDS)
        check_choice("weight_prior", self.weight_prior, WEIGHT_PRIORS)
        if self.n_components != "auto":
            check_count("n_components, unless 'auto',", self.n_components, 1, MOST_COMPONENTS)
        check_count("max_components", self.max_components, 1, MOST_COMPONENTS)
        check_count("draws", self.draws, 1, 1_000_000)
        check_count("tune", self.tune or 0, 0, 1_000_000)
        check_count("chains", self.chains, 1, 256)
        check_count("n_init", self.n_init, 1, 10_000)
        if not isinstance(self.patience, Real) or not 0 <= float(self.patience) <= 1e6:
            raise InputError(f"patience must be seconds, from 0 up, not {self.patience!r}.")
        if not isinstance(self.priors, Priors | None):
            raise InputError("priors must be None or ssdmm.Priors(alpha=(shape, rate), ...).")
        if self.weight_prior == "sparse" and self.method == "ml":
            raise InputError("weight_prior='sparse' needs a Bayesian method, such as 'gibbs'.")
        sizes = self.draws, self.tune, self.chains, self.n_init
        return Settings(self.method, *sizes, self._cores, self.progress, self.patience)

    def _rng(self, seed: Any = None) -> np.random.Generator:
        seed = self.random_state if seed is None else seed
        if isinstance(seed, np.random.Generator):
            return seed
        return np.random.default_rng(check_random_state(seed).randint(2**31))

    def _read(self, X: Any, *, fitting: bool = False) -> Table:
        if not fitting:
            check_is_fitted(self)
        table = read_rows(self, X, fitting=fitting)
        check_values(table, self.embed, self._allows_gaps)
        return table

    def _warn(self, message: str) -> None:
        warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def summary(self) -> Any:
        """The fitted model in words and tables, for ``print`` or a notebook."""
        raise NotImplementedError

    def __str__(self) -> str:
        return str(self.summary()) if self.__sklearn_is_fitted__() else repr(self)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "converged_")

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        summary = self.summary()
        return {"text/plain": str(summary), "text/html": summary._repr_html_()}

    @property
    def _repr_html_(self) -> Any:
        return self.summary()._repr_html_ if self.__sklearn_is_fitted__() else super()._repr_html_


def _free_cores() -> int:
    """Every core, except inside a worker of a parallel loop, which has only its own."""
    backend = joblib.parallel.get_active_backend()[0]
    return 1 if backend.nesting_level else joblib.cpu_count()
