"""Convergence of default fits to the real tables, with one to four components."""

import argparse
import time
import warnings

import pandas as pd

import ssdmm
from benchmarks import DATA

PARTS = {
    "hydrochem": ("H", "TOC"),
    "olive": ("palmitic", "eicosenoic"),
    "glass": ("Na", "Fe"),
    "arctic_lake": ("sand", "clay"),
    "kola": ("Ag", "Zn"),
    "twins_microbiome": ("Acetanaerobacterium", None),
}


def read(name):
    """The parts of one of the real tables."""
    parts = pd.read_csv(DATA / "tables" / f"{name}.csv").loc[:, slice(*PARTS[name])]
    return parts.loc[:, ~parts.columns.str.contains("_XRF|_INAA")]  # kola measures some twice.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=list(PARTS), choices=PARTS)
    parser.add_argument("--components", nargs="+", type=int, default=[1, 2, 3, 4])
    parser.add_argument("--method", default="nuts")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ssdmm.ConvergenceWarning)
    print("| table | K | R-hat | ESS | divergences | modes' shares | seconds | core-seconds |")
    print("|---" * 8 + "|")
    for name in options.tables:
        for components in options.components:
            mixture = ssdmm.Mixture(n_components=components, method=options.method)
            mixture.set_params(random_state=options.seed, n_jobs=options.jobs)
            wall, core = time.perf_counter(), time.process_time()
            verdict, modes = mixture.fit(read(name)).diagnostics_, mixture.modes_
            shares = ", ".join(f"{share:.2f}" for share in modes.share[modes.status == "used"])
            print(
                f"| {name} | {components} | {verdict.rhat:.3f} | {verdict.ess:.0f} "
                f"| {verdict.divergences} | {shares} | {time.perf_counter() - wall:.1f} "
                f"| {time.process_time() - core:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
