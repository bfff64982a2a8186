"""The arguments that ``Mixture`` and ``MixtureClassifier`` share."""

import warnings
from functools import cached_property, partial
from numbers import Real
from typing import Any

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from ssdmm.data.parts import check_parts
from ssdmm.errors import ConvergenceWarning, InputError
from ssdmm.estimators import counting
from ssdmm.estimators.candidates import can_correlate
from ssdmm.estimators.checks import check_choice, check_count, check_values
from ssdmm.estimators.imputation import filled, like_given
from ssdmm.estimators.table import Table, read_rows, with_covariates
from ssdmm.inference.settings import METHODS, Settings
from ssdmm.models.embedding import COMPOSITIONAL, EMBEDS
from ssdmm.models.families import CORRELATIONS, FAMILIES, TAILS
from ssdmm.models.formula import Formula, parse
from ssdmm.models.priors import Priors
from ssdmm.storage import Saveable

# The concentration of the Dirichlet prior on the weights.
WEIGHT_PRIORS = {"dirichlet": 1.0, "sparse": 0.01}
MOST_COMPONENTS = 100
# To confirm its best mode the search may take this many seconds, and half of the patience; or a
# tenth for maximum likelihood, which is meant to be quick.
_LEAST_SEARCH = 0.5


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
    correlation: str
    tails: str
    counts: bool | str
    location: str | None
    membership: str | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.embed in COMPOSITIONAL
        tags.input_tags.allow_nan = self._allows_gaps(2)
        return tags

    def _decorrelates(self, columns: int) -> bool:
        """Whether the map removes the correlations, for want of a model of them."""
        parts = columns + (self.embed == "whiten")
        return not can_correlate(self.family, self.correlation, parts)

    def _allows_gaps(self, columns: int) -> bool:
        support = getattr(FAMILIES.get(str(self.family)), "support", None)
        only_closes = self.embed == "logratio" and not self._decorrelates(columns)
        return support == "simplex" and (self.embed == "closure" or only_closes)

    def _formulas(self) -> dict[str, Formula]:
        texts = {"location": self.location, "membership": self.membership}
        return {name: parse(text, name) for name, text in texts.items() if text is not None}

    @property
    def _cores(self) -> int:
        return joblib.effective_n_jobs(self.n_jobs) if self.n_jobs else _free_cores()

    def _settings(self) -> Settings:
        """Check the arguments, and gather those that inference needs."""
        check_choice("family", self.family, FAMILIES)
        check_choice("method", self.method, METHODS)
        check_choice("embed", self.embed, EMBEDS)
        check_choice("weight_prior", self.weight_prior, WEIGHT_PRIORS)
        check_choice("correlation", self.correlation, ("auto", *CORRELATIONS))
        check_choice("tails", self.tails, ("auto", *TAILS))
        counting.check_argument(self.counts, self.family, self.embed)
        if self.family != "ssd" and {self.correlation, self.tails} - {"auto", "none", "light"}:
            raise InputError(f"correlation and tails are parts of family='ssd', not {self.family}.")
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
        share = 0.1 if self.method == "ml" else 0.5
        seconds = self.patience, _LEAST_SEARCH + share * self.patience
        return Settings(self.method, *sizes, self._cores, self.progress, *seconds)

    def _rng(self, seed: Any = None) -> np.random.Generator:
        seed = self.random_state if seed is None else seed
        if isinstance(seed, np.random.Generator):
            return seed
        return np.random.default_rng(check_random_state(seed).randint(2**31))

    def _read(self, X: Any, covariates: Any, limits: Any = None, *, fitting: bool = False) -> Table:
        if not fitting:
            check_is_fitted(self)
        table = read_rows(self, X, fitting=fitting, limits=limits)
        check_values(table, self.embed, self._allows_gaps(len(table.columns)))
        if fitting and self.embed in COMPOSITIONAL:
            check_parts(table.values, table.columns if hasattr(self, "feature_names_in_") else None)
        if not fitting and self.counts_:
            counting.check_counts(table)
        if covariates is None:
            return table
        if self.location is None and self.membership is None:
            raise InputError(
                "There are covariates, but no formula that uses them. Give location= or "
                "membership=, such as location='depth', or leave the covariates out."
            )
        return with_covariates(table, X, covariates)

    def _choose_counts(self, table: Table) -> None:
        """Settle whether the training rows are counts."""
        self.counting_ = counting.choose(table, self.counts, self.family, self.embed)
        stated = (self.priors or Priors()).stated()
        counting.check_structure(self.counting_, self.correlation, self.tails, stated)
        if self.counts_:
            counting.check_counts(table)

    @property
    def counts_(self) -> bool:
        return self.counting_.counts

    def impute(
        self,
        X: Any,
        *,
        limits: Any = None,
        covariates: Any = None,
        draws: int | None = None,
        random_state: Any = None,
    ) -> Any:
        """``X``, in its own units, with its blanks and non-detects filled and the rest untouched.

        Each gets its posterior geometric mean, given the row's other parts; a blank gets 0 where
        its part is more likely absent. ``draws`` gives so many random completions instead, as an
        array ``(draw, row, column)``, for multiple imputation.
        """
        if draws is not None:
            check_count("draws", draws, 1, 100_000)
        table = self._read(X, covariates, limits)
        if self.counts_:
            advice = "A model of counts fills none. Fit with counts=False (--counts no) for shares."
            table.refuse(table.unknown, "Missing parts (NaN)", advice)
        values = filled(table, partial(self._draw_values, rng=self._rng(random_state)), draws)
        return like_given(X, table, values, draws is not None)

    def _draw_values(self, table: Table, count: int, rng: np.random.Generator) -> np.ndarray:
        """Log values ``(draw, row, part)`` with every gap drawn, as shares of the measured sum."""
        raise NotImplementedError

    def _forget(self) -> None:
        for name in self.__dict__.keys() - self.get_params(deep=False).keys():
            if name.endswith("_") or isinstance(getattr(type(self), name, 0), cached_property):
                del self.__dict__[name]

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
