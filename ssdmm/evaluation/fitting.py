"""One training on one fold, and the test of each model that comes of it: what a worker does."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

from ssdmm.classes import called
from ssdmm.estimators.routing import fit_arguments, ungrouped_parts
from ssdmm.evaluation.records import FoldFit
from ssdmm.evaluation.samples import Sample
from ssdmm.evaluation.splits import Split
from ssdmm.evaluation.thresholds import Requirement


@dataclass(frozen=True)
class Variant:
    """A model that ``change`` makes from a fitted one, sharing its training.

    ``of`` is another model's name, or an estimator that is not itself scored. That is fitted once
    in each fold for all the variants that hold it.
    """

    of: Any
    change: Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class Job:
    """An estimator to fit on one split, and the models to test: itself (None), or its changes."""

    estimator: Any
    models: dict[str, Callable[[Any], Any] | None]
    split: Split
    seed: int
    requirement: Requirement | None = None

    def blank(self, error: str = "") -> list[FoldFit]:
        """Return an empty record for each model."""
        place = self.split.repeat, self.split.fold, self.seed
        return [FoldFit(name, *place, error=error) for name in self.models]

    def run(self, sample: Sample) -> list[FoldFit]:
        """Fit and test; an exception becomes the record's ``error``."""
        fits, training = self.blank(), self.blank()[0]
        train, test = sample[self.split.train], sample[self.split.test]
        with _recorded(training):
            base = fitted(self.estimator, train.X, train.y, self.seed, **train.known)
            inner = self._inner_fits(train)
        if training.error:
            return self.blank(training.error)
        classes = None if sample.y is None else np.unique(sample.y)
        for number, (fit, change) in enumerate(zip(fits, self.models.values(), strict=True)):
            fit.warnings = list(training.warnings)
            fit.seconds = 0.0 if change else training.seconds
            with _recorded(fit):
                fit.test(
                    change(base) if change else base, test.X, classes, test.known_when_predicting
                )
                if self.requirement:
                    held_out = [(rows, found[number]) for rows, found in inner]
                    fit.threshold = self.requirement.threshold(np.asarray(train.y), held_out)
                    fit.detected = self.requirement.column
                    fit.predicted = called(fit.scores, fit.detected, fit.threshold)
        return fits

    def _inner_fits(self, train: Sample) -> list[tuple[np.ndarray, list[FoldFit]]]:
        """Repeat the whole job on folds of the training rows, if a threshold is to be chosen."""
        if self.requirement is None:
            return []
        return [
            (split.test, replace(self, split=split, requirement=None).run(train))
            for split in self.requirement.splits(train, self.seed)
        ]


def fitted(estimator: Any, X: Any, y: Any, seed: int | None, **known: Any) -> Any:
    """Return a fitted copy, in which every ``random_state`` of None has become ``seed``."""
    model = clone(estimator)
    unseeded = [
        name
        for name, value in model.get_params().items()
        if name.split("__")[-1] == "random_state" and value is None
    ]
    model.set_params(**dict.fromkeys(unseeded, seed))
    if (groups := known.get("groups")) is not None and len(set(groups)) < len(groups):
        for advice in ungrouped_parts(model):
            warnings.warn(advice, stacklevel=2)
    taken, limits = fit_arguments(model, **known), known.get("limits")
    lost = limits is not None and not any(name.endswith("limits") for name in taken)
    if lost and not isinstance(model, DummyClassifier) and (np.asarray(X, float) < limits).any():
        warnings.warn(
            f"{type(model).__name__} takes no limits, so it sees non-detects as measured values. "
            "Give its first step a limits argument, or replace them.",
            stacklevel=2,
        )
    model.fit(X, y, **taken)
    return model


@contextmanager
def _recorded(fit: FoldFit) -> Iterator[None]:
    """Add the block's time, warnings and exception to the record."""
    start = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            yield
        except Exception as error:
            fit.error = f"{type(error).__name__}: {error}"
    fit.warnings = list(dict.fromkeys([*fit.warnings, *(str(one.message) for one in caught)]))
    fit.seconds += time.perf_counter() - start
