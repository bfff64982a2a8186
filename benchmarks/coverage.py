"""How often the harness's 95% intervals hold the truth, and its tests cry wolf, in simulation.

A logistic regression is scored on simulated patients. The truth is what the fitted models score on
20,000 new rows. The two models that are compared see different features of equal worth.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special
from sklearn.linear_model import LogisticRegression

from ssdmm.evaluation import Results, Split, k_fold, threshold_for
from ssdmm.evaluation.metrics import METRICS, measure
from ssdmm.evaluation.records import FoldFit

FEATURES = 5


@dataclass(frozen=True)
class Setting:
    patients: int
    distance: float = 1.5  # between the classes, in SDs; 1.5 is an AUC of 0.86
    films: float = 1  # the mean for a patient; their features correlate by 0.7
    prevalence: float = 0.5
    folds: int = 0  # 0 for one test set, after training on 200 other patients


SETTINGS = {
    "test set, 200 patients": Setting(200),
    "test set, 20 patients": Setting(20),
    "test set, 40 patients, AUC 0.98": Setting(40, 3),
    "test set, 100 patients, 10% ill": Setting(100, prevalence=0.1),
    "test set, 20 patients, 4 films each": Setting(20, films=4),
    "3 x 5 folds, 100 patients": Setting(100, folds=5),
    "3 x 5 folds, 100 patients, no signal": Setting(100, 0, folds=5),
    "3 x 5 folds, 40 patients, 4 films each": Setting(40, films=4, folds=5),
}


def simulate(rng, setting):
    """Return two models' features, the labels and the patients."""
    groups = np.arange(setting.patients).repeat(rng.geometric(1 / setting.films, setting.patients))
    y = (rng.random(setting.patients) < setting.prevalence).astype(int)[groups]
    own = rng.normal(size=(2, setting.patients, FEATURES))[:, groups]
    X = np.sqrt(0.7) * own + np.sqrt(0.3) * rng.normal(size=own.shape)
    return X + setting.distance / np.sqrt(FEATURES) * y[:, None], y, groups


def train(X, y):
    """Return the predictions of a ridge logistic regression, by Newton's method."""
    design, line = np.c_[X, np.ones(len(X))], np.zeros(FEATURES + 1)
    for _ in range(8):
        p = special.expit(design @ line)
        curvature = (design.T * p * (1 - p)) @ design + np.eye(len(line))
        line = line + np.linalg.solve(curvature, design.T @ (y - p) - line)
    return lambda X: special.softmax(np.c_[np.zeros(len(X)), X @ line[:-1] + line[-1]], axis=1)


def trial(rng, setting, new):
    X, y, groups = simulate(rng, setting)
    if setting.folds:
        splits = k_fold(y, groups, setting.folds, 3, int(rng.integers(2**31)))
    else:
        splits = [Split(0, 0, np.arange(0), np.arange(len(y)))]
        # Both models learn from the same numbers, so they are equally good.
        other = simulate(rng, replace(setting, patients=200))
    fits, truths = [], []
    for side, name in enumerate("ab"):
        for split in splits:
            rows = (
                (X[side, split.train], y[split.train]) if setting.folds else (other[0][0], other[1])
            )
            model = train(*rows)
            p = model(X[side, split.test])
            place = name, split.repeat, split.fold, 0
            fits.append(FoldFit(*place, predicted=p.argmax(1), scores=p, probabilities=True))
            if not side:  # Each model scores its share of the new rows.
                truths.append(model(new[0][0, len(truths) :: len(splits)]))
    order = np.concatenate([np.arange(len(new[1]))[n :: len(splits)] for n in range(len(splits))])
    p = np.vstack(truths)
    truth = measure(new[1][order], p.argmax(1), p, 1, np.ones((1, len(p))))
    results = Results(fits, splits, y, groups, 1, 0)
    row = replace(results, fits=fits[: len(splits)]).summary(300).iloc[0]
    held = {
        name: row[f"{name}_lower"] <= truth[name][0] <= row[f"{name}_upper"]
        for name in METRICS
        if np.isfinite(row[f"{name}_lower"] + truth[name][0])
    }
    tests = results.compare().iloc[0]
    return held | {
        f"{name} < 0.05": tests[name] < 0.05 for name in ("p", "auc_p") if tests[name] >= 0
    }


def sensitivity_reached(rng, setting, required=0.9):
    """Return the sensitivity, on new patients, of a threshold that was chosen for ``required``."""
    X, y, groups = simulate(rng, setting)
    model = LogisticRegression()
    threshold = threshold_for(model, X[0], y, required, groups=groups, progress=False)
    ill = simulate(rng, replace(setting, patients=5000, films=1, prevalence=1))[0][0]
    return np.mean(model.fit(X[0], y).predict_proba(ill)[:, 1] >= threshold)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    trials, rng, table = parser.parse_args().trials, np.random.default_rng(0), {}
    for number, (name, setting) in enumerate(SETTINGS.items(), 1):
        new = simulate(rng, replace(setting, patients=20_000, films=1))
        found = pd.DataFrame([trial(rng, setting, new) for _ in range(trials)], dtype=float)
        table[number] = 100 * found.mean()
        print(number, name, flush=True)
    print(pd.DataFrame(table).loc[[*METRICS, "p < 0.05", "auc_p < 0.05"]].round(1).to_string())
    for setting in (Setting(100), Setting(100, films=4)):
        reached = [sensitivity_reached(rng, setting) for _ in range(trials)]
        low, high = np.quantile(reached, [0.05, 0.95])
        print(
            f"Asked for 90% with {setting.films} films each: {np.mean(reached):.1%} on average, "
            f"and {low:.1%} to {high:.1%} nine times in ten"
        )


if __name__ == "__main__":
    main()
