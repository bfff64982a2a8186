"""Cross-validation of any scikit-learn estimators, in parallel and resumably."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import sklearn
from numpy.typing import ArrayLike

from ssdmm.classes import positive_class
from ssdmm.errors import InputError
from ssdmm.evaluation.fitting import Job, Variant
from ssdmm.evaluation.provenance import environment, recipe
from ssdmm.evaluation.records import FoldFit
from ssdmm.evaluation.results import Results
from ssdmm.evaluation.samples import Sample, spelled_alike
from ssdmm.evaluation.splits import Split, check_splits, group_codes
from ssdmm.evaluation.thresholds import Requirement
from ssdmm.files import PathLike
from ssdmm.progress import progress_bar
from ssdmm.tasks import delayed


def cross_validate(
    models: Mapping[str, Any],
    X: Any,
    y: ArrayLike | None,
    splits: Sequence[Split],
    *,
    groups: ArrayLike | None = None,
    patients: ArrayLike | None = None,
    sites: ArrayLike | None = None,
    covariates: Any = None,
    limits: Any = None,
    sample_weight: ArrayLike | None = None,
    masks: Any = None,
    positive: Any = None,
    sensitivity: float | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    resume: PathLike | None = None,
    progress: bool = True,
) -> Results:
    """Fit a fresh copy of every model on each split's training rows, and test it on the others.

    A fit that fails is recorded in the results, and the others go on.

    Parameters
    ----------
    models : estimators or ``Variant``s, by name.
    X : an array, a table, or a sequence of images or their paths.
    y : the labels. Without them, only held-out log density is scored.
    groups, sample_weight : a ``fit`` that names one gets that of its training rows. Intervals and
        tests keep each group whole. The scores are not weighted.
    patients : each row's patient, where a group joins several. By default, the groups.
    sites, covariates, limits, masks : any method that names one gets that of its rows.
    sensitivity : call the ``positive`` class from the threshold that detects this share of it,
        chosen on five folds of each split's training rows.
    seed : a ``random_state`` of None gets a seed that depends on this and the fold alone.
    resume : a folder that keeps each finished fit. One is reused while the data, the split, the
        model's settings, its code, ssdmm's source and the libraries' versions stay the same.
    """
    groups = patients if groups is None else groups
    sample = Sample.checked(
        X,
        y,
        groups=groups,
        sites=sites,
        covariates=covariates,
        limits=limits,
        sample_weight=sample_weight,
        masks=masks,
    )
    rows, labels, groups = len(sample), sample.y, sample.known.get("groups")
    patients = groups if patients is None else spelled_alike(patients, rows, "patient")
    for ids in (groups, patients):
        splits = check_splits(splits, np.zeros(rows) if labels is None else labels, ids)
    if labels is not None:
        positive = positive_class(np.unique(labels), positive)
    requirement = None if sensitivity is None else Requirement.of(sensitivity, labels, positive)
    if requirement and labels is not None:
        for split in splits:
            requirement.check(labels[split.train], None if groups is None else groups[split.train])
    jobs = list(_jobs(models, splits, seed, requirement))
    fits = _fits(jobs, sample, n_jobs, None if resume is None else Path(resume), progress)
    fits.sort(key=lambda fit: (list(models).index(fit.model), fit.repeat, fit.fold))
    codes = group_codes(groups, rows)
    return Results(
        fits, list(splits), labels, codes, positive, seed, patients, sample.known.get("sites")
    )


def threshold_for(
    model: Any,
    X: Any,
    y: ArrayLike,
    sensitivity: float,
    *,
    positive: Any = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool = True,
    **known: Any,
) -> float:
    """Return the ``threshold`` at which a model, fitted to these rows, has this sensitivity.

    It is chosen on the scores of five held-out folds, so that new rows from the same source reach
    the sensitivity on average. ``known`` are ``groups`` and the like, as for ``cross_validate``.
    """
    sample = Sample.checked(X, y, **known)
    labels = np.asarray(y)
    requirement = Requirement.of(sensitivity, labels, positive_class(np.unique(labels), positive))
    splits = requirement.splits(sample, seed)
    jobs = list(_jobs({"model": model}, splits, seed, None))
    fits = _fits(jobs, sample, n_jobs, None, progress)
    threshold = requirement.threshold(labels, [(splits[fit.fold].test, fit) for fit in fits])
    if fits[0].probabilities:  # The classifiers take neither 0 nor 1.
        return float(np.clip(threshold, np.finfo(float).tiny, 1 - np.finfo(float).eps))
    return threshold


def _jobs(
    models: Mapping[str, Any], splits: Sequence[Split], seed: int, requirement: Requirement | None
) -> Iterator[Job]:
    """Yield a job for each split and each estimator that has to be trained."""
    trainings: dict[Any, tuple[Any, dict]] = {
        name: (sklearn.clone(model), {name: None})
        for name, model in models.items()
        if not isinstance(model, Variant)
    }
    for name, model in models.items():
        if not isinstance(model, Variant):
            continue
        if hasattr(model.of, "fit"):
            shared = trainings.setdefault((id(model.of),), (sklearn.clone(model.of), {}))
        elif (shared := trainings.get(model.of, (None, {})))[0] is None:
            raise InputError(f"{name} is a variant of {model.of}, which is not an estimator here.")
        shared[1][name] = model.change
    for split in splits:
        fold_seed = int(np.random.default_rng([seed, split.repeat, split.fold]).integers(2**31))
        for estimator, tested in trainings.values():
            yield Job(estimator, tested, split, fold_seed, requirement)


def _fits(
    jobs: list[Job], sample: Sample, n_jobs: int | None, folder: Path | None, progress: bool
) -> list[FoldFit]:
    """Return every job's fits, from the folder where this code has already made them."""
    paths = {} if folder is None else _paths(jobs, sample, folder)
    fits, waiting, stale = [], [], 0
    for job in jobs:
        stored = [fit for path in paths.get(job, []) if (fit := FoldFit.read(path))]
        current = [fit for fit in stored if fit.environment == environment()]
        stale += len(stored) - len(current)
        if len(current) == len(job.models):
            fits += current
        else:
            waiting.append(job)
    if stale:
        warnings.warn(
            f"{stale} fits in {folder} were made by another version of ssdmm or of its libraries, "
            "and are made again.",
            stacklevel=3,
        )
    finished = _finish(waiting, (sample, sklearn.get_config(), bool(paths)), n_jobs)
    for job, new in progress_bar(finished, "Fitting folds", total=len(waiting), show=progress):
        fits += new
        for fit, path in zip(new, paths.get(job, []), strict=False):
            if not fit.error:
                fit.write(path)
    return fits


def _paths(jobs: list[Job], sample: Sample, folder: Path) -> dict[Job, list[Path]]:
    """Name each fit's file after its data, its fold and its model's settings and code."""
    recipes: dict[str, str] = {}
    paths = {}
    for job in jobs:
        for name, change in job.models.items():
            if name not in recipes:
                recipes[name] = recipe((name, job.estimator, change))
        key = joblib.hash((sample.digest, job.split, job.seed, job.requirement))
        routing = sklearn.get_config()["enable_metadata_routing"]
        paths[job] = [
            folder / f"{joblib.hash((key, routing, recipes[name]))}.json" for name in job.models
        ]
    return paths


def _finish(
    jobs: list[Job], data: tuple, n_jobs: int | None
) -> Iterator[tuple[Job, list[FoldFit]]]:
    """Yield each job's fits as they finish, outliving a job that kills its worker.

    A dead worker stops the whole pool without naming the cause. So after each death the first
    unfinished job runs alone, until the one that kills is found.
    """
    waiting, alone = dict(enumerate(jobs)), False
    # Fewer workers get more threads each, which a network can use.
    n_jobs = min(joblib.effective_n_jobs(n_jobs), max(len(jobs), 2))
    while waiting:
        batch = list(waiting.items())[: 1 if alone else None]
        pool = joblib.Parallel(n_jobs, return_as="generator_unordered", batch_size=1)
        try:
            for number, fits in pool(delayed(_run)(*item, *data) for item in batch):
                yield waiting.pop(number), fits
            alone = False
        except Exception as error:
            # Dask is optional, so its error is known by name.
            if not isinstance(error, BrokenExecutor) and type(error).__name__ != "KilledWorker":
                raise
            if alone:
                job = waiting.pop(batch[0][0])
                yield job, job.blank("The fit killed its worker, perhaps for lack of memory.")
            alone = not alone


def _run(
    number: int, job: Job, sample: Sample, settings: dict[str, Any], kept: bool
) -> tuple[int, list[FoldFit]]:
    with sklearn.config_context(**settings):  # A worker starts with scikit-learn's defaults.
        fits = job.run(sample)
    for fit in fits if kept else ():
        fit.environment = environment()
    return number, fits
