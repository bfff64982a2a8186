"""The outcome of a cross-validation, and the tables that are read from it."""

import itertools
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, roc_curve

from ssdmm.errors import InputError, listing
from ssdmm.evaluation.metrics import BINS, METRICS, forecasts, measure
from ssdmm.evaluation.records import FoldFit
from ssdmm.evaluation.splits import Split
from ssdmm.evaluation.statistics import corrected_t_test, grouped_t_test, holm, resamples

_PLACE = ["model", "repeat", "fold"]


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

        The interval resamples patients ``bootstrap`` times; 0 leaves it out. A model with
        ``failed_fits`` is scored on its other folds.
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

    def compare(self) -> pd.DataFrame:
        """Test each pair of models for a difference in accuracy, or without labels in log density.

        Over several folds this is the corrected resampled t-test; on one fixed test set it is a
        paired t-test over patients. ``p_holm`` allows for the number of pairs.
        """
        fixed = all(np.array_equal(split.test, self.splits[0].test) for split in self.splits)
        ratio = sum(len(s.test) for s in self.splits) / sum(len(s.train) for s in self.splits)
        merit = {
            model: {(fit.repeat, fit.fold): self._merit(fit) for fit in self.finished(model)}
            for model in self.models
        }
        rows = []
        for a, b in itertools.combinations(self.models, 2):
            gaps = [merit[a][fold] - merit[b][fold] for fold in merit[a] if fold in merit[b]]
            if gaps and fixed:
                patients = self.groups[self.splits[0].test]
                rows.append((a, b, *grouped_t_test(np.mean(gaps, axis=0), patients)))
            elif gaps:
                rows.append((a, b, *corrected_t_test(np.array([g.mean() for g in gaps]), ratio)))
        table = pd.DataFrame(rows, columns=["model", "against", "difference", "t", "p"])
        return table.assign(p_holm=holm(table["p"].to_numpy(float)))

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

    def _merit(self, fit: FoldFit) -> np.ndarray:
        if self.y is None:
            return fit.log_density
        return (fit.predicted == self.truth[self.pooled([fit])]).astype(float)

    def _point(self, fits: list[FoldFit]) -> dict[str, float]:
        weights = np.ones((1, len(self.pooled(fits))))
        return {name: value[0] for name, value in self._measure(fits, weights).items()}

    def _measure(self, fits: list[FoldFit], weights: np.ndarray) -> dict[str, np.ndarray]:
        found = {}
        if self.y is not None:
            found = measure(
                self.truth[self.pooled(fits)],
                self.pooled(fits, "predicted"),
                self.pooled(fits, "scores"),
                self.positive_column,
                weights,
                fits[0].probabilities,
            )
        if fits[0].log_density is not None:
            found["log_density"] = weights @ self.pooled(fits, "log_density") / weights.sum(axis=1)
        return found

    def _interval(self, model: str, count: int) -> dict[str, float]:
        """Return percentile intervals; a resample weights a patient alike in every repeat."""
        tested = np.unique(self.pooled(self.finished(model)))
        blocks = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # A metric may be undefined throughout.
            for weights in resamples(self.groups[tested], count, self.seed):
                repeats = [
                    self._measure(fits, weights[:, np.searchsorted(tested, self.pooled(fits))])
                    for fits in self.by_repeat(model).values()
                ]
                blocks.append(np.nanmean([list(found.values()) for found in repeats], axis=0))
            bounds = np.nanquantile(np.hstack(blocks), [0.025, 0.975], axis=1).T
        return {
            f"{name}_{end}": value
            for name, pair in zip(repeats[0], bounds, strict=True)
            for end, value in zip(("lower", "upper"), pair, strict=True)
        }


def _place(fit: FoldFit) -> dict[str, Any]:
    return {"model": fit.model, "repeat": fit.repeat + 1, "fold": fit.fold + 1}
