"""The families on real compositions: held-out log density, and accuracy where there are classes.

An interrupted run resumes. Each full report is written under --out.
"""

import argparse
from dataclasses import replace

from benchmarks import DATA
from benchmarks.studies import digits, parser, percent, print_table, study
from ssdmm.cli.options import parse_components
from ssdmm.evaluation import Protocol, load_dataset

TABLES = {
    "hydrochem": {"columns": "H:TOC", "label": "River", "group": "Site"},
    "olive": {"columns": "palmitic:eicosenoic", "label": "region"},
    "glass": {"columns": "Na:Fe", "label": "type"},
    "arctic_lake": {"columns": "sand:clay"},
}


def compare(name: str, given: argparse.Namespace) -> None:
    data = load_dataset(DATA / "tables" / f"{name}.csv", **TABLES[name])
    options = {
        "protocol": Protocol(given.folds, given.repeats),
        "audits": False,
        "clustering": False,
    }
    densities, accuracies, rows = {}, {}, {}
    for embed in ("closure", "logratio"):
        mixture = {"embed": embed, "n_components": parse_components(given.components)}
        table = study(f"{name}-{embed}-density", replace(data, y=None), given, mixture, **options)
        densities[f"log density, {embed}"] = digits(table["log_density"], 2)
        if data.y is not None:
            table = study(f"{name}-{embed}", data, given, {"embed": embed}, **options)
            accuracies[f"accuracy, {embed}"] = percent(table, "accuracy")
        rows |= dict.fromkeys(table.index)
    print_table(densities | accuracies, rows)


if __name__ == "__main__":
    options = parser(__doc__, TABLES)
    options.add_argument("--folds", type=int, default=5)
    options.add_argument("--components", default="auto", help="for the densities")
    given = options.parse_args()
    for name in given.sets:
        compare(name, given)
