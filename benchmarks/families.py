"""The families on real compositions: held-out log density, and accuracy where there are classes.

An interrupted run resumes. Each full report is written under --out.
"""

import argparse
from dataclasses import replace

from benchmarks import DATA
from benchmarks.studies import digits, parser, percent, print_table, study
from ssdmm.evaluation import Protocol, load_dataset
from ssdmm.evaluation.catalogue import DEFAULT_MODELS

TABLES = {
    "hydrochem": {"columns": "H:TOC", "label": "River", "group": "Site"},
    "olive": {"columns": "palmitic:eicosenoic", "label": "region"},
    "glass": {"columns": "Na:Fe", "label": "type"},
    "arctic_lake": {"columns": "sand:clay"},
}
ML = [name for name in DEFAULT_MODELS if name.endswith("-ML")]

# Each column of densities: the mixtures' settings, and the models (None for all).
DENSITIES = {
    "K=3": ({}, None),
    "K=3, logratio": ({"embed": "logratio"}, ["SDMM-ML", "SDMM-B", "SSDMM-ML", "SSDMM-B"]),
    "K chosen": ({"n_components": "auto"}, ML),
}


def compare(name: str, given: argparse.Namespace) -> None:
    data = load_dataset(DATA / "tables" / f"{name}.csv", **TABLES[name])
    options = {
        "protocol": Protocol(given.folds, given.repeats),
        "audits": False,
        "clustering": False,
    }
    columns = {}
    for number, (title, (mixture, models)) in enumerate(DENSITIES.items()):
        table = study(f"{name}-{number}", replace(data, y=None), given, mixture, models, **options)
        columns[title] = digits(table["log_density"], 2)
    if data.y is not None:
        table = study(name, data, given, {}, None, **options)
        columns |= {
            "accuracy": percent(table, "accuracy"),
            "log loss": digits(table["log_loss"], 2),
        }
    print_table(columns, columns.get("accuracy", columns["K=3"]).index)


if __name__ == "__main__":
    given = parser(__doc__, TABLES).parse_args()
    for name in given.sets:
        compare(name, given)
