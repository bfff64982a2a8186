"""Positions to start from: rough estimates of every part, from a partition of the rows."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ssdmm.models.families.base import Family
from ssdmm.models.model import Model
from ssdmm.models.non_detects import roughly_complete
from ssdmm.models.priors import Linked
from ssdmm.models.regression import Regression
from ssdmm.models.sample import Sample
from ssdmm.models.target import Target

_BACKFITS = 4  # Clusters, slopes and groups take this many turns to explain the rows.


def start(target: Target, labels: np.ndarray) -> np.ndarray:
    """A position from each row's component; a row labelled -1 is passed over."""
    model, sample = target.model, target.sample
    effects, values = without_effects(model, sample, labels)
    counts = np.bincount(labels + 1, sample.weights, model.components + 1)[1:]
    linked = model.centre() | effects
    linked |= model.family.start(values, labels, model.variance, model.priors)
    linked["weights"] = np.log(counts + model.priors["weights"][0])
    if model.presence.parts:
        odds = [model.presence.odds(values[labels == k]) for k in range(model.components)]
        linked["presence"] = np.log(odds)
    position = model.pack(linked)
    return position if model.alike.all() or model.classes is not None else _suited(target, position)


def without_effects(model: Model, sample: Sample, labels: np.ndarray) -> tuple[Linked, np.ndarray]:
    """Rough effects on the location within these clusters, and the values less those."""
    part = next((part for part in model.regressions if part.name == "location"), None)
    sample = roughly_complete(sample)
    return regress(part, model.family, sample, labels) if part else ({}, sample.values)


def regress(
    part: Regression, family: Family, sample: Sample, labels: np.ndarray | None = None
) -> tuple[Linked, np.ndarray]:
    """Ridge estimates of slopes and intercepts by backfitting, and the values less those."""

    def means(residual: np.ndarray, index: np.ndarray, count: int) -> np.ndarray:
        totals = np.zeros((count, residual.shape[1]))
        np.add.at(totals, index, residual)
        return totals / (np.bincount(index, minlength=count) + 0.5)[:, None]

    terms = sample.terms[part.name]
    columns, cluster = terms.columns, np.zeros(len(sample), int) if labels is None else labels + 1
    gram = columns.T @ columns
    solver = np.linalg.pinv(gram + np.diag(np.diag(gram)) / len(columns)) @ columns.T
    slopes, groups = (
        np.zeros((len(gram), part.outputs)),
        np.zeros((len(part.grouping), part.outputs)),
    )
    residual = family.deviations(sample.values)[1]
    for _ in range(_BACKFITS):
        residual -= means(residual, cluster, cluster.max() + 1)[cluster]
        slopes += (step := solver @ residual)
        residual -= columns @ step
        for levels in terms.levels.T:
            groups += (step := means(residual, levels, len(groups)))
            residual -= step[levels]
    linked = {part.name: slopes} if part.terms else {}
    if part.groupings:
        spread = [groups[part.grouping == g].std(0) for g in range(len(part.groupings))]
        linked[f"{part.name}_sd"] = np.log(np.array(spread) + 0.05 * residual.std(0) + 1e-9)
        linked[f"{part.name}_group"] = groups
    return linked, sample.values - part.predict(linked, terms)


def _suited(target: Target, position: np.ndarray) -> np.ndarray:
    """Give each cluster to the component whose priors suit it best."""
    model, count = target.model, target.components
    prior, order = Target(model, target.sample[:0]), np.arange(count)
    base, suits = model.pack(model.centre()), np.empty((count, count))
    for turn in range(count):
        moved = model.permute(position, np.roll(order, turn))
        for k, own in enumerate(model.starts["family"] + model.family.places):
            trial = base.copy()
            trial[own] = moved[own]
            suits[k, (k - turn) % count] = prior(trial)[0]
    suits += np.outer(model.priors["weights"][0], model.unpack(position)["weights"])
    best = linear_sum_assignment(np.nan_to_num(suits, neginf=-1e300), maximize=True)[1]
    return model.permute(position, best)
