"""Cross-validation of any scikit-learn estimators, in parallel and resumably."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from ssdmm.classes import positive_class
from ssdmm.errors import InputError
from ssdmm.evaluation.fitting import Fit, Job, Variant
from ssdmm.evaluation.results import Results
from ssdmm.evaluation.splits import Split, check_splits, group_codes
from ssdmm.features.cache import content_key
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
    positive: Any = None,
    seed: int = 0,
    n_jobs: int | None = None,
    resume: PathLike | None = None,
    progress: bool = True,
) -> Results:
    """Fit a fresh copy of every model on each split's training rows, and test it on the others.

    ``models`` maps names to estimators or ``Variant``s. ``X`` is an array, a table, or a sequence
    of images or their paths. Without ``y``, only held-out log density is scored. A ``fit`` that
    takes ``groups`` gets those of its training rows, and a ``random_state`` of None gets a seed
    that depends on the fold alone. Each finished fit is kept in the folder ``resume``, and is
    reused while the data, the split and the model's settings stay the same. A fit that fails is
    recorded in the results, and the others go on.
    """
    rows = X.shape[0] if hasattr(X, "shape") else len(X)
    labels = None if y is None else np.asarray(y)
    if labels is not None and labels.shape != (rows,):
        raise InputError(f"There are {labels.size} labels for {rows} rows. Give one for each row.")
    codes = group_codes(groups, rows)
    splits = check_splits(splits, np.zeros(rows) if labels is None else labels, groups)
    if labels is not None:
        positive = positive_class(np.unique(labels), positive)
    data = (X, labels, None if groups is None else np.asarray(groups))
    jobs = list(_jobs(models, splits, seed))

    fits: list[Fit] = []
    paths = {} if resume is None else _paths(jobs, data, Path(resume))
    waiting = []
    for job in jobs:
        stored = [fit for path in paths.get(job, []) if (fit := Fit.read(path))]
        if len(stored) > len(job.variants):
            fits += stored
        else:
            waiting.append(job)
    finished = _finish(waiting, data, n_jobs)
    for job, new in progress_bar(finished, "Fitting folds", total=len(waiting), show=progress):
        fits += new
        for fit, path in zip(new, paths.get(job, []), strict=False):
            if not fit.error:
                fit.write(path)
    fits.sort(key=lambda fit: (list(models).index(fit.model), fit.repeat, fit.fold))
    return Results(fits, splits, labels, codes, positive, seed)


def fingerprint(X: Any) -> str:
    """Return a digest of the content of a table, of arrays, or of the files that paths name."""
    if hasattr(X, "columns"):
        return joblib.hash((list(X.columns), np.ascontiguousarray(X)))
    if hasattr(X, "shape") and X.dtype.kind not in "OU":
        return joblib.hash(X)
    return joblib.hash([_content(item) for item in X])


def _content(item: Any) -> str:
    if isinstance(item, str | os.PathLike) and os.path.isfile(item):
        with suppress(OSError):  # The estimator will say that it cannot be read.
            return content_key(None, item)
    return joblib.hash(item)


def _jobs(models: Mapping[str, Any], splits: list[Split], seed: int) -> Iterator[Job]:
    variants = {name: model for name, model in models.items() if isinstance(model, Variant)}
    estimators = {name: clone(model) for name, model in models.items() if name not in variants}
    for name, variant in variants.items():
        if variant.of not in estimators:
            raise InputError(
                f"{name} is a variant of {variant.of}, which is not an estimator here."
            )
    for split in splits:
        fold_seed = int(np.random.default_rng([seed, split.repeat, split.fold]).integers(2**31))
        for name, estimator in estimators.items():
            own = {key: variant for key, variant in variants.items() if variant.of == name}
            yield Job(name, estimator, own, split, fold_seed)


def _paths(jobs: list[Job], data: tuple, folder: Path) -> dict[Job, list[Path]]:
    """Name each fit's file after everything that decides its result."""
    X, y, groups = data
    shared = (
        version("ssdmm"),
        fingerprint(X),
        joblib.hash([np.ravel(v).tolist() for v in (y, groups)]),
    )
    paths = {}
    for job in jobs:
        key = joblib.hash((shared, job.name, job.estimator, job.split, job.seed))
        paths[job] = [
            folder / f"{joblib.hash((key, variant))}.json"
            for variant in (None, *job.variants.items())
        ]
    return paths


def _finish(jobs: list[Job], data: tuple, n_jobs: int | None) -> Iterator[tuple[Job, list[Fit]]]:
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


def _run(number: int, job: Job, *data: Any) -> tuple[int, list[Fit]]:
    return number, job.run(*data)
