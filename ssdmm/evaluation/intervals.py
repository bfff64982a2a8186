"""95% intervals for the metrics, from resamples of whole patients or sites.

The bootstrap gives each metric's standard error. Its own percentiles would be too close together
with few groups, and would meet at a perfect score, so the interval is built on the metric's scale.
``python -m benchmarks.coverage`` measures how often each one holds the truth.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from ssdmm.evaluation.metrics import calibration_gaps, label_metrics, measure
from ssdmm.evaluation.statistics import (
    FEWEST_BEHIND_A_RATE,
    are_enough,
    effective_groups,
    resamples,
)

_OF_SEVERAL_RATES = ("balanced_accuracy", "f1", "mcc", "fowlkes_mallows")
_UNBOUNDED = ("calibration_slope", "log_density")


@dataclass(frozen=True)
class Tested:
    """One repeat's test rows, and what a model said of them. Classes count from 0."""

    rows: np.ndarray
    truth: np.ndarray | None
    predicted: np.ndarray
    scores: np.ndarray
    probabilities: bool
    log_density: np.ndarray | None

    def metrics(self, positive: int | None, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Return each metric under each row of weights."""
        found = {}
        if self.truth is not None:
            found = measure(
                self.truth, self.predicted, self.scores, positive, weights, self.probabilities
            )
        if self.log_density is not None:
            found["log_density"] = weights @ self.log_density / weights.sum(axis=1)
        return found

    def point(self, positive: int | None) -> dict[str, float]:
        """Return each metric of the rows as they are."""
        found = self.metrics(positive, np.ones((1, len(self.rows))))
        return {name: value[0] for name, value in found.items()}

    def smoothed(
        self, positive: int | None, weights: np.ndarray, imagined: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the metrics that join several rates, with an imagined hit and miss in each class.

        A class that is always right, or always wrong, would otherwise add no doubt to them. This is
        the idea of Agresti and Caffo (2000). ``imagined`` has a weight for each pair of classes.
        """
        if self.truth is None:
            return {}
        classes = self.scores.shape[1]
        truth, called = np.divmod(np.arange(classes**2), classes)
        seen = np.isin(truth, self.truth)
        found = label_metrics(
            np.r_[self.truth, truth[seen]],
            np.r_[self.predicted, called[seen]],
            classes,
            positive,
            np.c_[weights, imagined[:, seen]],
        )
        return {name: found[name] for name in _OF_SEVERAL_RATES}

    def calibration_noise(self, positive: int | None, weights: np.ndarray) -> np.ndarray:
        """Return how far each resample moves the bins' gaps, which bounds their sum's error."""
        if self.truth is None or not self.probabilities:
            return np.full(len(weights), np.nan)
        gaps = calibration_gaps(self.truth, self.scores, positive)
        shares = weights / weights.sum(axis=1, keepdims=True)
        return np.abs(shares @ gaps - gaps.mean(axis=0)).sum(axis=1)


def intervals(
    repeats: list[Tested],
    units: np.ndarray,
    positive: int | None,
    inflation: float,
    count: int,
    seed: int,
) -> dict[str, float]:
    """Return ``<metric>_lower`` and ``<metric>_upper`` for the mean over the repeats.

    A resample weights a unit alike in every repeat, and its variance is multiplied by
    ``inflation``. A metric that rests on too few units gets NaN.
    """
    tested = np.unique(np.concatenate([one.rows for one in repeats]))
    points = [one.point(positive) for one in repeats]
    names = list(points[0])
    ends = {f"{name}_{end}": np.nan for name in names for end in ("lower", "upper")}
    if not are_enough(units[tested]):
        return ends
    blocks, rng = [], np.random.default_rng([seed, 1])
    classes = 2 if repeats[0].truth is None else repeats[0].scores.shape[1]
    shapes = np.where(np.eye(classes), 1, 1 / max(classes - 1, 1)).ravel()
    unit_size = len(tested) / len(np.unique(units[tested]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # A metric may be undefined throughout.
        for weights in resamples(units[tested], count, seed):
            found, imagined = [], unit_size * rng.gamma(shapes, size=(len(weights), len(shapes)))
            for one in repeats:
                own = weights[:, np.searchsorted(tested, one.rows)]
                values = (
                    one.metrics(positive, own) | one.smoothed(positive, own, imagined)
                ).values()
                found.append([*values, one.calibration_noise(positive, own)])
            blocks.append(np.nanmean(found, axis=0))
        *draws, noise = np.hstack(blocks)
        estimates = np.nanmean([list(point.values()) for point in points], axis=0)
        spreads, noise = np.nanstd(draws, axis=1), np.nanquantile(noise, 0.975)
    support = _support(repeats, units, positive)
    for name, estimate, spread in zip(names, estimates, spreads, strict=True):
        groups = support.get(name, support["accuracy"])
        if groups < FEWEST_BEHIND_A_RATE or not np.isfinite(estimate + spread):
            continue
        # The bootstrap's variance lacks Bessel's correction, and is itself uncertain.
        reach = stats.t.ppf(0.975, groups - 1) * np.sqrt(inflation * groups / (groups - 1))
        lower, upper = _ends(name, estimate, reach * spread, groups)
        if name == "calibration_error":  # Noise adds to it, so its own spread would not do.
            lower, upper = (estimate + np.sqrt(inflation) * noise * np.array([-1, 1])).clip(0, 1)
        ends[f"{name}_lower"], ends[f"{name}_upper"] = lower, upper
    return ends


def _ends(name: str, estimate: float, margin: float, groups: float) -> tuple[float, float]:
    """Return the interval that is ``estimate`` ± ``margin`` to first order, and stays in range."""
    if name in _UNBOUNDED:
        return estimate - margin, estimate + margin
    if name in ("log_loss", "brier"):  # A few bad rows make most of these, so they are skewed.
        factor = np.exp(margin / estimate) if estimate > 0 else 1.0
        return estimate / factor, estimate * factor
    if name == "mcc":
        lower, upper = _ends("a share", (estimate + 1) / 2, margin / 2, groups)
        return 2 * lower - 1, 2 * upper - 1
    if not 1e-12 < estimate < 1 - 1e-12:
        # No resample varies. Clopper and Pearson's limit, counting each group once, still holds.
        limit = 0.025 ** (1 / groups)
        return (limit, 1.0) if estimate > 0.5 else (0.0, 1 - limit)
    # On the logit scale, as in Pepe, "The Statistical Evaluation of Medical Tests", section 5.2.
    step = margin / (estimate * (1 - estimate))
    return special.expit(special.logit(estimate) - step), special.expit(
        special.logit(estimate) + step
    )


def _support(repeats: list[Tested], units: np.ndarray, positive: int | None) -> dict[str, float]:
    """Return the effective number of units in each metric's denominator."""
    rows, first = np.unique(np.concatenate([one.rows for one in repeats]), return_index=True)
    support = {"accuracy": effective_groups(units[rows])}
    if repeats[0].truth is None:
        return support
    truth = np.concatenate([np.asarray(one.truth) for one in repeats])[first]
    predicted = np.concatenate([one.predicted for one in repeats])[first]
    focus = np.unique(truth) if positive is None else [positive]

    def fewest(labels: np.ndarray, inside: bool) -> float:
        return min(effective_groups(units[rows[(labels == c) == inside]]) for c in focus)

    ill, well = fewest(truth, True), fewest(truth, False)
    support |= dict.fromkeys(("auc", "calibration_slope", *_OF_SEVERAL_RATES), min(ill, well))
    support |= {"sensitivity": ill, "specificity": well, "false_positive_rate": well}
    return support | {"precision": fewest(predicted, True), "npv": fewest(predicted, False)}
