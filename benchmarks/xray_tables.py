"""Tables 2 to 4 of the shifted-scaled Dirichlet paper: as it describes them, and by our defaults.

An interrupted run resumes. Each full report is written under --out.
"""

import argparse
from dataclasses import dataclass

import pandas as pd

from benchmarks import DATA
from benchmarks.studies import digits, parser, percent, print_table, study
from ssdmm.evaluation import Protocol, load_dataset
from ssdmm.evaluation.catalogue import PAPER_MODELS
from ssdmm.features import TextureFeatures


@dataclass
class Published:
    """The paper's Table 1, as (validation, test, total) by class, and its nine models' scores."""

    sizes: dict[str, tuple[int, int, int]]
    accuracy: list[float]
    detection: list[float]
    false_positives: list[float]

    def protocol(self, repeats: int | None) -> Protocol:
        validation, test = (
            {name: size[side] / size[2] for name, size in self.sizes.items()} for side in (0, 1)
        )
        return Protocol(hold_out=test, validation=validation, repeats=repeats)


PAPER = {
    "covid-xray": Published(
        {"other": (20, 18, 108), "COVID": (80, 26, 434)},
        [82.11, 83.44, 85.22, 87.99, 88.04, 88.08, 88.22, 89.13, 89.57],
        [81.02, 82.14, 83.76, 87.88, 87.78, 87.84, 88.07, 88.24, 88.61],
        [0.18, 0.17, 0.16, 0.14, 0.13, 0.13, 0.13, 0.12, 0.12],
    ),
    "pneumonia": Published(
        {"NORMAL": (8, 234, 1583), "PNEUMONIA": (8, 390, 4273)},
        [87.66, 88.90, 90.54, 91.81, 92.01, 92.43, 92.81, 92.85, 93.03],
        [85.80, 86.98, 88.54, 91.03, 91.33, 91.32, 91.77, 92.01, 92.90],
        [0.13, 0.11, 0.10, 0.09, 0.09, 0.09, 0.09, 0.08, 0.08],
    ),
    "covid-xray-augmented": Published(
        {"Non-COVID-19": (100, 300, 912), "COVID-19": (100, 300, 912)},
        [85.13, 86.77, 90.24, 88.01, 88.44, 89.01, 89.88, 90.10, 90.33],
        [83.99, 84.08, 89.14, 87.57, 87.96, 88.12, 89.12, 89.01, 89.12],
        [0.14, 0.13, 0.10, 0.12, 0.12, 0.11, 0.10, 0.09, 0.09],
    ),
}


def scores(table: pd.DataFrame) -> dict[str, pd.Series]:
    return {
        "accuracy": percent(table, "accuracy"),
        "DR": digits(100 * table["sensitivity"], 1),
        "FPR": digits(100 * table["false_positive_rate"], 1),
        "AUC": digits(table["auc"], 3),
    }


def as_described(name: str, given: argparse.Namespace) -> None:
    """Threshold lungs, nine features, minmax, and random splits that ignore patients and copies."""
    data, paper = load_dataset(DATA / name), PAPER[name]
    data.groups = data.split = None
    table = study(
        f"{name}-paper",
        data,
        given,
        {"embed": "minmax", "n_components": 3},
        given.models,
        protocol=paper.protocol(given.repeats),
        features=TextureFeatures("paper", "threshold"),
        copies=False,
        audits=False,
        clustering=not given.no_clustering,
    )
    columns = {
        "paper's accuracy": digits(pd.Series(paper.accuracy, PAPER_MODELS), 2),
        "paper's DR": digits(pd.Series(paper.detection, PAPER_MODELS), 2),
        "paper's FPR": digits(100 * pd.Series(paper.false_positives, PAPER_MODELS), 0),
    } | scores(table)
    if "cluster_accuracy" in table:
        columns["without labels"] = percent(table, "cluster_accuracy")
        columns["ARI"] = digits(table["adjusted_rand"], 2)
    print_table(columns, table.index)


def by_default(name: str, given: argparse.Namespace) -> None:
    """What ``ssdmm benchmark`` does, less the clustering."""
    data = load_dataset(DATA / name)
    protocol = Protocol(given.folds, given.repeats) if data.split is None else Protocol()
    table = study(
        f"{name}-defaults",
        data,
        given,
        {},
        given.models,
        protocol=protocol,
        clustering=False,
        audits=not given.no_audits,
    )
    columns = scores(table)
    columns["95% interval of AUC"] = (
        digits(table["auc_lower"], 3) + " to " + digits(table["auc_upper"], 3)
    )
    if "naive_accuracy" in table:
        columns["naive accuracy"] = percent(table, "naive_accuracy")
    print_table(columns, table.index)


if __name__ == "__main__":
    settings = {"paper": as_described, "defaults": by_default}
    options = parser(__doc__, PAPER)
    options.add_argument("--settings", nargs="+", choices=list(settings), default=list(settings))
    options.add_argument("--models", help="names, separated by commas")
    options.add_argument("--no-clustering", action="store_true")
    options.add_argument("--no-audits", action="store_true")
    given = options.parse_args()
    for setting in given.settings:
        for name in given.sets:
            settings[setting](name, given)
