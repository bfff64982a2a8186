"""The default ``ImageClassifier`` within and between two hospitals, on tuberculosis.

Prints the tables of docs/hospitals.md. The lungs are always found by the model.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, roc_curve

from benchmarks import DATA
from ssdmm import ImageClassifier, ShiftWarning
from ssdmm.estimators.images import default_features
from ssdmm.evaluation import k_fold, load_dataset
from ssdmm.features import TextureFeatures

HOSPITALS = ("montgomery", "shenzhen")
ILL = "TB"


def fitted(data, rows=slice(None)):
    features = TextureFeatures(default_features(len(data.y[rows])), progress=False)
    groups = None if data.groups is None else data.groups[rows]
    return ImageClassifier(features).fit(data.X[rows], data.y[rows], groups)


def scores(table, y, ill=ILL):
    truth, chance = y == ill, table[f"p_{ill}"].to_numpy(float)
    above, below = table[f"lower_{ill}"] > 0.5, table[f"upper_{ill}"] < 0.5
    return {
        "AUC": roc_auc_score(truth, chance),
        "accuracy": np.mean(table["label"] == y),
        "log loss": log_loss(truth, chance),
        "sure and right": np.mean(np.where(truth, above, below)),
        "sure and wrong": np.mean(np.where(truth, below, above)),
    }


def best_accuracy(truth, chance):
    false, true, _ = roc_curve(truth, chance)
    return np.max(true * truth.mean() + (1 - false) * (1 - truth.mean()))


def batch_of(y, size, share, rng, ill=ILL):
    """Return ``size`` different rows of which ``share`` are ill, or as near as there are."""
    counts = {True: round(size * share), False: size - round(size * share)}
    return np.concatenate(
        [rng.permutation(np.flatnonzero((y == ill) == kind))[: counts[kind]] for kind in counts]
    )


def within(data, repeats):
    """Score each film by a model of the other four fifths, a fold at a time."""
    found = []
    for seed in range(repeats):
        splits = k_fold(data.y, data.groups, folds=5, repeats=1, seed=seed)
        tables = [fitted(data, s.train).predict_table(data.X[s.test]) for s in splits]
        rows = np.concatenate([s.test for s in splits])
        found.append(scores(pd.concat(tables), data.y[rows]))
    return pd.DataFrame(found).mean()


def honesty(data, repeats, rng, ill=ILL):
    """Fit two disjoint samples of patients; test intervals and false alarms on a third."""
    patients = pd.factorize(np.arange(len(data)) if data.groups is None else data.groups)[0]
    inside, alarms, novel = [], [], []
    for _ in range(repeats):
        place = (rng.permutation(patients.max() + 1) / (patients.max() + 1))[patients]
        parts = [np.flatnonzero(np.digitize(place, [0.4, 0.8]) == part) for part in range(3)]
        models = [fitted(data, rows) for rows in parts[:2]]
        for own, other in ((0, 1), (1, 0)):
            lower, upper = models[own].predict_interval(data.X[parts[2]])
            second = models[other].predict_proba(data.X[parts[2]])
            inside.append(np.mean((lower <= second) & (second <= upper)))
            new = np.r_[parts[other], parts[2]]
            novel.append(np.mean(models[own].novelty(data.X[new]) > 0.99))
            for size, share in np.broadcast([[5], [20], [80]], [0, 0.1, 0.5, 0.9, 1]):
                rows = new[batch_of(data.y[new], size, share, rng, ill)]
                alarms.append(models[own].predict_table(data.X[rows])["shifted"].any())
    return {
        "retrained inside the interval": np.mean(inside),
        "false alarms": np.mean(alarms),
        "batches": len(alarms),
        "novelty above 0.99": np.mean(novel),
    }


def between(model, data, repeats, rng):
    table, truth = model.predict_table(data.X), data.y == ILL
    alone = model.predict_proba(data.X)[:, list(model.classes_).index(ILL)]
    found = scores(table, data.y) | {
        "AUC on the half that chose nothing": roc_auc_score(truth[1::2], alone[1::2]),
        "row by row: accuracy": np.mean((alone > 0.5) == truth),
        "row by row: log loss": log_loss(truth, alone),
    }
    for name, rows in (("healthy", ~truth), ("ill", truth)):
        part = model.predict_table(data.X[rows])
        sure = part[f"lower_{ILL}"] > 0.5 if name == "healthy" else part[f"upper_{ILL}"] < 0.5
        found[f"sure and wrong, all {name}"] = sure.mean()
    for size in (1, 3, 5, 10):
        batches = (rng.permutation(len(data))[:size] for _ in range(10 * repeats))
        noticed = [model.predict_table(data.X[rows])["shifted"].any() for rows in batches]
        found[f"noticed in batches of {size}"] = np.mean(noticed)
    for name, adapted in (
        ("no labels", model.adapt(data.X)),
        ("prevalence", model.adapt(data.X, prevalence=truth.mean())),
    ):
        found[f"adapted by {name}: accuracy"] = adapted.score(data.X, data.y)
    trials = []
    for _ in range(10 * repeats):
        known = rng.permutation(len(data)) < 20
        adapted = model.adapt(data.X, np.where(known, data.y, None))
        result = scores(adapted.predict_table(data.X[~known]), data.y[~known])
        _, lower, upper = adapted.prevalence_.loc[ILL]
        trials.append(
            {name: result[name] for name in ("accuracy", "log loss", "sure and wrong")}
            | {"best threshold": best_accuracy(truth[~known], alone[~known])}
            | {"prevalence covered": lower <= truth.mean() <= upper, "its width": upper - lower}
        )
    return found | dict(pd.DataFrame(trials).mean().add_prefix("20 labels: "))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=["between", "within"])
    given = parser.parse_args()
    warnings.simplefilter("ignore", ShiftWarning)
    sets, rng = {name: load_dataset(DATA / name) for name in HOSPITALS}, np.random.default_rng(0)
    if given.only != "within":
        columns = {
            f"{home} to {away}": between(fitted(sets[home]), sets[away], given.repeats, rng)
            for home, away in (HOSPITALS[::-1], HOSPITALS)
        }
        print(pd.DataFrame(columns).round(3).to_string(), flush=True)
    if given.only != "between":
        columns = {
            name: dict(within(data, given.repeats)) | honesty(data, given.repeats, rng)
            for name, data in sets.items()
        }
        print(pd.DataFrame(columns).round(3).to_string())


if __name__ == "__main__":
    main()
