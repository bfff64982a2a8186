"""A whole benchmark: features, folds, models, clustering and audits."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ssdmm.classes import positive_class
from ssdmm.data.observations import Observations
from ssdmm.errors import InputError, listing
from ssdmm.estimators.images import default_components
from ssdmm.estimators.reduction import is_wide
from ssdmm.evaluation import catalogue, remarks
from ssdmm.evaluation.cohort import UNKNOWN, chosen_columns, subgroups_of
from ssdmm.evaluation.copies import find_copies, join
from ssdmm.evaluation.external import with_external
from ssdmm.evaluation.inputs import Inputs, prepare
from ssdmm.evaluation.protocol import FOLDS, Protocol, strata
from ssdmm.evaluation.results import Results
from ssdmm.evaluation.samples import spelled_alike
from ssdmm.evaluation.splits import Split, group_codes, leave_site_out
from ssdmm.evaluation.study import OTHER_SPLITS, Study
from ssdmm.evaluation.thresholds import Requirement
from ssdmm.files import PathLike
from ssdmm.identifiers import id_codes

_MOST_SUBGROUPS = 50  # A column with more values holds ids.


def benchmark(
    data: Observations,
    models: str | Sequence[str] | None = None,
    protocol: Protocol | None = None,
    *,
    estimators: Mapping[str, Any] | None = None,
    features: Any = None,
    mixture: dict[str, Any] | None = None,
    network: dict[str, Any] | None = None,
    external: Observations | None = None,
    covariates: Sequence[str] | str | None = None,
    subgroups: Sequence[str] | str | None = None,
    positive: Any = None,
    sensitivity: float | None = None,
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
    external : a second data set to test on, in place of folds.
    covariates : those of ``data.covariates`` that go to each model that takes covariates. Unless
        ``mixture`` has a formula, their sum is the mixtures' ``location`` and ``membership``.
    subgroups : those of ``data.covariates`` by which the scores are broken down.
    sensitivity : the share of the ``positive`` class to detect, as for ``cross_validate``.
    reduce : whether the mixtures see over 64 features, but not parts, through a ``Reduction``.
    copies : whether to seek near-copies and keep each family of them in one fold.
    audits : whether to add the naive split and the control outside the lungs.
    clustering : whether to fit the mixtures without labels as well.
    resume : a folder that keeps each finished fit for the next run.
    """
    asked = protocol or Protocol()
    data.check_patients()
    if external is not None:
        if asked.is_random or asked.leave_site_out:
            raise InputError(
                "With an external test set, give no folds, hold-out or sites to leave out."
            )
        data = with_external(data, external)
    covariates, subgroups = _checked_columns(data, covariates, subgroups)
    images = data.kind == "images"
    mixture = {"embed": "whiten" if images else "closure"} | (mixture or {})
    if covariates and not mixture.keys() & {"location", "membership"}:
        terms = " + ".join(f"`{name}`" for name in covariates)
        mixture |= {"location": terms} | ({} if data.y is None else {"membership": terms})
    names = catalogue.model_names(catalogue.DEFAULT_MODELS if models is None else models)
    compositional = not images and catalogue.is_compositional(mixture)
    if covariates and models is None and data.y is not None:
        names.append(catalogue.COVARIATES)
    if catalogue.COVARIATES in names and not covariates:
        raise InputError(
            f"The model {catalogue.COVARIATES} needs some. Name them with --covariates."
        )
    zeros = compositional and not ((np.asarray(data.X) > 0).all() and data.limits is None)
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
        chosen = catalogue.classifiers(
            names, mixture, network, zeros, reduce, data.limits is not None
        )
    if not (chosen := chosen | dict(estimators or {})):
        raise InputError("Name at least one model.")
    for what, key, given in (
        ("covariates", "covariates", covariates),
        ("weight", "sample_weight", data.weights is not None),
    ):
        if given and not remarks.takers(chosen, key):
            raise InputError(f"None of these models takes {key}, so leave out --{what}.")
    # Too few patients are refused before any costly step.
    for split in asked.splits(data, data.groups):
        if sensitivity is not None:
            patients = group_codes(data.groups, len(data))[split.train]
            Requirement.of(sensitivity, data.y, positive).check(strata(data)[split.train], patients)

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
    notes += remarks.on_splits(asked, protocol, data, first)
    if reduce and inputs.table is not None and is_wide(inputs.table, compositional):
        width = np.shape(inputs.table)[1]
        notes.append(
            f"Any mixture gets the {width} features as a few discriminant scores and principal "
            "components, learned in each training fold."
        )
    notes += remarks.on_models(chosen, data, zeros, covariates)
    known = {
        "groups": groups,
        "sites": data.sites,
        "covariates": chosen_columns(data, covariates) if covariates else None,
        "limits": data.limits if compositional else None,
        "sample_weight": data.weights,
        "sensitivity": sensitivity,
    }
    patients = None if data.groups is None else spelled_alike(data.groups, len(data))

    def run(step: str, on: Inputs, models: dict, folds: list[Split], **changes: Any) -> Results:
        with _timed(seconds, step):
            options = {"positive": positive, "seed": protocol.seed, "resume": resume}
            found = on.cross_validate(
                models, folds, progress=progress, **options, **known | changes
            )
            return replace(found, patients=patients)

    settings = {"features": inputs.extractor, **mixture, **(network or {})}
    settings |= {"sensitivity": sensitivity, "audits": audits}
    results = run("Models", inputs, chosen, splits)
    study = Study(data, protocol, results, chosen, settings, notes, seconds, inputs.left_out, found)
    study.external, study.covariates, study.subgroups = external is not None, covariates, subgroups
    _pool_patients(study)
    _compare_sites(study, groups, partial(run, on=inputs, models=chosen))
    if audits and groups is not None:
        naive = replace(protocol, repeats=1).splits(data, None)
        codes = results.groups
        if any(np.isin(codes[split.test], codes[split.train]).any() for split in naive):
            study.naive = run("Naive split", inputs, chosen, naive, groups=None)
    if audits and images:
        with _timed(seconds, "Features outside the lungs"):
            outside = inputs.outside_lungs()
        if outside:
            study.control = run("Control", outside, catalogue.control(), first, covariates=None)
    if clustering and data.y is not None:
        unsupervised = catalogue.clusterers(names, mixture, len(results.classes), zeros, reduce)
        if unsupervised:
            study.clustering = run("Clustering", inputs, unsupervised, first, sensitivity=None)
    return study


def _compare_sites(study: Study, groups: np.ndarray | None, run: Callable[..., Results]) -> None:
    """Add the side run that shows what a change of site costs, or the reason that there is none."""
    data, protocol, sites = study.data, study.protocol, study.results.sites
    if sites is None or len(set(sites)) < 2:
        return
    name = (
        "internal" if study.external else "pooled" if protocol.leave_site_out else "held_out_site"
    )
    try:
        if name == "held_out_site":
            splits = leave_site_out(sites, strata(data), groups, folds=FOLDS)
            study.notes += remarks.on_held_out_sites(splits, len(data))
        else:
            rows = study.results.splits[0].train if study.external else np.arange(len(data))
            inside = replace(data.subset(rows), split=None)
            folds = Protocol(repeats=1, seed=protocol.seed)
            splits = [
                replace(split, train=rows[split.train], test=rows[split.test])
                for split in folds.splits(inside, None if groups is None else groups[rows])
            ]
        setattr(study, name, run(f"{OTHER_SPLITS[name]} run", folds=splits))
    except InputError as error:
        study.not_run[name] = str(error)


def _pool_patients(study: Study) -> None:
    """Add the scores by patient, where some patients have several rows."""
    data = study.data
    if (
        data.y is None
        or not data.patients_known
        or id_codes(np.asarray(data.groups)).max() + 1 == len(data)
    ):
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            study.patients = study.results.by_patient()
        except InputError as error:
            study.notes.append(str(error))
    study.notes += [str(warning.message) for warning in caught]


def _checked_columns(data: Observations, covariates: Any, subgroups: Any) -> tuple[list, list]:
    """Return the names of the covariates and subgroups, refusing what cannot serve as either."""
    given, breakdowns = chosen_columns(data, covariates), chosen_columns(data, subgroups)
    for name, column in given.items():
        if (blank := column.isna().to_numpy()).any():
            raise InputError(
                f"{data.source}: the covariate '{name}' is blank for {_naming(data, blank)}. Fill "
                "it in, take those out, or leave it out of --covariates."
            )
    for name, column in breakdowns.items():
        if (
            count := len(subgroups_of(column).categories.drop(UNKNOWN, "ignore"))
        ) > _MOST_SUBGROUPS:
            raise InputError(
                f"{data.source}: '{name}' has {count} values, too many for subgroups. Join them "
                f"into at most {_MOST_SUBGROUPS}, or leave it out of --subgroups."
            )
    _check_sites(data)
    return list(given.columns), list(breakdowns.columns)


def _check_sites(data: Observations) -> None:
    if data.sites is not None and (blank := np.asarray(data.sites, object) == "").any():
        raise InputError(
            f"{data.source}: the site is blank for {_naming(data, blank)}. Give each one, or take "
            "them out."
        )


def _naming(data: Observations, rows: np.ndarray) -> str:
    return "row " * (data.kind == "table") + listing(data.names[rows])


def _check_unlabelled(data: Observations, names: list[str], mixture: dict[str, Any]) -> None:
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


def _splits(protocol: Protocol, data: Observations, groups: np.ndarray | None) -> list[Split]:
    try:
        return protocol.splits(data, groups)
    except InputError as error:
        if groups is data.groups:
            raise
        raise InputError(f"{error} Each family of near-copies counts as one.") from None


@contextmanager
def _timed(seconds: dict[str, float], step: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[step] = time.perf_counter() - start
