"""A mixture for each class, joined by Bayes' rule."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from ssdmm.classes import called, prior_shares, threshold_column
from ssdmm.errors import InputError, listing
from ssdmm.estimators.base import MixtureBase
from ssdmm.estimators.calibration import Calibration
from ssdmm.estimators.checks import check_training, interval_ends
from ssdmm.estimators.class_scores import by_class, held_out_scores
from ssdmm.estimators.importance import importance
from ssdmm.estimators.mixture import Mixture
from ssdmm.estimators.summary import Summary
from ssdmm.estimators.table import Table, with_weights
from ssdmm.folds import units_of
from ssdmm.inference.diagnostics import Diagnostics
from ssdmm.inference.posterior import credible, log_mean
from ssdmm.inference.settings import Settings
from ssdmm.models.design import Covariate
from ssdmm.models.priors import Priors
from ssdmm.progress import progress_bar

# A component needs about this many rows for each column before its shape is more than noise.
_ROWS_A_COLUMN = 4
_CALIBRATION_ROWS = 50_000  # Three numbers are fitted to them; more add only time.


class MixtureClassifier(ClassifierMixin, MixtureBase):
    """Fits a ``Mixture`` to each class and classifies by Bayes' rule.

    It takes the arguments of ``Mixture``, and those below. Under the default priors, a class
    gets at most one component for every ``4 * (columns + 1)`` of its rows. With formulas or
    unlabelled rows, all classes are fitted as one mixture, in which a labelled row is confined to
    its class's components. Effects are then shared, and ``membership`` moves the classes' odds.

    Parameters
    ----------
    class_prior : "uniform", dict or sequence, optional
        The chance of each class before a row is seen. By default, its share of the training rows.
    threshold : float, optional
        Predict ``positive`` where its probability is at least this; by default the likeliest wins.
    positive : label, optional
        The class that ``threshold`` applies to. Of two, by default the one not named like
        "normal" or "healthy", and otherwise the later.
    calibrate : bool
        Whether to correct overconfidence, as measured on held-out training rows or groups.
    unlabelled : label, optional
        A label that means "not known", as None, NaN and "" always do.

    Attributes
    ----------
    classes_, class_prior_ : the labels, and their prior probabilities
    mixtures_ : the fitted ``Mixture`` of each class, in the order of ``classes_``
    converged_, diagnostics_ : whether all of them converged, and the verdict on each
    calibration_ : the correction, or ``None`` where it is off or the data are too few for it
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
        class_prior: Any = None,
        threshold: float | None = None,
        positive: Any = None,
        calibrate: bool = True,
        unlabelled: Any = None,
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
        self.class_prior = class_prior
        self.threshold = threshold
        self.positive = positive
        self.calibrate = calibrate
        self.unlabelled = unlabelled

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        unseen: Any = None,
        *,
        covariates: Any = None,
        limits: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Fit each class. Calibration keeps the rows of each of ``groups`` (patients) together.

        Where the features were trained on most of these rows, the mask ``unseen`` marks the others.
        Only those show how well new rows separate, so calibration scores them alone.
        """
        settings, rng = self._settings(), self._rng()
        self._forget()
        table = with_weights(self._read(X, covariates, limits, fitting=True), sample_weight)
        self._choose_counts(table)
        check_consistent_length(table.values, groups, unseen)
        counted = np.ones(len(table), bool) if table.weight is None else table.weight > 0
        units = None if groups is None else units_of(groups, len(table))
        labels = self._encode(y, table, counted)
        table = replace(table, known=labels, units=units)[counted]
        labels, unseen = (
            labels[counted],
            None if unseen is None else np.asarray(unseen, bool)[counted],
        )
        self.class_counts_ = np.bincount(labels + 1, table.weight)[1:]
        self._positive_index(), self.class_prior_  # Bad values fail before the fit.
        sizes = [self._components_for(count, len(table.columns)) for count in self.class_counts_]
        # Closing after min-max scaling has no Jacobian, so every class must share the one scale.
        scale = table if self.embed == "minmax" else None
        self.fits_ = self._fit_classes(table, labels, sizes, scale, settings, rng)
        self.calibration_ = self._calibrate(table, labels, unseen, rng) if self.calibrate else None
        self.converged_ = all(mixture.converged_ for mixture in self.fits_)
        for name, mixture in zip(self.classes_, self.fits_, strict=False):
            if not mixture.converged_:
                self._warn(f"Class {name}: " * (len(self.fits_) > 1) + mixture.diagnostics_.message)
        return self

    def _encode(self, y: Any, table: Table, counted: np.ndarray) -> np.ndarray:
        """Set ``classes_``, and return the number of each row's class, or -1."""
        if y is None:
            raise InputError("MixtureClassifier requires y to be passed, but the target y is None.")
        if isinstance(y, list | tuple) and pd.isna(np.array(y, object)).any():
            y = np.array(y, object)  # Beside text, NumPy would turn NaN into "nan".
        y = column_or_1d(y, warn=True)
        check_consistent_length(table.values, y)
        given = pd.Series(y, dtype=object)
        known = counted & ~(given.isna() | given.isin(["", self.unlabelled])).to_numpy()
        named = y[known] if known.all() else np.asarray(given[known].infer_objects())
        check_classification_targets(named)
        labels = np.full(len(y), -1)
        self.classes_, labels[known] = np.unique(named, return_inverse=True)
        if len(self.classes_) < 2:
            found = f"only one class, {self.classes_[0]}" if known.any() else "no label"
            raise InputError(
                f"The rows hold {found}. A classifier needs two or more; to cluster, use Mixture."
            )
        return labels

    def _components_for(self, rows: float, columns: int) -> int | str:
        """A small class gets fewer components, unless stated priors may count on their number."""
        if self.n_components == "auto" or (self.priors or Priors()).stated():
            return self.n_components
        return int(np.clip(rows // (_ROWS_A_COLUMN * (columns + 1)), 1, int(self.n_components)))

    def _mixture(self, components: int | str, **changes: Any) -> Mixture:
        shared = {name: getattr(self, name) for name in Mixture._get_param_names()}
        mixture = Mixture(**shared).set_params(n_components=components, **changes)
        for name in self.__dict__.keys() & {"n_features_in_", "feature_names_in_", "counting_"}:
            setattr(mixture, name, getattr(self, name))
        return mixture

    def _fit_classes(
        self,
        table: Table,
        labels: np.ndarray,
        sizes: list,
        scale: Table | None,
        settings: Settings,
        rng: np.random.Generator,
    ) -> list[Mixture]:
        """A mixture for each class, or one for all."""
        together = (labels < 0).any() or bool(self._formulas())
        own = [replace(table[labels == c], known=None) for c in range(len(sizes))]
        # Together, a class may lean on the others, and needs only a row for each component.
        for name, rows, size in zip(self.classes_, own, sizes, strict=True):
            try:
                if not together or size == "auto" or len(rows) < size:
                    check_training(rows, self.embed, 1 if size == "auto" else size, scale)
            except InputError as error:
                raise InputError(f"Class {name}: {error}") from None
        if not together:
            classes = progress_bar(range(len(sizes)), "Classes", show=self.progress)
            return [self._mixture(sizes[c])._fit(own[c], settings, rng, scale) for c in classes]
        if self.n_components == "auto":  # Each class's labelled rows choose its number, by BIC.
            plain = {"method": "ml", "location": None, "membership": None, "priors": None}
            quick, alone = replace(settings, method="ml"), self._mixture("auto", **plain)
            sizes = [alone._fit(rows, quick, rng, scale).n_components_ for rows in own]
        owner = np.repeat(np.arange(len(sizes)), sizes)
        joint = self._mixture(len(owner))._fit(table, settings, rng, scale, owner)
        if (labels < 0).any():
            sample, posterior = joint.density_.reading(table)[0], joint.density_.posterior
            shares = posterior.for_rows(len(table), 200).memberships(sample, self._cores)
            self.class_counts_ = np.bincount(owner, sample.weights @ shares)
        return [joint]

    def _calibrate(
        self, table: Table, labels: np.ndarray, unseen: np.ndarray | None, rng: np.random.Generator
    ) -> Calibration | None:
        kept = np.sort(rng.permutation(len(labels))[:_CALIBRATION_ROWS])
        table, labels, unseen = table[kept], labels[kept], None if unseen is None else unseen[kept]
        seed = int(rng.integers(2**31))
        scores = held_out_scores(self.fits_, self.class_counts_, table, unseen, seed)
        scored = np.isfinite(scores).all(1)
        if len(set(labels[scored])) < len(self.classes_):
            return None
        return Calibration.fit(scores[scored], labels[scored], table[scored].weight)

    def _predict(self, X: Any, covariates: Any, limits: Any, function: Any) -> np.ndarray:
        table = self._read(X, covariates, limits)
        densities = [mixture.density_ for mixture in self.fits_]
        return by_class(densities, self.class_counts_, table, function, self._cores)

    @cached_property
    def mixtures_(self) -> list[Mixture]:
        if (classes := self.fits_[0].density_.posterior.model.classes) is None:
            return self.fits_
        counts = enumerate(self.class_counts_)
        return [self.fits_[0]._of(np.flatnonzero(classes == c), round(rows)) for c, rows in counts]

    @property
    def n_components_(self) -> np.ndarray:
        return np.array([mixture.n_components_ for mixture in self.mixtures_])

    @property
    def covariates_(self) -> dict[str, Covariate]:
        return self.fits_[0].covariates_

    @property
    def diagnostics_(self) -> dict[Any, Diagnostics]:
        verdicts = (mixture.diagnostics_ for mixture in self.mixtures_)
        return dict(zip(self.classes_.tolist(), verdicts, strict=True))

    @property
    def class_prior_(self) -> np.ndarray:
        return prior_shares(self.classes_, self.class_counts_, self.class_prior)

    def _positive_index(self) -> int | None:
        return threshold_column(self.classes_.tolist(), self.threshold, self.positive)

    def _bayes(self, scores: np.ndarray) -> np.ndarray:
        corrected = self.calibration_(scores) if self.calibration_ else scores
        return special.log_softmax(corrected + np.log(self.class_prior_), axis=-1)

    def predict_log_proba(
        self, X: Any, *, covariates: Any = None, limits: Any = None
    ) -> np.ndarray:
        """The logarithm of ``predict_proba``."""
        return self._bayes(self._predict(X, covariates, limits, log_mean))

    def predict_proba(self, X: Any, *, covariates: Any = None, limits: Any = None) -> np.ndarray:
        """Each row's probability of each class, from the posterior predictive densities."""
        return np.exp(self.predict_log_proba(X, covariates=covariates, limits=limits))

    def predict(self, X: Any, *, covariates: Any = None, limits: Any = None) -> np.ndarray:
        """Each row's class."""
        return self.decide(self.predict_proba(X, covariates=covariates, limits=limits))

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        covariates: Any = None,
        limits: Any = None,
    ) -> float:
        """The share of the rows that ``predict`` gets right."""
        return accuracy_score(
            y, self.predict(X, covariates=covariates, limits=limits), sample_weight=sample_weight
        )

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The classes that ``predict`` gives to rows with these probabilities."""
        return self.classes_[called(probabilities, self._positive_index(), self.threshold)]

    def predict_interval(
        self, X: Any, prob: float = 0.9, *, covariates: Any = None, limits: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of a credible interval for each entry of ``predict_proba``."""
        ends = interval_ends(prob)

        def interval(scores: np.ndarray) -> np.ndarray:
            draws, estimate = np.exp(self._bayes(scores)), np.exp(self._bayes(log_mean(scores)))
            return credible(draws.mT, estimate.T, ends)

        both = self._predict(X, covariates, limits, interval)
        return both[..., 0], both[..., 1]

    def novelty(self, X: Any, *, covariates: Any = None, limits: Any = None) -> np.ndarray:
        """``Mixture.novelty`` under the class that finds each row the least strange."""
        table = self._read(X, covariates, limits)
        return np.min([mixture.novelty_(table, self._cores) for mixture in self.fits_], axis=0)

    def _draw_values(self, table: Table, count: int, rng: np.random.Generator) -> np.ndarray:
        """Each draw of a row comes from one class, by the probabilities of ``predict_proba``."""
        densities = [mixture.density_ for mixture in self.fits_]
        scores = self._bayes(by_class(densities, self.class_counts_, table, log_mean, self._cores))
        chosen = (scores + rng.gumbel(size=(count, *scores.shape))).argmax(-1)
        values = np.empty((count, *table.values.shape))
        for c in np.unique(chosen):
            rows, together = (chosen == c).any(0), len(self.fits_) == 1
            own = replace(table[rows], known=np.full(rows.sum(), c) if together else None)
            drawn = self.fits_[0 if together else c]._draw_values(own, count, rng)
            values[chosen == c] = drawn[chosen[:, rows] == c]
        return values

    def profiles(self, prob: float = 0.9, *, covariates: Any = None) -> pd.DataFrame:
        """``Mixture.profiles`` of each ``class``."""
        check_is_fitted(self)
        tables = [mixture.profiles(prob, covariates=covariates) for mixture in self.mixtures_]
        joined = pd.concat(tables, keys=self.classes_.tolist(), names=["class", None])
        return joined.reset_index(0).reset_index(drop=True)

    def effects(
        self, prob: float = 0.9, *, of: str | None = None, groups: bool = False
    ) -> pd.DataFrame:
        """``Mixture.effects``, with the ``class`` of each component."""
        check_is_fitted(self)
        table = self.fits_[0].effects(prob, of=of, groups=groups)
        table.insert(0, "class", np.repeat(self.classes_, self.n_components_)[table.component])
        return table

    def importance(self, prob: float = 0.9) -> pd.DataFrame:
        """``Mixture.importance`` between the classes, each the weighted mean of its components."""
        check_is_fitted(self)
        found = (mixture._levels() for mixture in self.mixtures_)
        means = [
            np.ma.average(np.ma.masked_invalid(own), 1, np.broadcast_to(w[..., None], own.shape))
            for w, own in found
        ]
        draws, columns = np.ma.stack(means, 1).filled(np.nan), self.fits_[0].columns_
        return importance(
            draws, self.embed != "whiten", self.classes_.tolist(), columns, interval_ends(prob)
        )

    def summary(self) -> Summary:
        """The classes and each one's mixture, for ``print`` or a notebook."""
        check_is_fitted(self)
        columns = {
            "rows": self.class_counts_.round().astype(int),
            "prior": self.class_prior_.round(3),
        }
        columns["converged"] = np.array([mixture.converged_ for mixture in self.mixtures_])
        note = "Probabilities are calibrated on held-out training rows."
        if not self.calibration_:
            reason = "a class has too few rows or groups" if self.calibrate else "calibrate=False"
            note = f"Probabilities are not calibrated: {reason}."
        parts = [
            Summary(f"Class {name}. " * (len(self.fits_) > 1) + summary.title, summary.blocks)
            for name, summary in zip(self.classes_, map(Mixture.summary, self.fits_), strict=False)
        ]
        if len(self.fits_) == 1:
            ends = np.cumsum(self.n_components_)
            columns["components"] = np.array(
                [listing(range(e - k, e)) for e, k in zip(ends, self.n_components_, strict=True)]
            )
        title = f"MixtureClassifier of {len(self.classes_)} classes"
        return Summary(title, [pd.DataFrame(columns, self.classes_), note, *parts])
