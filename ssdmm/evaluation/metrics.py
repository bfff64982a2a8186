"""Classification metrics, for many weightings of the rows at once.

A bootstrap resample is a row of weights, so the same code gives an estimate and its interval.
"""

import numpy as np

METRICS = {
    "accuracy": "Accuracy",
    "auc": "AUC",
    "sensitivity": "Detection rate",
    "false_positive_rate": "False-positive rate",
    "specificity": "Specificity",
    "precision": "Precision",
    "f1": "F1",
    "mcc": "MCC",
    "fowlkes_mallows": "Fowlkes-Mallows",
    "balanced_accuracy": "Balanced accuracy",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "calibration_error": "Calibration error",
}
BINS = 10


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
    identity = np.eye(scores.shape[1])
    actual, called = identity[truth], identity[predicted]
    hits, present, calls = weights @ (actual * called), weights @ actual, weights @ called
    total = weights.sum(axis=1)
    focus = list(range(len(identity))) if positive is None else [positive]
    with np.errstate(divide="ignore", invalid="ignore"):
        recall = hits / present
        precision = np.nan_to_num(hits / calls)
        false_alarms = (calls - hits) / (total[:, None] - present)
        rates = {
            "sensitivity": recall,
            "false_positive_rate": false_alarms,
            "specificity": 1 - false_alarms,
            "precision": precision,
            "f1": 2 * hits / (present + calls),
            "fowlkes_mallows": np.sqrt(precision * recall),
        }
        found = {name: _mean(rate[:, focus]) for name, rate in rates.items()}
        found["accuracy"] = hits.sum(axis=1) / total
        found["balanced_accuracy"] = _mean(recall)
        areas = [_auc(actual[:, c], scores[:, c], weights) for c in focus]
        found["auc"] = _mean(np.column_stack(areas))
        covariance = hits.sum(axis=1) * total - (present * calls).sum(axis=1)
        spread = (total**2 - (present**2).sum(axis=1)) * (total**2 - (calls**2).sum(axis=1))
        found["mcc"] = np.where(spread > 0, covariance / np.sqrt(spread), 0.0)
        if probabilities:
            stated, happened = forecasts(truth, scores, positive)
            gaps = np.eye(BINS)[bin_of(stated)] * (stated - happened)[:, None]
            squares = ((scores - actual) ** 2).sum(axis=1) / (2 if len(identity) == 2 else 1)
            surprise = -np.log((scores * actual).sum(axis=1).clip(np.finfo(float).eps))
            found["log_loss"] = weights @ surprise / total
            found["brier"] = weights @ squares / total
            found["calibration_error"] = np.abs(weights @ gaps).sum(axis=1) / total
    return {name: found.get(name, np.full(len(weights), np.nan)) for name in METRICS}


def forecasts(
    truth: np.ndarray, probabilities: np.ndarray, positive: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probability of the positive (or else likeliest) class, and whether it was so."""
    event = probabilities.argmax(axis=1) if positive is None else np.full(len(truth), positive)
    return probabilities[np.arange(len(truth)), event], (truth == event).astype(float)


def bin_of(probability: np.ndarray) -> np.ndarray:
    """Return which of the ``BINS`` equal bins each probability lies in."""
    return (probability * BINS).astype(int).clip(0, BINS - 1)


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
