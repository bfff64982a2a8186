"""A finite mixture, for clustering and for densities."""

import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from ssdmm.errors import InputError, listing
from ssdmm.estimators import describe
from ssdmm.estimators.base import WEIGHT_PRIORS, MixtureBase
from ssdmm.estimators.checks import Table, check_count, check_training, interval_ends
from ssdmm.inference.fit import fit
from ssdmm.inference.posterior import Posterior, log_mean
from ssdmm.inference.selection import select
from ssdmm.inference.settings import Settings, computing
from ssdmm.models.embedding import COMPOSITIONAL, Embedding
from ssdmm.models.families import FAMILIES
from ssdmm.models.priors import WEIGHTS, Priors
from ssdmm.models.target import Target

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

MOST_STORED = 1_000_000_000
_NOVELTY_ROWS = 2000


class Mixture(DensityMixin, MixtureBase):
    """A Bayesian mixture of shifted-scaled Dirichlet distributions, or of a rival family.

    Parameters
    ----------
    family : {"ssd", "scaled-dirichlet", "dirichlet", "gamma", "gaussian", "logistic-normal"}
    n_components : int or "auto"
        ``"auto"`` takes the most probable number, from 1 to ``max_components``.
    method : {"nuts", "gibbs", "ml", "laplace"}
    embed : {"closure", "logratio", "whiten", "minmax"}
        The map onto the simplex. Under the first two, rows are compositions.
    priors : Priors, optional
        Any prior left out is scaled to the data.
    draws, tune, chains : int
        Draws and warm-up iterations a chain. ``tune=None`` suits the method.
    max_components : int
        The most components that ``"auto"`` considers.
    weight_prior : {"dirichlet", "sparse"}
        ``"sparse"`` empties the components that the data do not need; see ``occupied_``.
    n_init : int
        Restarts of the search for modes.
    patience : float
        About how many processor seconds a sampler that fails its checks may spend on longer,
        more careful runs. 0 turns them off.
    n_jobs : int, optional
        Cores to use; by default all. The result does not depend on it.
    progress : bool
        Whether to show progress bars in a terminal or notebook.
    random_state : int, RandomState or None

    Attributes
    ----------
    idata_, model_ : the posterior for ArviZ, and the PyMC model
    n_components_, parts_, priors_ : what was fitted
    converged_, diagnostics_, modes_ : whether to trust it, and what the search for modes found
    selection_ : with ``"auto"``, the posterior over the number of components and other criteria
    occupied_ : the posterior number of components that hold a row
    n_zeros_, n_missing_ : zero and missing parts among the training rows
    """

    _stored = (
        "n_features_in_",
        "feature_names_in_",
        "columns_",
        "rows_",
        "training_",
        "embedding_",
        "zero_parts_",
        "priors_",
        "variance_",
        "draws_",
        "stats_",
        "search_",
        "criteria_",
        "diagnostics_",
        "converged_",
    )

    def __init__(
        self,
        family: str = "ssd",
        n_components: int | str = 3,
        method: str = "nuts",
        embed: str = "closure",
        priors: Priors | None = None,
        draws: int = 1000,
        chains: int = 4,
        random_state: Any = 0,
        *,
        tune: int | None = None,
        max_components: int = 8,
        weight_prior: str = "dirichlet",
        n_init: int = 10,
        patience: float = 10.0,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        self.family = family
        self.n_components = n_components
        self.method = method
        self.embed = embed
        self.priors = priors
        self.draws = draws
        self.chains = chains
        self.random_state = random_state
        self.tune = tune
        self.max_components = max_components
        self.weight_prior = weight_prior
        self.n_init = n_init
        self.patience = patience
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the rows of an array or DataFrame. In a composition, NaN is a missing part."""
        settings = self._settings()
        self._forget()
        self._fit(self._read(X, fitting=True), settings, self._rng())
        if not self.converged_:
            self._warn(self.diagnostics_.message)
        return self

    def _forget(self) -> None:
        for name in self.__dict__.keys() - self.get_params(deep=False).keys():
            if name.endswith("_") or isinstance(getattr(type(self), name, 0), cached_property):
                del self.__dict__[name]

    def _fit(
        self, table: Table, settings: Settings, rng: np.random.Generator, scale: Table | None = None
    ) -> Self:
        """Fit checked rows; ``minmax`` takes its range from ``scale`` where that is given."""
        auto = self.n_components == "auto"
        most = min(self.max_components, len(table.values) // 2) if auto else int(self.n_components)
        check_training(table, self.embed, 1 if auto else most, scale)
        kind = FAMILIES[self.family]
        with computing():
            embedding, values = Embedding.fit(
                table.values, self.embed, kind.support, (scale or table).values, most
            )
            family = kind(values.shape[1], np.flatnonzero(np.isneginf(values).any(0)).tolist())
            self._check_size(sum(law.size for law in family.variables.values()) * most)
            variance = family.cluster_variance(values)
            defaults = {"weights": WEIGHT_PRIORS[self.weight_prior]}
            defaults |= family.default_priors(values, variance)

            def target_for(components: int) -> Target:
                priors = family.resolve_priors(self.priors or Priors(), defaults, components)
                return Target(family, priors, values, variance)

            self.criteria_: dict[str, list] | None = None
            if auto and self.weight_prior != "sparse":
                jacobian = embedding.forward(table.values)[1]
                result, self.criteria_ = select(target_for, most, jacobian, settings, rng)
            else:
                result = fit(target_for(most), settings, rng)

        self.columns_, self.rows_, self.training_ = table.columns, table.rows, table.values.copy()
        self.embedding_, self.zero_parts_, self.variance_ = embedding, family.zero_parts, variance
        self.priors_, self.draws_ = result.target.priors, result.target.linked(result.positions)
        self.stats_, self.search_, self.diagnostics_ = (
            result.stats,
            result.modes,
            result.diagnostics,
        )
        self.converged_ = result.diagnostics.converged
        self.__dict__["_posterior"] = Posterior(result.target, self.draws_)
        return self

    def _check_size(self, parameters: int) -> None:
        draws = 1 if self.method == "ml" else self.draws * self.chains
        if parameters * draws > MOST_STORED:
            raise InputError(
                f"{draws:,} draws of {parameters:,} parameters are more than {MOST_STORED:,} "
                "numbers. Ask for fewer draws, components or columns."
            )

    @cached_property
    def _posterior(self) -> Posterior:
        check_is_fitted(self)
        values = self.embedding_.forward(self.training_)[0]
        family = FAMILIES[self.family](values.shape[1], self.zero_parts_)
        return Posterior(Target(family, self.priors_, values, self.variance_), self.draws_)

    def __getstate__(self) -> dict[str, Any]:
        derived = ("_posterior", "model_", "idata_")
        return {key: item for key, item in super().__getstate__().items() if key not in derived}

    @property
    def n_components_(self) -> int:
        return self.draws_["weights"].shape[-1]

    @property
    def parts_(self) -> list[str]:
        return self.embedding_.names(self.columns_, len(self.variance_))

    @property
    def n_zeros_(self) -> int:
        return int((self.training_ == 0).sum()) if self.embed in COMPOSITIONAL else 0

    @property
    def n_missing_(self) -> int:
        return int(np.isnan(self.training_).sum())

    @property
    def modes_(self) -> pd.DataFrame:
        return pd.DataFrame(self.search_).rename_axis("mode")

    @property
    def selection_(self) -> pd.DataFrame:
        if self.criteria_ is None:
            raise AttributeError("selection_ needs n_components='auto'.")
        index = pd.RangeIndex(1, len(self.criteria_["bic"]) + 1, name="n_components")
        return pd.DataFrame(self.criteria_, index)

    @cached_property
    def occupied_(self) -> pd.Series:
        counts = pd.Series(self._posterior.occupied(np.random.default_rng(0)), name="occupied")
        return counts.value_counts(normalize=True).sort_index().rename("probability")

    @cached_property
    def idata_(self) -> "xr.DataTree":
        return describe.inference_data(self._posterior, self.stats_, self.parts_)

    @cached_property
    def model_(self) -> "pm.Model":
        from ssdmm.models.declare import declare

        return declare(self._posterior.target, self.parts_)

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log posterior predictive density.

        For compositions it is a density over all closed parts but one, and under ``whiten`` over
        the features, so families can be compared. ``minmax`` gives no density of the features.
        """
        return self._scores(self._read(X).values)

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        values, jacobian = self.embedding_.forward(rows)
        return jacobian + self._posterior.reduce(values, lambda d, _: log_mean(d), self._cores)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of ``score_samples``."""
        return float(self.score_samples(X).mean())

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each component, averaged over the posterior."""
        values = self._embed(X)
        return self._posterior.reduce(values, lambda _, shares: shares.mean(0).T, self._cores)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable component."""
        return self.predict_proba(X).argmax(1)

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """``fit``, then ``predict`` on the same rows."""
        return self.fit(X).predict(X)

    def predict_interval(self, X: Any, prob: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of a credible interval for each entry of ``predict_proba``."""
        ends, values = interval_ends(prob), self._embed(X)
        both = self._posterior.reduce(
            values, lambda _, shares: credible(shares, shares.mean(0), ends), self._cores
        )
        return both[..., 0], both[..., 1]

    def _embed(self, X: Any) -> np.ndarray:
        rows = self._read(X).values
        return self.embedding_.forward(rows)[0]

    def novelty(self, X: Any) -> np.ndarray:
        """The share of training rows that the model finds more typical than each row.

        Above 0.99, a row is unlike the training rows; at 1, it is unlike all of them.
        """
        return self._novelty(self._read(X).values)

    def _novelty(self, rows: np.ndarray) -> np.ndarray:
        return 1 - np.searchsorted(self._usual, self._typicality(rows), "right") / len(self._usual)

    def _typicality(self, rows: np.ndarray) -> np.ndarray:
        # The density is taken of the logarithms. That of shares soars near the simplex's edge,
        # where it would make the strangest rows look the most usual.
        posterior, values = self._posterior, self.embedding_.forward(rows)[0]
        scores = posterior.reduce(values, lambda d, _: log_mean(d), self._cores, most_draws=200)
        return scores - posterior.target.family.log_measure(values)

    @cached_property
    def _usual(self) -> np.ndarray:
        return np.sort(
            self._typicality(self.training_[:: 1 + len(self.training_) // _NOVELTY_ROWS])
        )

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Rows from the posterior predictive distribution, and their components."""
        check_count("n_samples", n_samples, 1, 10**9)
        values, labels = self._posterior.simulate(n_samples, self._rng(random_state))
        return self.embedding_.inverse(values), labels

    def sample_prior(
        self, n_samples: int = 1, random_state: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows from the prior predictive distribution, and their components."""
        check_count("n_samples", n_samples, 1, 10**9)
        target, rng = self._posterior.target, self._rng(random_state)
        leading, draws = (1, min(n_samples, 2000)), {}
        for name, law in {"weights": WEIGHTS, **target.family.variables}.items():
            prior = tuple(np.broadcast_to(a, leading + a.shape) for a in self.priors_[name])
            draws[name] = law.draw(prior, rng)
        values, labels = Posterior(target, draws).simulate(n_samples, rng)
        return self.embedding_.inverse(values), labels

    def profiles(self, prob: float = 0.9) -> pd.DataFrame:
        """Each component's typical row, in the user's columns, with a credible interval."""
        ends = interval_ends(prob)
        return describe.profiles(self._posterior, self.embedding_, self.columns_, ends)

    def loo(self) -> Any:
        """ArviZ's leave-one-out estimate, pointwise. A warning names any influential rows."""
        from ssdmm.inference.loo import FEWEST_DRAWS, loo

        if self._posterior.flat["weights"].shape[0] < FEWEST_DRAWS:
            raise InputError(
                f"loo() needs {FEWEST_DRAWS} posterior draws. Fit with method='nuts', 'gibbs' or "
                "'laplace', or compare maximum-likelihood fits by score() on held-out rows."
            )
        jacobian = self.embedding_.forward(self.training_)[1]
        result = loo(self._posterior, jacobian, self.rows_, self._cores)
        order = np.argsort(-result.pareto_k.values)[: int((result.pareto_k > result.good_k).sum())]
        if len(order):
            warnings.warn(
                f"Pareto k is above {result.good_k:.2f} for row {listing(self.rows_[order], 10)}. "
                "These rows sway the fit, so LOO is unreliable for them: check them for errors, "
                "or compare models by cross-validation.",
                stacklevel=2,
            )
        return result

    def summary(self) -> describe.Summary:
        """The components, priors and convergence, for ``print`` or a notebook."""
        check_is_fitted(self)
        return describe.summarise(self)


def credible(draws: np.ndarray, estimate: np.ndarray, ends: list[float]) -> np.ndarray:
    """Intervals ``(row, K, 2)`` from draws ``(draw, K, row)``, widened to hold the estimate."""
    # A vectorised sort is quicker than the partitions that np.quantile would need without it.
    lower, upper = np.quantile(np.sort(np.ascontiguousarray(draws.T)), ends, axis=-1)
    return np.stack([np.minimum(lower, estimate.T), np.maximum(upper, estimate.T)], axis=-1)
