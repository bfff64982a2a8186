"""SGS and SS on covid-ct: every figure of docs/sgs.md but for the X-ray tables and speed.

    python -m benchmarks.sgs [STUDY ...] [--folds N] [--repeats N] [--out FOLDER]

Finished folds are kept in the output folder, so a run resumes, and more repeats extend it.
"""

import argparse
from dataclasses import dataclass, field
from operator import methodcaller
from pathlib import Path

import matplotlib.pyplot as plt

import ssdmm
from benchmarks import DATA
from ssdmm import evaluation, plots
from ssdmm.plots.networks import PAPER_METRICS


@dataclass(frozen=True)
class Study:
    """A network's settings, how it is split, and whether the kernel widths are compared."""

    unit: str
    folds: int
    repeats: int
    settings: dict = field(default_factory=dict)
    widths: bool = False


DINOV2, RESNET = {"backbone": "facebook/dinov2-small"}, {"backbone": "timm/resnet18.a1_in1k"}
STUDIES = {
    "squeezenet-by-group": Study("group", 10, 3, widths=True),
    "squeezenet-by-family": Study("family", 10, 1),
    "squeezenet-by-image": Study("image", 10, 3),
    "squeezenet-unaugmented": Study("group", 10, 1, {"augment": False}),
    "dinov2-by-image": Study("image", 10, 10, DINOV2),
    "dinov2-by-group": Study("group", 10, 10, DINOV2),
    "dinov2-by-family": Study("family", 10, 10, DINOV2),
    "dinov2-widths": Study("group", 10, 1, DINOV2, widths=True),
    "resnet18-by-image": Study("image", 10, 10, RESNET),
    "resnet18-by-group": Study("group", 10, 10, RESNET),
}


def run(study, data, folds, repeats, folder):
    """Cross-validate SGS and its variants, which all share each fold's network."""
    sgs = ssdmm.SGSClassifier(progress=False, random_state=None, **study.settings)
    kernels = {sgs.name.replace("SGS", "SS", 1): ("linear",)}
    if study.widths:
        kernels |= {f"{sgs.name}, {width}": ("gaussian", width) for width in ("median", "grid")}
    models = {sgs.name: sgs} | {
        name: evaluation.Variant(sgs.name, methodcaller("with_kernel", *arguments))
        for name, arguments in kernels.items()
    }
    groups = None if study.unit == "image" else data.groups
    if study.unit == "family":  # Groups that share a near-copy are joined.
        groups = evaluation.find_families(data, compositional=False)
    splits = evaluation.k_fold(data.y, groups, folds, repeats)
    return evaluation.cross_validate(
        models, data.X, data.y, splits, groups=groups, positive="COVID", resume=folder / "fits"
    )


def write(results, folder):
    """Write the paper's outputs: runs, correlations, the chart, confusion, ROC and training."""
    sgs, ss = results.models[:2]
    runs = results.runs()
    correlations = runs.groupby("model")[list(PAPER_METRICS)].corr()
    tables = {
        "runs": runs,
        "summary": results.summary(),
        "comparisons": results.compare(),
        "correlations": correlations.rename_axis(["model", "metric"]).reset_index(),
    }
    for name, table in tables.items():
        evaluation.write_table(table, folder / f"{name}.csv")
    pictures = {
        "kernels": plots.plot_kernels(runs, [sgs, ss]),
        "confusion": plots.plot_confusion(results, sgs),
        "roc": plots.plot_roc(results),
    }
    if histories := [fit.history for fit in results.finished(sgs) if fit.history]:
        pictures["training"] = plots.plot_training(histories)
    for name, ax in pictures.items():
        ax.figure.savefig(folder / f"{name}.png", dpi=120)
    plt.close("all")
    shown = ["model", "accuracy", "accuracy_sd", "accuracy_lower", "accuracy_upper", "auc"]
    return tables["summary"][[*shown, "calibration_error", "failed_fits"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", choices=list(STUDIES), metavar="STUDY")
    parser.add_argument("--folds", type=int)
    parser.add_argument("--repeats", type=int)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("build/sgs"))
    arguments = parser.parse_args()
    data = evaluation.load_dataset(DATA / "covid-ct")
    for name in arguments.studies or STUDIES:
        study, folder = STUDIES[name], arguments.out / name
        folds, repeats = arguments.folds or study.folds, arguments.repeats or study.repeats
        with evaluation.workers(None, arguments.jobs):
            results = run(study, data, folds, repeats, folder)
        print(f"\n{name}, {repeats} x {folds} folds")
        print(write(results, folder).round(4).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
