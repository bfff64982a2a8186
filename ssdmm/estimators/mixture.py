"""A finite mixture, for clustering and for densities."""

import copy
import warnings
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from ssdmm.errors import InputError, listing
from ssdmm.estimators import counting, estimates, held_out, idata, predictive
from ssdmm.estimators.base import WEIGHT_PRIORS, MixtureBase
from ssdmm.estimators.census import Census
from ssdmm.estimators.checks import check_choice, check_count, check_training, interval_ends
from ssdmm.estimators.density import Density, Recipe
from ssdmm.estimators.describe import summarise
from ssdmm.estimators.fitting import fit_density
from ssdmm.estimators.importance import importance
from ssdmm.estimators.imputation import draw_values
from ssdmm.estimators.summary import Summary
from ssdmm.estimators.table import Table, as_frame, with_weights
from ssdmm.inference.posterior import Posterior, credible
from ssdmm.inference.settings import Settings, computing
from ssdmm.models.counts import observe
from ssdmm.models.design import Covariate, covariates_of
from ssdmm.models.embedding import COMPOSITIONAL
from ssdmm.models.families.counted import ScaledCounts
from ssdmm.models.priors import Priors, Resolved
from ssdmm.models.sample import Sample

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

_PRIOR_DRAWS = 2000
# With fewer rows a component shows its prior, and with fewer draws an SD is a guess.
_FEWEST_ROWS, _FEWEST_DRAWS = 3, 50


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
    correlation : {"auto", "none", "shared", "full"}
        For ``"ssd"``: independent parts, one covariance for all components, or one for each.
    tails : {"auto", "light", "heavy"}
        For ``"ssd"``. ``"auto"`` takes the simplest structure that the rows support, and
        ``correlation="none", tails="light"`` is the paper's model.
    counts : "auto" or bool
        Whether rows are multinomial counts, for the three Dirichlet families. ``"auto"`` takes
        whole numbers as counts where their totals vary and entries of 0, 1 and 2 are common.
        Counts have no correlation or heavy tails, and fix the SSD's ``a`` at 1.
    location, membership : str, optional
        Formulas of ``covariates`` for the components' location and for their weights, such as
        ``"depth + soil + (1 | site)"``. ``(depth | component)`` gives each component its own slope.
    max_components : int
        The most components that ``"auto"`` considers.
    weight_prior : {"dirichlet", "sparse"}
        ``"sparse"`` empties the components that the data do not need; see ``occupied_``.
    n_init : int
        Restarts of the search for modes.
    patience : float
        About how many processor seconds a sampler that fails its checks may spend on longer,
        more careful runs. 0 turns them off. The search for modes may take half as much again.
    n_jobs : int, optional
        Cores to use; by default all. The result does not depend on it.
    progress : bool
        Whether to show progress bars in a terminal or notebook.
    random_state : int, RandomState or None

    Attributes
    ----------
    idata_, model_ : the posterior for ArviZ, and the PyMC model
    n_components_, correlation_, tails_, counts_, parts_, priors_ : what was fitted
    covariates_ : the ``kind`` and ``levels`` of each covariate that prediction needs
    structures_ : the score of each structure that ``"auto"`` tried
    checks_ : the posterior predictive checks that the summary reports
    converged_, diagnostics_, modes_ : whether to trust it, and what the search for modes found
    selection_ : with ``"auto"``, the posterior over the number of components and other criteria
    occupied_ : the posterior number of components that hold a row
    n_zeros_, n_missing_, n_censored_ : zeros, blanks and non-detects among the training rows
    """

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
        correlation: str = "auto",
        tails: str = "auto",
        counts: bool | str = "auto",
        location: str | None = None,
        membership: str | None = None,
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
        self.correlation = correlation
        self.tails = tails
        self.counts = counts
        self.location = location
        self.membership = membership
        self.tune = tune
        self.max_components = max_components
        self.weight_prior = weight_prior
        self.n_init = n_init
        self.patience = patience
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        covariates: Any = None,
        limits: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Fit the rows of an array or DataFrame. In a composition, NaN is a missing part.

        ``covariates`` is a DataFrame of what the formulas name, and ``sample_weight`` says how
        many times each row counts. ``limits`` are detection limits in the units of ``X``, by column
        or by entry: where one is positive, an entry of 0 or below it is censored.
        """
        settings = self._settings()
        self._forget()
        table = with_weights(self._read(X, covariates, limits, fitting=True), sample_weight)
        self._choose_counts(table)
        self._fit(table, settings, self._rng())
        if not self.converged_:
            self._warn(self.diagnostics_.message)
        return self

    def _fit(
        self,
        table: Table,
        settings: Settings,
        rng: np.random.Generator,
        scale: Table | None = None,
        classes: np.ndarray | None = None,
    ) -> Self:
        """Fit checked rows, with the range of ``minmax`` from ``scale`` and components' classes."""
        table = table[np.ones(len(table), bool) if table.weight is None else table.weight > 0]
        formulas, self.columns_ = self._formulas(), table.columns
        if table.covariates is not None:  # Only what the model uses is kept, and can be saved.
            names = {name.lower() for formula in formulas.values() for name in formula.columns}
            used = [str(name).lower() in names for name in table.covariates]
            kept = replace(table, covariates=table.covariates.loc[:, used])
        else:
            kept = table
        auto = self.n_components == "auto"
        most = min(self.max_components, max(len(table) // 2, 1)) if auto else int(self.n_components)
        sizes = range(1, most + 1) if auto and self.weight_prior != "sparse" else [most]
        request = self._recipe, formulas, self.correlation, self.tails, sizes, classes
        found = fit_density(table, scale, *request, settings, rng)
        self.training_: Table | None = kept
        self.density_, self.structure_scores_, self.criteria_, result = found
        self.stats_, self.search_ = result.stats, result.modes
        self.diagnostics_, self.converged_ = result.diagnostics, result.diagnostics.converged
        return self

    @property
    def _recipe(self) -> Recipe:
        stated = {"weights": WEIGHT_PRIORS[self.weight_prior]} | (self.priors or Priors()).stated()
        most = self.max_components if self.n_components == "auto" else int(self.n_components)
        decorrelate = self._decorrelates(len(self.columns_))
        return Recipe(self.family, self.embed, stated, most, decorrelate, self.counts_)

    def _refit(self, table: Table, scale: Table, penalty: tuple[float, float]) -> Density:
        """The nearest mode for other rows; ``minmax`` takes its range from ``scale``."""
        with computing():
            check_training(table, self.embed, 1, scale if self.embed == "minmax" else None)
            embedding = self._recipe.embedding(table, scale)
            return self._recipe.refit(self.density_, embedding, table, penalty)

    def _of(self, components: np.ndarray, rows: int) -> Self:
        """A mixture of some of the components, which hold so many rows, to describe and score."""
        own = copy.copy(self)
        for name in ("occupancy_", "novelty_", "checks_", "idata_", "model_"):
            own.__dict__.pop(name, None)
        own.density_ = replace(self.density_, posterior=self._posterior.of(components))
        own.census_, own.checks_ = self.census_.of(components, rows), {}
        own.n_components, own.training_, own.search_ = len(components), None, {}
        return own

    @property
    def _posterior(self) -> Posterior:
        check_is_fitted(self)
        return self.density_.posterior

    def _training(self, need: str) -> Table:
        check_is_fitted(self)
        if self.training_ is None:
            raise InputError(
                f"{need} needs the training rows, which this model does not hold. Save it with "
                "include_data=True (ssdmm fit --include-data) to keep them."
            )
        return self.training_

    def __getstate__(self) -> dict[str, Any]:
        return {
            k: item for k, item in super().__getstate__().items() if k not in ("model_", "idata_")
        }

    @property
    def n_components_(self) -> int:
        return self.density_.posterior.model.components

    @property
    def correlation_(self) -> str:
        return self.density_.structure.correlation

    @property
    def tails_(self) -> str:
        return self.density_.structure.tails

    @property
    def structures_(self) -> pd.DataFrame:
        table = pd.DataFrame(self.structure_scores_, columns=["correlation", "tails", "score"])
        return table.set_index(["correlation", "tails"])

    @property
    def priors_(self) -> Resolved:
        return self.density_.posterior.model.priors

    @property
    def parts_(self) -> list[str]:
        width = self.density_.posterior.model.family.columns
        return self.density_.reading.embedding.names(self.columns_, width)

    @property
    def covariates_(self) -> dict[str, Covariate]:
        return covariates_of(self.density_.reading.designs.values())

    @property
    def n_zeros_(self) -> int:
        return self.census_.zeros

    @property
    def n_missing_(self) -> int:
        return self.census_.missing

    @property
    def n_censored_(self) -> int:
        return self.census_.censored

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
    def census_(self) -> Census:
        return Census.take(self.density_, self._training("census_"), self.embed in COMPOSITIONAL)

    @cached_property
    def checks_(self) -> dict[str, predictive.Check]:
        return predictive.check(self.density_, self._training("checks_"))

    @cached_property
    def novelty_(self) -> held_out.Novelty:
        return held_out.Novelty.fit(self._recipe, self.density_, self._training("novelty()"))

    @cached_property
    def occupancy_(self) -> np.ndarray:
        sample = self.density_.reading(self._training("occupied_"))[0]
        return np.bincount(self._posterior.occupied(sample, np.random.default_rng(0)))

    @property
    def occupied_(self) -> pd.Series:
        chances = pd.Series(self.occupancy_ / self.occupancy_.sum(), name="probability")
        return chances[chances > 0].rename_axis("occupied")

    @cached_property
    def idata_(self) -> "xr.DataTree":
        return idata.inference_data(self.density_, self.stats_, self.columns_, self.training_)

    @cached_property
    def model_(self) -> "pm.Model":
        return idata.pymc_model(self.density_, self._training("model_"), self._optimism)

    def inference_data(self, random_state: Any = None) -> "xr.DataTree":
        """A copy of ``idata_`` with every group that ArviZ's checks and comparisons read.

        It adds ``log_likelihood`` (as ``loo()`` has it), ``log_prior``, ``prior``,
        ``prior_predictive`` and ``posterior_predictive``. Here ``alpha`` is named ``alphas``,
        because ArviZ's sensitivity plots keep that name for an axis of their own.
        """
        table, rng = self._training("inference_data()"), self._rng(random_state)
        return idata.extended(self.idata_, self.density_, table, self._optimism, rng, self._cores)

    def score_samples(self, X: Any, *, covariates: Any = None, limits: Any = None) -> np.ndarray:
        """Each row's log posterior predictive density.

        For compositions it is a density over all closed parts but one, and under ``whiten`` over
        the features, so families can be compared. ``minmax`` gives no density of the features.
        For counts it is the log probability of the row, given its total.
        The intercept of a group that training did not have is integrated out.
        """
        table = self._read(X, covariates, limits)
        return self.density_.scores(table, self._cores)

    def score(
        self,
        X: Any,
        y: Any = None,
        *,
        covariates: Any = None,
        limits: Any = None,
        sample_weight: Any = None,
    ) -> float:
        """The mean of ``score_samples``."""
        return float(
            np.average(
                self.score_samples(X, covariates=covariates, limits=limits), weights=sample_weight
            )
        )

    def predict_proba(self, X: Any, *, covariates: Any = None, limits: Any = None) -> np.ndarray:
        """Each row's probability of each component, averaged over the posterior."""
        sample = self._sample(X, covariates, limits)
        return self._posterior.memberships(sample, self._cores)

    def predict(self, X: Any, *, covariates: Any = None, limits: Any = None) -> np.ndarray:
        """Each row's most probable component."""
        return self.predict_proba(X, covariates=covariates, limits=limits).argmax(1)

    def fit_predict(
        self,
        X: Any,
        y: Any = None,
        *,
        covariates: Any = None,
        limits: Any = None,
        sample_weight: Any = None,
    ) -> np.ndarray:
        """``fit``, then ``predict`` on the same rows."""
        self.fit(X, covariates=covariates, limits=limits, sample_weight=sample_weight)
        return self.predict(X, covariates=covariates, limits=limits)

    def predict_interval(
        self, X: Any, prob: float = 0.9, *, covariates: Any = None, limits: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of a credible interval for each entry of ``predict_proba``."""
        ends, sample = interval_ends(prob), self._sample(X, covariates, limits)
        both = self._posterior.reduce(
            sample, lambda _, shares: credible(shares, shares.mean(0), ends), self._cores
        )
        return both[..., 0], both[..., 1]

    def _sample(self, X: Any, covariates: Any, limits: Any) -> Sample:
        table = self._read(X, covariates, limits)
        return self.density_.reading(table)[0]

    def novelty(self, X: Any, *, covariates: Any = None, limits: Any = None) -> np.ndarray:
        """The share of held-out training rows that the model finds more typical than each row.

        Above 0.99, a row is unlike the training rows; at 1, it is unlike all of them.
        """
        table = self._read(X, covariates, limits)
        return self.novelty_(table, self._cores)

    def _draw_values(self, table: Table, count: int, rng: np.random.Generator) -> np.ndarray:
        return draw_values(self._posterior, self.density_.reading(table)[0], count, rng)

    def _at(self, covariates: Any, rows: int | None) -> Sample:
        """Empty rows with these covariates, or by default at their means and in new groups."""
        check_is_fitted(self)
        if rows is not None:
            check_count("n_samples", rows, 1, 10**9)
        reading = self.density_.reading
        if covariates is None:
            return reading.average(rows or 1)
        frame = as_frame(covariates)
        if rows is not None and len(frame) not in (1, rows):
            raise InputError(f"Give covariates for one row, or for each of the {rows:,} samples.")
        sample = Sample(
            np.empty((len(frame), 0)), terms={n: d(frame) for n, d in reading.designs.items()}
        )
        return sample[np.arange(rows or len(frame)) % len(frame)]

    def sample(
        self,
        n_samples: int | None = None,
        random_state: Any = None,
        *,
        covariates: Any = None,
        totals: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows from the posterior predictive distribution, and their components.

        There is one for each row of ``covariates``, unless ``n_samples`` repeats a single row.
        Without covariates, rows are at their means and in new groups. Counts add up to ``totals``,
        which by default are like those of the training rows.
        """
        at = self._at(covariates, n_samples)
        return self._simulate(self._posterior, at, totals, self._rng(random_state))

    def sample_prior(
        self,
        n_samples: int | None = None,
        random_state: Any = None,
        *,
        covariates: Any = None,
        totals: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same, from the prior predictive distribution."""
        at, rng = self._at(covariates, n_samples), self._rng(random_state)
        draws = self._posterior.model.draw_prior(rng, (1, min(len(at), _PRIOR_DRAWS)))
        return self._simulate(replace(self._posterior, draws=draws), at, totals, rng)

    def _simulate(
        self, posterior: Posterior, at: Sample, totals: Any, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        (values, labels), family = posterior.simulate(at, rng), posterior.model.family
        if isinstance(family, ScaledCounts):
            totals = rng.choice(family.pilot.totals, len(at)) if totals is None else totals
            at = replace(at, counts=counting.totals_for(totals, len(at)))
        elif totals is not None:
            raise InputError("totals are for a model of counts, and this one gives shares.")
        return self.density_.reading.embedding.rows(observe(at, values, rng)), labels

    def profiles(self, prob: float = 0.9, *, covariates: Any = None) -> pd.DataFrame:
        """Each component's typical row, in the user's columns, with a credible interval.

        A part that is blank in all of a component's rows is NaN, and one that is zero in all of
        them is 0. Where there are such gaps, ``presence`` is the chance that a part is not zero.
        With non-detects, ``detected`` is the share of the component's rows above the limit.
        Given ``covariates``, there is a profile and a ``weight`` for each ``row`` of them.
        """
        ends, at = interval_ends(prob), self._at(covariates, None)
        table = estimates.profiles(self.density_, self.census_, self.columns_, at, ends)
        return table.drop(columns=["row", "weight"]) if covariates is None else table

    def effects(
        self, prob: float = 0.9, *, of: str | None = None, groups: bool = False
    ) -> pd.DataFrame:
        """What one unit of each term does, in centred log-ratios, with a credible interval.

        ``of`` is ``"location"``, the default where there is one, or ``"membership"``. Features
        that are no composition keep their units. ``groups`` adds each group's intercept.
        """
        check_is_fitted(self)
        of, ends = (
            of or ("membership" if self.location is None and self.membership else "location"),
            interval_ends(prob),
        )
        check_choice("of", of, ("location", "membership"))
        if of == "membership":
            return estimates.membership_effects(self.density_, groups, ends)
        composition = self.embed != "whiten"
        return estimates.location_effects(self.density_, self.columns_, composition, groups, ends)

    def importance(self, prob: float = 0.9) -> pd.DataFrame:
        """Each part's ``probability`` of differing between the components that hold rows.

        ``size``, with its interval, is the log of the ratio between the ``highest`` and ``lowest``
        of them, relative to the parts that do not differ; for features, their plain difference.
        """
        weights, levels = self._levels()
        if len(held := np.flatnonzero(weights.mean(0) * self.census_.rows >= _FEWEST_ROWS)) < 2:
            raise InputError("importance() compares components, but only one of them holds rows.")
        ends, composition = interval_ends(prob), self.embed != "whiten"
        return importance(levels[:, held], composition, held.tolist(), self.columns_, ends)

    def _levels(self) -> tuple[np.ndarray, np.ndarray]:
        if len(self._posterior) < _FEWEST_DRAWS:
            raise InputError(
                f"importance() needs {_FEWEST_DRAWS} posterior draws. Fit with method='nuts'."
            )
        return estimates.levels(self.density_, self.census_, self.embed != "whiten")

    def loo(self) -> Any:
        """ArviZ's leave-one-out estimate, pointwise. A warning names any influential rows.

        What a map gained from seeing the rows is measured on held-out folds, and taken off.
        """
        from ssdmm.inference.comparison.loo import FEWEST_DRAWS, loo

        if len(self._posterior) < FEWEST_DRAWS:
            raise InputError(
                f"loo() needs {FEWEST_DRAWS} posterior draws. Fit with method='nuts', 'gibbs' or "
                "'laplace', or compare maximum-likelihood fits by score() on held-out rows."
            )
        table = self._training("loo()")
        sample, jacobian = self.density_.reading(table)
        result = loo(self._posterior, sample, jacobian - self._optimism, table.rows, self._cores)
        order = np.argsort(-result.pareto_k.values)[: int((result.pareto_k > result.good_k).sum())]
        if len(order):
            warnings.warn(
                f"Pareto k is above {result.good_k:.2f} for row {listing(table.rows[order], 10)}. "
                "These rows sway the fit, so LOO is unreliable for them: check them for errors, "
                "or compare models by cross-validation.",
                stacklevel=2,
            )
        return result

    @cached_property
    def _optimism(self) -> float:
        return held_out.optimism(self._recipe, self.density_, self._training("loo()"))

    def summary(self) -> Summary:
        """The components, priors and convergence, for ``print`` or a notebook."""
        check_is_fitted(self)
        return summarise(self)
