"""The Bayesian SSD classifier on a network's features, on the official pneumonia split.

python -m benchmarks.deep_features [--backbone NAME] [--frozen] [--texture] [--seed N]
"""

import argparse
import copy
from pathlib import Path

import ssdmm
from benchmarks import DATA
from ssdmm import evaluation
from ssdmm.evaluation.catalogue import PAPER_STRUCTURE
from ssdmm.features import DeepFeatures, TextureFeatures


def with_equal_priors(model):
    other = copy.copy(model)
    other.classifier_ = copy.copy(model.classifier_).set_params(class_prior="uniform")
    return other


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backbone", default="timm/resnet18.a1_in1k")
    parser.add_argument("--frozen", action="store_true")
    parser.add_argument("--texture", action="store_true", help="join the default texture")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("build/deep-features"))
    given = parser.parse_args()
    data = evaluation.load_dataset(DATA / "pneumonia")
    texture = TextureFeatures() if given.texture else None
    features = DeepFeatures(
        given.backbone, not given.frozen, texture=texture, random_state=given.seed
    )
    classifier = ssdmm.MixtureClassifier(embed="whiten", random_state=given.seed, **PAPER_STRUCTURE)
    models = {
        "SSDMM-B": ssdmm.ImageClassifier(features, classifier),
        "SSDMM-B, equal priors": evaluation.Variant("SSDMM-B", with_equal_priors),
    }
    splits = evaluation.given_split(data.split, data.y, data.groups)
    results = evaluation.cross_validate(
        models, data.X, data.y, splits, groups=data.groups, positive="PNEUMONIA", resume=given.out
    )
    print(results.fit_table()[["model", "converged", "error", "warnings"]].to_string(index=False))
    shown = "^(accuracy|auc)(_lower|_upper)?$|^(sensitivity|specificity|calibration_error)$"
    print(results.summary().set_index("model").filter(regex=shown).T.round(4).to_string())


if __name__ == "__main__":
    main()
