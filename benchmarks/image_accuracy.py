"""The default ``ImageClassifier`` on three diseases.

The lungs are always found by the model, also where a data set has masks of its own.
"""

import argparse
from dataclasses import replace

import numpy as np
from sklearn.metrics import brier_score_loss, roc_auc_score

from benchmarks import DATA
from ssdmm import ImageClassifier
from ssdmm.evaluation import k_fold, load_dataset
from ssdmm.evaluation.metrics import calibration_gaps

DISEASES = {"pneumonia": "PNEUMONIA", "montgomery": "TB", "covid-xray": "COVID"}


def held_out_chances(model, data, train, test, disease):
    """Return the chance of disease under the training share of each class, and under equal odds."""
    groups = None if data.groups is None else data.groups[train]
    model.fit(data.X[train], data.y[train], groups)
    model.home_ = replace(model.home_, kind="other")  # Even a film that it would refuse is scored.
    column, chances = list(model.classes_).index(disease), []
    for prior in (None, "uniform"):
        model.classifier_.set_params(class_prior=prior)
        chances.append(model.predict_proba(data.X[test])[:, column])
    return np.array(chances), model.converged_


def report(title, model, data, splits, disease):
    fits = [held_out_chances(model, data, *split, disease) for split in splits]
    ill = np.concatenate([data.y[test] == disease for _, test in splits])
    chances = np.concatenate([chances for chances, _ in fits], axis=1)
    print(f"{title}: {sum(converged for _, converged in fits)} of {len(fits)} fits converged")
    for prior, chance in zip(("training share", "uniform"), chances, strict=True):
        right = (chance > 0.5) == ill
        gaps = calibration_gaps(ill, np.c_[1 - chance, chance], 1).mean(axis=0)
        print(
            f"  prior {prior}: accuracy {right.mean():.1%}, AUC {roc_auc_score(ill, chance):.3f}, "
            f"sensitivity {right[ill].mean():.1%}, specificity {right[~ill].mean():.1%}, "
            f"Brier {brier_score_loss(ill, chance):.3f}, "
            f"calibration error {np.abs(gaps).sum():.3f}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="*", choices=list(DISEASES), default=list(DISEASES))
    parser.add_argument("--no-folds", action="store_true", help="score only a given test split")
    given = parser.parse_args()
    model = ImageClassifier()
    for name in given.sets:
        data = load_dataset(DATA / name)
        if data.split is not None:
            split = data.split == "train", data.split == "test"
            report(f"{name}, test split", model, data, [split], DISEASES[name])
            data = data.training()
        if not given.no_folds:
            folds = [(s.train, s.test) for s in k_fold(data.y, data.groups, folds=5, repeats=1)]
            report(f"{name}, 5 folds", model, data, folds, DISEASES[name])


if __name__ == "__main__":
    main()
