"""The outcome of a cross-validation, and the tables that are read from it."""

import itertools
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, roc_curve

from ssdmm.classes import called
from ssdmm.errors import InputError, listing
from ssdmm.evaluation.comparisons import compare
from ssdmm.evaluation.intervals import Tested, intervals
from ssdmm.evaluation.metrics import BINS, METRICS, forecasts, net_benefit
from ssdmm.evaluation.records import FoldFit
from ssdmm.evaluation.splits import Split, group_codes

_PLACE = ["model", "repeat", "fold"]
_BY_ROW = ("predicted", "scores", "log_density")
# Folds train on each other's test rows, so their errors are correlated. For k folds, Nadeau and
# Bengio's correction multiplies the variance by 1 + k / (k - 1), which is about this.
_OVERLAP = 2.0


@dataclass(repr=False, eq=False)
class Results:
    """Every fit of every model. Tables number repeats and folds from 1.

    A metric is computed on the pooled test predictions of each repeat, then averaged over repeats.
    """

    fits: list[FoldFit]
    splits: list[Split]
    y: np.ndarray | None
    groups: np.ndarray
    positive: Any
    seed: int
    patients: np.ndarray | None = None
    sites: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"Results({listing(self.models, 20)}; {len(self.splits)} splits)"

    @property
    def models(self) -> list[str]:
        """The models' names, in the order given."""
        return list(dict.fromkeys(fit.model for fit in self.fits))

    @cached_property
    def classes(self) -> np.ndarray:
        """The sorted labels."""
        return np.array([]) if self.y is None else np.unique(self.y)

    @cached_property
    def truth(self) -> np.ndarray:
        """Each row's position in ``classes``."""
        return pd.Index(self.classes).get_indexer(self.y)

    @property
    def positive_column(self) -> int | None:
        """The positive class's position in ``classes``."""
        return None if self.positive is None else list(self.classes).index(self.positive)

    @property
    def has_one_test_set(self) -> bool:
        """Whether every split tests the same rows."""
        return all(np.array_equal(split.test, self.splits[0].test) for split in self.splits)

    @cached_property
    def holds_out_sites(self) -> bool:
        """Whether sites take turns to be tested by models that never saw them."""
        if self.sites is None or self.has_one_test_set:
            return False
        codes = group_codes(self.sites, len(self.sites))
        return not any(np.isin(codes[s.test], codes[s.train]).any() for s in self.splits)

    @cached_property
    def units(self) -> np.ndarray:
        """What intervals and tests take to be independent: the groups, or else held-out sites."""
        return group_codes(self.sites, len(self.groups)) if self.holds_out_sites else self.groups

    @cached_property
    def inflation(self) -> float:
        """What the variance is multiplied by where tested rows also train other folds' models."""
        tested = np.unique(np.concatenate([split.test for split in self.splits]))
        return _OVERLAP if any(np.isin(s.train, tested).any() for s in self.splits) else 1.0

    def finished(self, model: str) -> list[FoldFit]:
        """Return the model's fits that did not fail."""
        if model not in self.models:
            raise InputError(f"There is no model {model}, only {listing(self.models, 20)}.")
        return [fit for fit in self.fits if fit.model == model and not fit.error]

    def by_repeat(self, model: str) -> dict[int, list[FoldFit]]:
        """Return the model's finished fits, repeat by repeat."""
        grouped = itertools.groupby(self.finished(model), lambda fit: fit.repeat)
        return {repeat: list(fits) for repeat, fits in grouped}

    def pooled(self, fits: Iterable[FoldFit], name: str = "rows") -> np.ndarray:
        """Join the fits' test ``rows``, or their ``predicted``, ``scores`` or ``log_density``."""
        return np.concatenate(
            [
                self._tested[fit.repeat, fit.fold] if name == "rows" else getattr(fit, name)
                for fit in fits
            ]
        )

    def summary(self, bootstrap: int = 1000) -> pd.DataFrame:
        """Return one row a model: each metric's mean, its SD over repeats and its 95% interval.

        The interval resamples the ``units`` ``bootstrap`` times; 0 leaves it out, and it is NaN
        where they are too few. A model with ``failed_fits`` is scored on its other folds.
        """
        runs = self.runs().drop(columns="repeat").groupby("model")
        table = runs.mean().reindex(self.models)
        spread = [runs.std().add_suffix("_sd")]
        if bootstrap:
            spread.append(pd.DataFrame({m: self._interval(m, bootstrap) for m in runs.groups}).T)
        fits = self.fit_table().groupby("model")
        table = table.assign(
            positive_class=None if self.positive is None else str(self.positive),
            fits=fits.size(),
            failed_fits=fits["error"].agg(lambda errors: (errors != "").sum()),
            unconverged_fits=fits["converged"].agg(lambda flags: flags.eq(False).sum()),
            seconds=fits["seconds"].sum(),
        )
        return table.join(spread).rename_axis("model").reset_index()

    def by(self, values: ArrayLike, bootstrap: int = 1000) -> pd.DataFrame:
        """Return ``summary`` for the test rows at each ``level`` of ``values``, such as each sex.

        ``rows`` and ``groups`` count what was tested there. Rows whose value is blank are left out.
        """
        levels = pd.Categorical(values)
        if len(levels) != len(self.groups):
            raise InputError(f"There are {len(levels)} values for {len(self.groups)} rows.")
        tables = []
        for code, level in enumerate(levels.categories):
            if (part := self._only(levels.codes == code)).splits:
                rows = np.unique(np.concatenate([split.test for split in part.splits]))
                size = {"level": level, "rows": len(rows), "groups": len(set(self.groups[rows]))}
                table = part.summary(bootstrap).drop(columns=["unconverged_fits", "seconds"])
                tables.append(pd.DataFrame(size, table.index).join(table))
        columns = ["level", "rows", "groups", "model"]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)

    def by_patient(self) -> Self:
        """Return these results with one row a patient, whose scores are the mean of their rows'.

        A patient whose rows have different labels has no one truth, and is left out with a warning.
        So is one who was tested at several held-out sites, by different models.
        """
        if self.patients is None or self.y is None:
            raise InputError("Pooling by patient needs labels, and the patients as groups=.")
        codes = group_codes(self.patients, len(self.y))
        mixed = pd.Series(self.truth).groupby(codes).transform("nunique").to_numpy() > 1
        several = "classes or sites" if self.holds_out_sites else "classes"
        if self.holds_out_sites:
            mixed = (
                mixed | (pd.Series(self.units).groupby(codes).transform("nunique") > 1).to_numpy()
            )
        first = np.unique(codes, return_index=True)[1]
        if lost := set(self.truth) - set(self.truth[~mixed]):
            raise InputError(
                f"Every patient of class {listing(self.classes[sorted(lost)])} has rows of several "
                f"{several}, so patients cannot be scored as wholes."
            )
        if mixed.any():
            warnings.warn(
                f"{mixed[first].sum()} patients have rows of several {several}, and are left out "
                f"of the scores by patient: {listing(self.patients[first[mixed[first]]])}.",
                stacklevel=2,
            )
        whole, first = self._only(~mixed), first[~mixed[first]]
        place = np.searchsorted(codes[first], codes)

        def pooled(fit: FoldFit) -> FoldFit:
            if fit.error:
                return fit
            scores = pd.DataFrame(fit.scores).groupby(place[whole.pooled([fit])]).mean().to_numpy()
            predicted = called(scores, fit.detected, fit.threshold)
            return replace(fit, scores=scores, predicted=predicted, log_density=None)

        splits = [
            replace(
                s, train=np.unique(place[s.train[~mixed[s.train]]]), test=np.unique(place[s.test])
            )
            for s in whole.splits
        ]
        return replace(
            self,
            fits=[pooled(fit) for fit in whole.fits],
            splits=splits,
            y=self.y[first],
            groups=self.groups[first],
            patients=self.patients[first],
            sites=None if self.sites is None else self.sites[first],
        )

    def runs(self) -> pd.DataFrame:
        """Return the metrics of each model in each repeat."""
        rows = [
            {"model": model, "repeat": repeat + 1, **self._point(fits)}
            for model in self.models
            for repeat, fits in self.by_repeat(model).items()
        ]
        return pd.DataFrame(rows, columns=["model", "repeat", *self._measures])

    def per_fold(self) -> pd.DataFrame:
        """Return ``fit_table`` with the metrics of each fold."""
        rows = [{} if fit.error else self._point([fit]) for fit in self.fits]
        return self.fit_table().join(pd.DataFrame(rows, columns=self._measures))

    def fit_table(self) -> pd.DataFrame:
        """Return each fit's seed, time, convergence, error and warnings."""
        return pd.DataFrame(
            _place(fit)
            | {
                "test_rows": len(self._tested[fit.repeat, fit.fold]),
                "seed": fit.seed,
                "threshold": fit.threshold,
                "seconds": fit.seconds,
                "converged": min((bool(c["converged"]) for c in fit.convergence), default=None),
                "error": fit.error,
                "warnings": " | ".join(fit.warnings),
            }
            for fit in self.fits
        )

    def convergence(self) -> pd.DataFrame:
        """Return the diagnostics of each mixture in each fit."""
        rows = [_place(fit) | entry for fit in self.fits for entry in fit.convergence]
        details = ["class", "components", "converged", "rhat", "ess", "divergences", "message"]
        return pd.DataFrame(rows, columns=[*_PLACE, *details])

    def predictions(self, names: ArrayLike | None = None) -> pd.DataFrame:
        """Return every test prediction. ``row`` holds the row's position, or its name."""
        frames = []
        for fit in self.fits:
            if fit.error:
                continue
            rows = self.pooled([fit])
            columns = _place(fit) | {
                "row": rows if names is None else np.asarray(names)[rows],
                "group": self.groups[rows],
            }
            for name, ids in {"patient": self.patients, "site": self.sites}.items():
                if ids is not None:
                    columns[name] = ids[rows]
            if self.y is not None:
                prefix = "p" if fit.probabilities else "score"
                columns |= {"truth": self.y[rows], "label": self.classes[fit.predicted]}
                columns |= {f"{prefix}_{c}": fit.scores[:, i] for i, c in enumerate(self.classes)}
            if fit.log_density is not None:
                columns["log_density"] = fit.log_density
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=_PLACE)

    def confusion(self, model: str) -> pd.DataFrame:
        """Return counts by true class (rows) and predicted class, summed over all repeats."""
        fits = self.finished(model)
        truth, predicted = self.truth[self.pooled(fits)], self.pooled(fits, "predicted")
        counts = confusion_matrix(truth, predicted, labels=range(len(self.classes)))
        return pd.DataFrame(counts, self.classes, self.classes)

    def roc(self, model: str) -> tuple[np.ndarray, np.ndarray]:
        """Return false-positive and detection rates: the positive class's, or the mean of all."""
        truth, scores = self._scored(model)
        rates = np.linspace(0, 1, 501)
        columns = np.unique(truth) if self.positive is None else [self.positive_column]
        curves = [np.interp(rates, *roc_curve(truth == c, scores[:, c])[:2]) for c in columns]
        return np.r_[0, rates], np.r_[0, np.mean(curves, axis=0)]

    def calibration(self, model: str) -> tuple[np.ndarray, np.ndarray]:
        """Return stated probabilities and observed frequencies, in bins of equal size."""
        stated, happened = forecasts(*self._scored(model), self.positive_column)
        bins = int(np.clip(len(np.unique(self.pooled(self.finished(model)))) // 40, 3, BINS))
        observed, mean = calibration_curve(
            happened, stated.clip(0, 1), n_bins=bins, strategy="quantile", pos_label=1
        )
        return mean, observed

    def decision_curve(self, model: str) -> pd.DataFrame:
        """Return the ``net_benefit`` of acting from each ``threshold`` up, and of acting on all."""
        fits = self.finished(model)
        if self.positive is None or not (fits and fits[0].probabilities):
            raise InputError(
                f"A decision curve needs a positive class, and probabilities from {model}."
            )
        stated, happened = forecasts(*self._scored(model), self.positive_column)
        thresholds = np.arange(1, 100) / 100
        curves = {"net_benefit": stated, "treat_all": np.ones(len(stated))}
        benefits = {name: net_benefit(happened == 1, p, thresholds) for name, p in curves.items()}
        return pd.DataFrame({"threshold": thresholds, **benefits})

    def compare(self) -> pd.DataFrame:
        """Test each pair of models for a difference in accuracy, or without labels in log density.

        Over several folds this is the corrected resampled t-test; on one fixed test set it is a
        paired t-test over patients. The ``auc_`` columns are DeLong's test, by patient. ``p_holm``
        and ``auc_p_holm`` allow for the number of pairs. With too few ``units`` there is no p.
        """
        return compare(self)

    @cached_property
    def _tested(self) -> dict[tuple[int, int], np.ndarray]:
        return {(split.repeat, split.fold): split.test for split in self.splits}

    @property
    def _measures(self) -> list[str]:
        dense = self.y is None or any(fit.log_density is not None for fit in self.fits)
        return [*(METRICS if self.y is not None else []), *(["log_density"] if dense else [])]

    def _scored(self, model: str) -> tuple[np.ndarray, np.ndarray]:
        fits = self.finished(model)
        return self.truth[self.pooled(fits)], self.pooled(fits, "scores")

    def _only(self, kept: np.ndarray) -> Self:
        """Return the results on the marked test rows alone."""
        splits = [replace(s, test=s.test[kept[s.test]]) for s in self.splits if kept[s.test].any()]
        fits = []
        for fit in self.fits:
            if (own := kept[self.pooled([fit])]).any():
                found = {name: getattr(fit, name) for name in _BY_ROW}
                fits.append(replace(fit, **{n: v[own] for n, v in found.items() if v is not None}))
        return replace(self, fits=fits, splits=splits)

    def _joined(self, fits: list[FoldFit]) -> Tested:
        rows = self.pooled(fits)
        found: dict[str, Any] = {
            name: None if getattr(fits[0], name) is None else self.pooled(fits, name)
            for name in _BY_ROW
        }
        truth = None if self.y is None else self.truth[rows]
        return Tested(rows, truth, probabilities=fits[0].probabilities, **found)

    def _point(self, fits: list[FoldFit]) -> dict[str, float]:
        return self._joined(fits).point(self.positive_column)

    def _interval(self, model: str, count: int) -> dict[str, float]:
        repeats = [self._joined(fits) for fits in self.by_repeat(model).values()]
        return intervals(
            repeats, self.units, self.positive_column, self.inflation, count, self.seed
        )


def _place(fit: FoldFit) -> dict[str, Any]:
    return {"model": fit.model, "repeat": fit.repeat + 1, "fold": fit.fold + 1}
