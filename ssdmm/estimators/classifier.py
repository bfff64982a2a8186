"""One mixture for each class, joined by Bayes' rule."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from ssdmm.classes import called, threshold_column
from ssdmm.errors import InputError, listing
from ssdmm.estimators.base import MixtureBase
from ssdmm.estimators.calibration import Calibration
from ssdmm.estimators.checks import Table, check_training, interval_ends
from ssdmm.estimators.describe import Summary
from ssdmm.estimators.mixture import Mixture, credible
from ssdmm.folds import inner_folds
from ssdmm.inference.diagnostics import Diagnostics
from ssdmm.inference.posterior import in_blocks, log_mean
from ssdmm.inference.settings import Settings
from ssdmm.models.priors import Priors
from ssdmm.progress import progress_bar

_FOLDS = 5
_ROWS_A_COLUMN = 4
_CALIBRATION_ROWS = 50_000


class MixtureClassifier(ClassifierMixin, MixtureBase):
    """Fits a ``Mixture`` to each class and classifies by Bayes' rule.

    It takes the arguments of ``Mixture``, and those below. Under the default priors, a class
    gets at most one component for every ``4 * (columns + 1)`` of its rows.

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

    Attributes
    ----------
    classes_, class_prior_ : the labels, and their prior probabilities
    mixtures_ : the fitted ``Mixture`` of each class, in the order of ``classes_``
    converged_, diagnostics_ : whether all of them converged, and the verdict on each
    calibration_ : the correction, or ``None`` where it is off or the data are too few for it
    """

    _stored = (
        "n_features_in_",
        "feature_names_in_",
        "classes_",
        "class_counts_",
        "mixtures_",
        "calibration_",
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
        class_prior: Any = None,
        threshold: float | None = None,
        positive: Any = None,
        calibrate: bool = True,
    ) -> None:
        shared: dict[str, Any] = {"tune": tune, "max_components": max_components, "n_init": n_init}
        shared |= {"weight_prior": weight_prior, "patience": patience}
        shared |= {"n_jobs": n_jobs, "progress": progress}
        first = family, n_components, method, embed, priors, draws, chains, random_state
        Mixture.__init__(self, *first, **shared)
        self.class_prior = class_prior
        self.threshold = threshold
        self.positive = positive
        self.calibrate = calibrate

    def fit(self, X: Any, y: Any, groups: Any = None, unseen: Any = None) -> Self:
        """Fit each class. Calibration keeps the rows of each of ``groups`` (patients) together.

        Where the features were trained on most of these rows, the mask ``unseen`` marks the others.
        Only those show how well new rows separate, so calibration scores them alone.
        """
        settings, rng = self._settings(), self._rng()
        self.__dict__.pop("converged_", None)
        table = self._read(X, fitting=True)
        labels = self._encode(y, table)
        self._positive_index(), self.class_prior_  # Bad values fail before the fit.
        check_consistent_length(labels, groups, unseen)
        sizes = [self._components_for(count, len(table.columns)) for count in self.class_counts_]
        # Closing after min-max scaling has no Jacobian, so every class must share the one scale.
        shared = table if self.embed == "minmax" else None
        for c, name in enumerate(self.classes_):
            least = 1 if sizes[c] == "auto" else int(sizes[c])
            try:
                check_training(table[labels == c], self.embed, least, shared)
            except InputError as error:
                raise InputError(f"Class {name}: {error}") from None

        self.mixtures_ = [
            self._mixture(sizes[c])._fit(table[labels == c], settings, rng, shared)
            for c in progress_bar(range(len(self.classes_)), "Classes", show=self.progress)
        ]
        self.calibration_ = None
        if self.calibrate:
            self.calibration_ = self._calibrate(table, labels, groups, unseen, settings, rng)
        self.converged_ = all(mixture.converged_ for mixture in self.mixtures_)
        for name, verdict in self.diagnostics_.items():
            if not verdict.converged:
                self._warn(f"Class {name}: {verdict.message}")
        return self

    def _encode(self, y: Any, table: Table) -> np.ndarray:
        if y is None:
            raise InputError("MixtureClassifier requires y to be passed, but the target y is None.")
        y = column_or_1d(y, warn=True)
        check_consistent_length(table.values, y)
        if (blank := pd.isna(y)).any():
            raise InputError(f"Row {listing(table.rows[blank])} has no label (NaN). Drop it.")
        check_classification_targets(y)
        self.classes_, labels, self.class_counts_ = np.unique(
            y, return_inverse=True, return_counts=True
        )
        if len(self.classes_) < 2:
            raise InputError(
                f"The rows hold only one class, {self.classes_[0]}. A classifier needs two or "
                "more; to cluster, use Mixture."
            )
        return labels

    def _components_for(self, rows: int, columns: int) -> int | str:
        """A small class gets fewer components, unless stated priors may count on their number."""
        if self.n_components == "auto" or self.priors is not None:
            return self.n_components
        return int(np.clip(rows // (_ROWS_A_COLUMN * (columns + 1)), 1, int(self.n_components)))

    def _mixture(self, components: int | str) -> Mixture:
        shared = {name: getattr(self, name) for name in Mixture._get_param_names()}
        mixture = Mixture(**shared).set_params(n_components=components)
        for name in self.__dict__.keys() & {"n_features_in_", "feature_names_in_"}:
            setattr(mixture, name, getattr(self, name))
        return mixture

    def _calibrate(
        self,
        table: Table,
        labels: np.ndarray,
        groups: Any,
        unseen: Any,
        settings: Settings,
        rng: np.random.Generator,
    ) -> Calibration | None:
        """Score each row with quick fits, at the posterior mode, to the other folds."""
        kept = np.sort(rng.permutation(len(labels))[:_CALIBRATION_ROWS])
        table, labels = table[kept], labels[kept]
        if unseen is None:
            units = None if groups is None else np.asarray(groups)[kept]
            folds = inner_folds(labels, units, _FOLDS, int(rng.integers(2**31)))
        else:
            folds = [np.asarray(unseen, bool)[kept]]
        quick = replace(settings, method="ml" if self.method == "ml" else "mode", restarts=1)
        scores = np.full((len(labels), len(self.classes_)), np.nan)
        for test in progress_bar(folds, "Calibrating", show=self.progress):
            train = np.flatnonzero(~test)
            shared = table[train] if self.embed == "minmax" else None
            for c, fitted in enumerate(self.mixtures_):
                rows = table[train[labels[train] == c]]
                mixture = self._mixture(max(1, min(fitted.n_components_, len(rows.values) // 2)))
                try:
                    with warnings.catch_warnings(action="ignore"):
                        mixture._fit(rows, quick, rng, shared)
                except InputError:
                    break  # Without the fold this class is too small, so its rows go unscored.
                scores[test, c] = mixture._scores(table.values[test])
        scored = np.isfinite(scores).all(1)
        if len(set(labels[scored])) < len(self.classes_):
            return None
        return Calibration.fit(scores[scored], labels[scored])

    @property
    def n_components_(self) -> np.ndarray:
        return np.array([mixture.n_components_ for mixture in self.mixtures_])

    @property
    def diagnostics_(self) -> dict[Any, Diagnostics]:
        verdicts = (mixture.diagnostics_ for mixture in self.mixtures_)
        return dict(zip(self.classes_.tolist(), verdicts, strict=True))

    @property
    def class_prior_(self) -> np.ndarray:
        given = self.class_counts_ if self.class_prior is None else self.class_prior
        if isinstance(given, str) and given == "uniform":
            given = np.ones(len(self.classes_))
        elif isinstance(given, dict):
            given = [given.get(name, np.nan) for name in self.classes_.tolist()]
        prior = pd.to_numeric(np.ravel(given), errors="coerce").astype(float)
        if prior.shape != self.classes_.shape or not (np.isfinite(prior) & (prior > 0)).all():
            raise InputError(
                f"class_prior must be 'uniform', or give a number above zero for each of "
                f"{listing(self.classes_, 20)}; got {self.class_prior!r}."
            )
        return prior / prior.sum()

    def _positive_index(self) -> int | None:
        return threshold_column(self.classes_.tolist(), self.threshold, self.positive)

    def _bayes(self, scores: np.ndarray) -> np.ndarray:
        corrected = self.calibration_(scores) if self.calibration_ else scores
        return special.log_softmax(corrected + np.log(self.class_prior_), axis=-1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of ``predict_proba``."""
        rows = self._read(X).values
        return self._bayes(np.column_stack([mixture._scores(rows) for mixture in self.mixtures_]))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each class, from the posterior predictive densities."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class."""
        return self.decide(self.predict_proba(X))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The classes that ``predict`` gives to rows with these probabilities."""
        return self.classes_[called(probabilities, self._positive_index(), self.threshold)]

    def predict_interval(self, X: Any, prob: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of a credible interval for each entry of ``predict_proba``."""
        ends, rows = interval_ends(prob), self._read(X).values

        def block(at: slice) -> np.ndarray:
            by_class = []
            for mixture in self.mixtures_:
                values, jacobian = mixture.embedding_.forward(rows[at])
                by_class.append(mixture._posterior.evaluate(values)[0] + jacobian)
            # With each class contiguous in memory, sums over the few classes run in long loops.
            scores = np.moveaxis(np.stack(by_class), 0, -1)
            draws, estimate = np.exp(self._bayes(scores)), np.exp(self._bayes(log_mean(scores)))
            return credible(draws.mT, estimate.T, ends)

        size = min(mixture._posterior.block() for mixture in self.mixtures_)
        both = in_blocks(block, len(rows), size, self._cores)
        return both[..., 0], both[..., 1]

    def novelty(self, X: Any) -> np.ndarray:
        """``Mixture.novelty`` under the class that finds each row the least strange."""
        rows = self._read(X).values
        return np.min([mixture._novelty(rows) for mixture in self.mixtures_], axis=0)

    def summary(self) -> Summary:
        """The classes and each one's mixture, for ``print`` or a notebook."""
        check_is_fitted(self)
        columns = {"rows": self.class_counts_, "prior": self.class_prior_.round(3)}
        columns["converged"] = np.array([mixture.converged_ for mixture in self.mixtures_])
        note = "Probabilities are calibrated on held-out training rows."
        if not self.calibration_:
            reason = "a class has too few rows or groups" if self.calibrate else "calibrate=False"
            note = f"Probabilities are not calibrated: {reason}."
        parts = [
            Summary(f"Class {name}. {summary.title}", summary.blocks)
            for name, summary in zip(
                self.classes_, map(Mixture.summary, self.mixtures_), strict=True
            )
        ]
        title = f"MixtureClassifier of {len(self.classes_)} classes"
        return Summary(title, [pd.DataFrame(columns, self.classes_), note, *parts])
