"""Classification metrics, for many weightings of the rows at once.

A bootstrap resample is a row of weights, so the same code gives an estimate and its interval.
"""

import numpy as np
from scipy import special

METRICS = {
    "accuracy": "Accuracy",
    "auc": "AUC",
    "sensitivity": "Detection rate",
    "false_positive_rate": "False-positive rate",
    "specificity": "Specificity",
    "precision": "Precision",
    "npv": "NPV",
    "f1": "F1",
    "mcc": "MCC",
    "fowlkes_mallows": "Fowlkes-Mallows",
    "balanced_accuracy": "Balanced accuracy",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "calibration_error": "Calibration error",
    "calibration_slope": "Calibration slope",
}
BINS = 10
# Log odds that vary less than this, as a majority vote's do between folds, have no slope to find.
_FLAT = 0.1
_SUREST = 1e-6  # A stated 0 or 1 counts as this near, or its log odds would be infinite.
_NEWTON_STEPS = 50


def measure(
    truth: np.ndarray,
    predicted: np.ndarray,
    scores: np.ndarray,
    positive: int | None,
    weights: np.ndarray,
    probabilities: bool = True,
) -> dict[str, np.ndarray]:
    """Return each metric for each row of ``weights``; an undefined one is NaN.

    Classes are column numbers of ``scores``. Rates and AUC set ``positive`` against the rest, or
    average over the classes when it is None. Scores that are not ``probabilities`` give only AUC.
    """
    classes = scores.shape[1]
    actual, total = np.eye(classes)[truth], weights.sum(axis=1)
    found = label_metrics(truth, predicted, classes, positive, weights)
    with np.errstate(divide="ignore", invalid="ignore"):
        focus = range(classes) if positive is None else [positive]
        found["auc"] = _mean(
            np.column_stack([_auc(actual[:, c], scores[:, c], weights) for c in focus])
        )
        if probabilities:
            gaps = calibration_gaps(truth, scores, positive)
            squares = ((scores - actual) ** 2).sum(axis=1) / (2 if classes == 2 else 1)
            surprise = -np.log((scores * actual).sum(axis=1).clip(np.finfo(float).eps))
            found["log_loss"] = weights @ surprise / total
            found["brier"] = weights @ squares / total
            found["calibration_error"] = np.abs(weights @ gaps).sum(axis=1) / total
            found["calibration_slope"] = _slope(*forecasts(truth, scores, positive), weights)
    return {name: found.get(name, np.full(len(weights), np.nan)) for name in METRICS}


def label_metrics(
    truth: np.ndarray,
    predicted: np.ndarray,
    classes: int,
    positive: int | None,
    weights: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return those of ``measure``'s metrics that need only the predicted labels."""
    actual, called = np.eye(classes)[truth], np.eye(classes)[predicted]
    hits, present, calls = weights @ (actual * called), weights @ actual, weights @ called
    total = weights.sum(axis=1)
    focus = list(range(classes)) if positive is None else [positive]
    with np.errstate(divide="ignore", invalid="ignore"):
        recall = hits / present
        precision = np.nan_to_num(hits / calls)
        false_alarms = (calls - hits) / (total[:, None] - present)
        rates = {
            "sensitivity": recall,
            "false_positive_rate": false_alarms,
            "specificity": 1 - false_alarms,
            "precision": precision,
            "npv": (total[:, None] - present - calls + hits) / (total[:, None] - calls),
            "f1": 2 * hits / (present + calls),
            "fowlkes_mallows": np.sqrt(precision * recall),
        }
        found = {name: _mean(rate[:, focus]) for name, rate in rates.items()}
        found["accuracy"] = hits.sum(axis=1) / total
        found["balanced_accuracy"] = _mean(recall)
        covariance = hits.sum(axis=1) * total - (present * calls).sum(axis=1)
        spread = (total**2 - (present**2).sum(axis=1)) * (total**2 - (calls**2).sum(axis=1))
        found["mcc"] = np.where(spread > 0, covariance / np.sqrt(spread), 0.0)
    return found


def forecasts(
    truth: np.ndarray, probabilities: np.ndarray, positive: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probability of the positive (or else likeliest) class, and whether it was so."""
    event = probabilities.argmax(axis=1) if positive is None else np.full(len(truth), positive)
    return probabilities[np.arange(len(truth)), event], (truth == event).astype(float)


def calibration_gaps(
    truth: np.ndarray, probabilities: np.ndarray, positive: int | None
) -> np.ndarray:
    """Return forecast less outcome, by row, in the column of its bin among ``BINS`` of equal width.

    The calibration error is the sum of the columns' absolute means: Naeini, Cooper and Hauskrecht,
    "Obtaining Well Calibrated Probabilities Using Bayesian Binning", 2015.
    """
    stated, happened = forecasts(truth, probabilities, positive)
    bins = (stated * BINS).astype(int).clip(0, BINS - 1)
    return np.eye(BINS)[bins] * (stated - happened)[:, None]


def net_benefit(ill: np.ndarray, probability: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return detections a row, less false alarms weighted by the odds of each threshold.

    Vickers and Elkin, "Decision Curve Analysis", 2006.
    """
    hits, alarms = (
        side.sum() - np.searchsorted(np.sort(probability[side]), thresholds) for side in (ill, ~ill)
    )
    return (hits - alarms * thresholds / (1 - thresholds)) / len(ill)


def _slope(stated: np.ndarray, happened: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the slope of a logistic regression of the outcome on the stated log odds (Cox, 1958).

    It is fitted under the mean weights. Each row of weights then takes one Newton step from there,
    which is all that a bootstrap needs (Davidson and MacKinnon, 1999) and costs two products.
    """
    x, mean = special.logit(stated.clip(_SUREST, 1 - _SUREST)), weights.mean(axis=0)
    yes, no = x[(happened == 1) & (mean > 0)], x[(happened == 0) & (mean > 0)]
    overlap = len(yes) and len(no) and yes.min() < no.max() and no.min() < yes.max()
    if not overlap or x.std() < _FLAT:  # Outcomes that a cut separates have an infinite slope.
        return np.full(len(weights), np.nan)
    powers = np.vander((x - x.mean()) / x.std(), 3, increasing=True)

    def newton(line: np.ndarray, weights: np.ndarray) -> np.ndarray:
        p = special.expit(powers[:, :2] @ line)
        g0, g1 = (weights @ (powers[:, :2] * (happened - p)[:, None])).T
        h0, h1, h2 = (weights @ (powers * (p * (1 - p))[:, None])).T
        return (
            line + np.array([h2 * g0 - h1 * g1, h0 * g1 - h1 * g0]).T / (h0 * h2 - h1**2)[:, None]
        )

    line = np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        before, line = line, newton(line, mean[None])[0]
        if np.abs(line - before).max() < 1e-8:
            slopes = newton(line, weights)[:, 1] / x.std()
            return np.where(np.isfinite(slopes), slopes, np.nan)
    return np.full(len(weights), np.nan)


def _mean(by_class: np.ndarray) -> np.ndarray:
    return np.nansum(by_class, axis=1) / np.isfinite(by_class).sum(axis=1)


def _auc(is_positive: np.ndarray, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the chance that a positive row outscores a negative one, a tie counting a half."""
    ill, well = np.flatnonzero(is_positive), np.flatnonzero(is_positive == 0)
    well = well[np.argsort(score[well])]
    beneath = np.pad(weights[:, well], ((0, 0), (1, 0))).cumsum(axis=1)
    lower = np.searchsorted(score[well], score[ill], "left")
    upper = np.searchsorted(score[well], score[ill], "right")
    wins = weights[:, ill] * (beneath[:, lower] + beneath[:, upper]) / 2
    return wins.sum(axis=1) / (weights[:, ill].sum(axis=1) * beneath[:, -1])
