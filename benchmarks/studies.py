"""What the model comparisons share: their options, where they are kept, and how they print."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from ssdmm.data.datasets import Dataset
from ssdmm.evaluation import benchmark, workers, write_report
from ssdmm.evaluation.audits import findings
from ssdmm.files import cache_folder


def parser(description: str | None, sets: Iterable[str]) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--sets", nargs="+", choices=list(sets), default=list(sets))
    options.add_argument("--folds", type=int)
    options.add_argument("--repeats", type=int)
    options.add_argument("--draws", type=int)
    options.add_argument("--chains", type=int)
    options.add_argument("--jobs", type=int)
    options.add_argument("--out", type=Path, default=cache_folder("studies"))
    return options


def study(
    name: str, data: Dataset, given: argparse.Namespace, mixture: dict, models: Any, **options: Any
) -> pd.DataFrame:
    """Run or resume one benchmark, write its report, print its audits and return its table."""
    folder = given.out / name
    sampling = {key: getattr(given, key) for key in ("draws", "chains") if getattr(given, key)}
    with workers(n_jobs=given.jobs):
        found = benchmark(
            data, models, mixture=mixture | sampling, resume=folder / ".fits", **options
        )
    table = write_report(found, folder)
    print(f"\n## {name}: {found.protocol}\n")
    for finding in findings(found, table):
        print(f"{finding.title}: {finding.text}\n")
    return table.set_index("model")


def percent(table: pd.DataFrame, metric: str) -> pd.Series:
    """Return a metric in percent, with its SD over repeats where there is one."""
    spread = table.get(f"{metric}_sd", pd.Series(index=table.index, dtype=float))
    return digits(100 * table[metric], 1) + spread.map(
        lambda sd: "" if pd.isna(sd) else f" ± {100 * sd:.1f}"
    )


def digits(values: pd.Series, places: int) -> pd.Series:
    return values.map(lambda value: "" if pd.isna(value) else f"{value:.{places}f}")


def print_table(columns: dict[str, pd.Series], rows: Iterable[str]) -> None:
    """Print the columns as a Markdown table."""
    frame = pd.DataFrame(columns).reindex(rows).fillna("")
    lines = [["model", *frame], ["---", *["--:"] * frame.shape[1]], *frame.itertuples()]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), flush=True)
