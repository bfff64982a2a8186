"""One model on one fold: what a worker does, and the record that it sends back."""

import dataclasses
import json
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import _safe_indexing

from ssdmm.estimators.predictions import final_model
from ssdmm.estimators.routing import fit_arguments, unseen_by
from ssdmm.evaluation.splits import Split
from ssdmm.files import atomic


@dataclass(frozen=True)
class Variant:
    """A model that ``change`` makes from the fitted model named ``of``, sharing its training."""

    of: str
    change: Callable[[Any], Any]


class FoldFeatures(BaseEstimator):
    """Features that learn, fitted once in a fold. Each model on them is a ``Variant``."""

    def __init__(self, extractor: Any, random_state: int | None = None) -> None:
        self.extractor = extractor
        self.random_state = random_state

    def fit(self, images: Any, y: Any, groups: Any = None) -> Self:
        """Fit the extractor, and keep what it makes of the training images."""
        features = self.extractor_ = clone(self.extractor)
        self.table_ = features.fit_transform(images, y, **fit_arguments(features, groups=groups))
        self.y_ = y
        self.known_ = {"groups": groups, "unseen": unseen_by(features, np.arange(len(y)))}
        return self

    def under(self, estimator: Any) -> Pipeline:
        """Return the features followed by a copy of the estimator that is fitted to them."""
        model = _fitted(estimator, self.table_, self.y_, self.random_state, **self.known_)
        return make_pipeline(self.extractor_, model)


@dataclass
class Fit:
    """What one model predicted for one fold's test rows, or the ``error`` that stopped it."""

    model: str
    repeat: int
    fold: int
    seed: int
    seconds: float = 0.0
    error: str = ""
    predicted: Any = None  # Positions among the sorted classes.
    scores: Any = None  # By row and class.
    probabilities: bool = False
    log_density: Any = None
    convergence: list[dict] = field(default_factory=list)
    history: dict | None = None
    warnings: list[str] = field(default_factory=list)

    def write(self, path: Path) -> None:
        """Store the record as JSON."""
        with atomic(path) as scratch:
            text = json.dumps(dataclasses.asdict(self), default=lambda value: value.tolist())
            scratch.write_text(text, encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Return a stored record, or None where there is no whole one."""
        try:
            fit = cls(**json.loads(path.read_text(encoding="utf-8")))
        except (OSError, TypeError, ValueError):
            return None
        for name in ("predicted", "scores", "log_density"):
            if getattr(fit, name) is not None:
                setattr(fit, name, np.array(getattr(fit, name)))
        return fit


@dataclass(frozen=True, eq=False)
class Job:
    """An estimator and its variants, to be fitted and tested on one split."""

    name: str
    estimator: Any
    variants: dict[str, Variant]
    split: Split
    seed: int

    def blank(self, error: str = "") -> list[Fit]:
        """Return an empty record for the estimator, then one for each variant."""
        return [
            Fit(name, self.split.repeat, self.split.fold, self.seed, error=error)
            for name in (self.name, *self.variants)
        ]

    def run(self, X: Any, y: np.ndarray | None, groups: np.ndarray | None) -> list[Fit]:
        """Fit and test; an exception becomes the record's ``error``."""
        fits, base = self.blank(), None
        for fit in fits:
            start = time.perf_counter()
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                try:
                    if fit.model == self.name:
                        model = base = self._train(X, y, groups)
                    elif base is None:
                        return self.blank(fits[0].error)
                    else:
                        model = self.variants[fit.model].change(base)
                    if not isinstance(model, FoldFeatures):
                        _test(fit, model, _safe_indexing(X, self.split.test), y)
                except Exception as error:
                    fit.error = f"{type(error).__name__}: {error}"
            fit.warnings = list(dict.fromkeys(str(warning.message) for warning in caught))
            fit.seconds = time.perf_counter() - start
        return fits

    def _train(self, X: Any, y: np.ndarray | None, groups: np.ndarray | None) -> Any:
        rows = self.split.train
        y, groups = (None if values is None else values[rows] for values in (y, groups))
        return _fitted(self.estimator, _safe_indexing(X, rows), y, self.seed, groups=groups)


def _fitted(estimator: Any, X: Any, y: Any, seed: int | None, **known: Any) -> Any:
    """Return a fitted copy, in which every ``random_state`` of None has become ``seed``."""
    model = clone(estimator)
    unseeded = [
        name
        for name, value in model.get_params().items()
        if name.split("__")[-1] == "random_state" and value is None
    ]
    model.set_params(**dict.fromkeys(unseeded, seed))
    model.fit(X, y, **fit_arguments(model, **known))
    return model


def _test(fit: Fit, model: Any, X: Any, y: np.ndarray | None) -> None:
    if y is None or hasattr(model, "score_samples"):
        fit.log_density = np.asarray(model.score_samples(X), float)
    if y is not None:
        classes = pd.Index(np.unique(y))
        fit.predicted = classes.get_indexer(np.ravel(model.predict(X)))
        if (fit.predicted < 0).any():
            raise ValueError("the model predicted a label that is not one of the classes")
        fit.probabilities = hasattr(model, "predict_proba")
        if fit.probabilities or hasattr(model, "decision_function"):
            scores = model.predict_proba(X) if fit.probabilities else model.decision_function(X)
            scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
            order = pd.Index(getattr(model, "classes_", classes)).get_indexer(classes)
            fit.scores = np.asarray(scores, float)[:, order]
        else:
            fit.scores = np.eye(len(classes))[fit.predicted]
        if not np.isfinite(fit.scores).all():
            raise ValueError("the model's scores are not all finite")
    last = final_model(model)
    last = final_model(getattr(last, "clusterer_", last))
    fit.convergence = _convergence(last)
    if (history := getattr(last, "history_", None)) is not None:
        fit.history = pd.DataFrame(history).to_dict("list")


def _convergence(model: Any) -> list[dict]:
    """Return the diagnostics of each mixture that the model holds."""
    diagnostics = getattr(model, "diagnostics_", None)
    if dataclasses.is_dataclass(diagnostics):
        return [{"class": "all", "components": model.n_components_, **vars(diagnostics)}]
    if not (isinstance(diagnostics, dict) and hasattr(model, "mixtures_")):
        return []
    return [
        _convergence(mixture)[0] | {"class": str(name)}
        for name, mixture in zip(model.classes_, model.mixtures_, strict=True)
    ]
