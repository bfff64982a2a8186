"""A whole benchmark: features, folds, models, clustering and audits."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import Pipeline

from ssdmm.classes import positive_class
from ssdmm.data.datasets import Dataset
from ssdmm.errors import InputError, listing
from ssdmm.estimators.images import default_components
from ssdmm.estimators.reduction import is_wide
from ssdmm.evaluation import catalogue
from ssdmm.evaluation.copies import find_copies, join
from ssdmm.evaluation.inputs import Inputs, prepare
from ssdmm.evaluation.protocol import FOLDS, Protocol
from ssdmm.evaluation.results import Results
from ssdmm.evaluation.samples import spelled_alike
from ssdmm.evaluation.splits import Split
from ssdmm.files import PathLike


@dataclass(repr=False)
class Study:
    """All that a benchmark found. The side runs use the first repeat's folds.

    ``naive`` ignores patients and copies, ``control`` sees only what lies outside the lungs, and
    ``clustering`` sees no labels; each is None where it was not run.
    """

    data: Dataset
    protocol: Protocol
    results: Results
    models: dict[str, Any]
    settings: dict[str, Any]
    notes: list[str]
    seconds: dict[str, float]
    left_out: dict[str, str]
    copies: np.ndarray | None = None
    naive: Results | None = None
    control: Results | None = None
    clustering: Results | None = None

    def runs(self) -> dict[str, Results]:
        """Return the main run and those side runs that were made, by name."""
        sides = {"naive": self.naive, "control": self.control, "clustering": self.clustering}
        return {"main": self.results} | {name: run for name, run in sides.items() if run}

    def table(self, bootstrap: int = 1000) -> pd.DataFrame:
        """Return ``Results.summary`` with each model's naive and clustering scores."""
        table = self.results.summary(bootstrap)
        if self.naive:
            naive = self.naive.summary(0).set_index("model")
            table = table.join(naive.filter(["accuracy", "auc"]).add_prefix("naive_"), on="model")
            if self.data.y is None:
                table["naive_log_density"] = table["model"].map(naive["log_density"])
        if run := self.clustering:
            found = run.summary(0).set_index("model").add_prefix("cluster_")
            found["adjusted_rand"] = {
                model: adjusted_rand_score(
                    run.truth[run.pooled(fits)], run.pooled(fits, "predicted")
                )
                for model in run.models
                if (fits := run.finished(model))
            }
            wanted = ["cluster_accuracy", "adjusted_rand"]
            if self.data.kind == "table" and "log_density" not in table:
                found = found.rename(columns={"cluster_log_density": "log_density"})
                wanted.append("log_density")
            table = table.join(found.filter(wanted), on="model")
        return table


def benchmark(
    data: Dataset,
    models: str | Sequence[str] | None = None,
    protocol: Protocol | None = None,
    *,
    estimators: Mapping[str, Any] | None = None,
    features: Any = None,
    mixture: dict[str, Any] | None = None,
    network: dict[str, Any] | None = None,
    positive: Any = None,
    reduce: bool = True,
    copies: bool = True,
    audits: bool = True,
    clustering: bool = True,
    resume: PathLike | None = None,
    progress: bool = True,
) -> Study:
    """Compare models on identical folds. Run it inside ``workers()`` to use every core.

    Parameters
    ----------
    models : names; by default the first paper's nine, logistic-normal, SVM and Majority.
    estimators : your own, by name. One whose ``fit`` takes ``images`` gets the image files.
    features : how images become numbers; by default ``TextureFeatures()``.
    mixture, network : arguments for every ``MixtureClassifier``, and for SGS and SS.
    reduce : whether the mixtures see over 64 features, but not parts, through a ``Reduction``.
    copies : whether to seek near-copies and keep each family of them in one fold.
    audits : whether to add the naive split and the control outside the lungs.
    clustering : whether to fit the mixtures without labels as well.
    resume : a folder that keeps each finished fit for the next run.
    """
    images = data.kind == "images"
    mixture = {"embed": "whiten" if images else "closure"} | (mixture or {})
    names = catalogue.model_names(catalogue.DEFAULT_MODELS if models is None else models)
    compositional = not images and catalogue.is_compositional(mixture)
    zeros = compositional and not (np.asarray(data.X) > 0).all()
    reduce &= images or is_wide(data.X, compositional)
    if data.y is None:
        _check_unlabelled(data, [] if models is None else names, mixture)
        chosen = catalogue.clusterers(names, mixture, None, zeros, reduce)
    else:
        if len(classes := np.unique(data.y)) < 2:
            raise InputError(f"{data.source} has only the class {classes[0]}. Give it another.")
        positive = positive_class(classes, positive)
        if images or reduce:
            mixture.setdefault("n_components", default_components(data.y))
        chosen = catalogue.classifiers(names, mixture, network, zeros, reduce)
    if not (chosen := chosen | dict(estimators or {})):
        raise InputError("Name at least one model.")
    asked = protocol or Protocol()
    data.check_patients()
    asked.splits(data, data.groups)  # Refuses too few patients before any costly step.

    seconds: dict[str, float] = {}
    with _timed(seconds, "Features"):
        inputs = prepare(data, chosen, features, progress)
    data, notes = inputs.data, [*data.notes, *inputs.notes]
    groups, found = data.groups, None
    if copies:
        with _timed(seconds, "Search for copies"):
            found = find_copies(data, compositional, progress)
        if found.max() + 1 < len(data):
            groups = join(found, groups)
    protocol = asked.settled(data, groups)
    splits = _splits(protocol, data, groups)
    first = [split for split in splits if split.repeat == 0]
    notes += _remarks(asked, protocol, data, splits[0])
    if reduce and inputs.table is not None and is_wide(inputs.table, compositional):
        width = np.shape(inputs.table)[1]
        notes.append(
            f"Any mixture gets the {width} features as a few discriminant scores and principal "
            "components, learned in each training fold."
        )
    if zeros:
        filled = [name for name, model in chosen.items() if isinstance(model, Pipeline)]
        notes.append(
            "Zeros and blanks were replaced, from each fold's training rows, in every fit without "
            f"labels and for these models: {listing(filled, 20) or 'none'}."
        )

    def run(step: str, on: Inputs, models: dict, folds: list[Split], by: Any = groups) -> Results:
        with _timed(seconds, step):
            options = {"positive": positive, "seed": protocol.seed, "resume": resume}
            found = on.cross_validate(models, folds, groups=by, progress=progress, **options)
            patients = None if data.groups is None else spelled_alike(data.groups, len(data))
            return replace(found, patients=patients)

    settings = {"features": inputs.extractor, **mixture, **(network or {}), "audits": audits}
    results = run("Models", inputs, chosen, splits)
    study = Study(data, protocol, results, chosen, settings, notes, seconds, inputs.left_out, found)
    if audits and groups is not None:
        naive = replace(protocol, repeats=1).splits(data, None)
        if any(np.isin(groups[split.test], groups[split.train]).any() for split in naive):
            study.naive = run("Naive split", inputs, chosen, naive, None)
    if audits and images:
        with _timed(seconds, "Features outside the lungs"):
            outside = inputs.outside_lungs()
        if outside:
            study.control = run("Control", outside, catalogue.control(), first)
    if clustering and data.y is not None:
        unsupervised = catalogue.clusterers(names, mixture, len(results.classes), zeros, reduce)
        if unsupervised:
            study.clustering = run("Clustering", inputs, unsupervised, first)
    return study


def _check_unlabelled(data: Dataset, names: list[str], mixture: dict[str, Any]) -> None:
    if data.kind == "images":
        raise InputError(
            f"{data.source} has no labels. Put the images in one subfolder a class, or list them "
            "in a manifest with a label column."
        )
    if others := [name for name in names if name not in catalogue.MIXTURES]:
        raise InputError(f"{listing(others)} cannot run without labels. Name them with --label.")
    if mixture["embed"] == "minmax":
        raise InputError(
            "Without labels, models are compared by density, and minmax gives none. "
            "Use --embed whiten, or name the classes with --label."
        )


def _splits(protocol: Protocol, data: Dataset, groups: np.ndarray | None) -> list[Split]:
    try:
        return protocol.splits(data, groups)
    except InputError as error:
        if groups is data.groups:
            raise
        raise InputError(f"{error} Each family of near-copies counts as one.") from None


def _remarks(asked: Protocol, protocol: Protocol, data: Dataset, split: Split) -> Iterator[str]:
    if asked.folds is None and protocol.folds and protocol.folds < FOLDS:
        yield (
            f"The smallest class has too few patients or rows for {FOLDS} folds, so "
            f"there are {protocol.folds}."
        )
    if data.split is None:
        return
    if protocol.folds or protocol.hold_out:
        yield "The split column was set aside: the folds cover all rows."
        return
    if dropped := (data.split == "train").sum() - len(split.train):
        yield f"{dropped} training rows share a patient or a copy with the test rows: left out."
    if unused := (~np.isin(data.split, ["train", "test"])).sum():
        yield f"{unused} rows are marked neither train nor test, and were not used."


@contextmanager
def _timed(seconds: dict[str, float], step: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[step] = time.perf_counter() - start
