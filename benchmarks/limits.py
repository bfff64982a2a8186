"""Detection limits: coverage, false clusters, calibration, and imputation beside its peers.

The peer is lrEM of R's zCompositions, with the Rscript that is on PATH or that RSCRIPT names.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy import special

import ssdmm
from benchmarks import DATA, proofs
from ssdmm.errors import ConvergenceWarning
from ssdmm.estimators.density import Reading
from ssdmm.evaluation import load_dataset

# Every fit has the default model. Only its chains are fewer and shorter.
SHORT = {"draws": 256, "tune": 250, "chains": 1, "patience": 0, "n_jobs": 1, "progress": False}
TABLES = {
    "la_paloma": "Cr:Rb",
    "kola": "Ag,Al,As,Ba,Be,Bi,Ca,Cd,Co,Cr,Cu,Fe,K,La,Li,Mg,Mn,Na,Ni,P,Pb,S,Sc,Si,Sr,Ti,V,Y,Zn",
    "hydrochem": "H:TOC",
    "olive": "palmitic:eicosenoic",
}
_LREM = """
arguments <- commandArgs(TRUE)
X <- read.table(arguments[1]); limits <- scan(arguments[2], quiet = TRUE)
filled <- zCompositions::lrEM(
  X, label = 0, dl = limits, ini.cov = "multRepl", max.iter = 200, suppress.print = TRUE
)
write.table(filled, arguments[3], row.names = FALSE, col.names = FALSE)
"""


def lr_em(X, limits):
    """The peer's completed table, or NaN where there is no R."""
    if not (rscript := os.environ.get("RSCRIPT") or shutil.which("Rscript")):
        return X * np.nan
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / name for name in ("fill.R", "X", "limits", "filled")]
        paths[0].write_text(_LREM)
        np.savetxt(paths[1], X)
        np.savetxt(paths[2], limits)
        subprocess.run([rscript, *paths], capture_output=True, check=True)
        filled = np.loadtxt(paths[3])
    # It closes some tables again, so each row is put back on the scale of its measured parts.
    return filled * X.sum(1, keepdims=True) / (filled * (X > 0)).sum(1, keepdims=True)


def censored_on_purpose(name, share):
    """A table's whole rows and columns, and limits that hide ``share`` of its smallest third."""
    X = load_dataset(DATA / "tables" / f"{name}.csv", columns=TABLES[name], strict=False).X
    X = X.loc[:, (X > 0).mean() > 0.9]
    true = X[(X > 0).all(axis=1)].to_numpy()
    traces = np.argsort(np.median(true, 0))[: -(-true.shape[1] // 3)]
    limits = np.zeros(true.shape[1])
    limits[traces] = np.quantile(true[:, traces], share, axis=0)
    return true, limits


def imputation(options):
    """The root mean square error of the logarithms, and what the draws' 90% intervals cover."""
    for name in options.tables:
        true, limits = censored_on_purpose(name, options.share)
        below, began = true < limits, time.process_time()
        X = np.where(below, 0.0, true)
        mixture = ssdmm.Mixture(n_components=options.components, **SHORT).fit(X, limits=limits)
        guesses = {"ssdmm": mixture.impute(X, limits=limits)}
        seconds = time.process_time() - began
        guesses |= {"lrEM": lr_em(X, limits), "0.65 L": 0.65 * limits + 0 * X}
        errors = {
            key: np.sqrt(np.mean(np.log(guess[below] / true[below]) ** 2))
            for key, guess in guesses.items()
        }
        ranks = (mixture.impute(X, limits=limits, draws=99)[:, below] < true[below]).sum(0)
        print(
            f"{name}, {X.shape[0]} x {X.shape[1]}, {below.sum()} non-detects, "
            f"{mixture.n_components_} {mixture.correlation_}/{mixture.tails_}, {seconds:.0f} s: "
            + ", ".join(f"{key} {error:.3f}" for key, error in errors.items())
            + f"; {errors['ssdmm'] / errors['0.65 L']:.2f} of the last; "
            f"covered {((ranks >= 5) & (ranks <= 94)).mean():.1%}",
            flush=True,
        )


def population(kind, seed, rows=200):
    """One population's amounts, its typical shares, and limits that hide 40% of its last part."""
    rng, centre = np.random.default_rng(seed), np.log([600, 250, 90, 20, 2.0])

    def draw(count):
        if kind == "ssd":
            alpha = np.array([30, 15, 8, 5, 2.5])
            return centre + 0.8 * np.log(rng.gamma(alpha, size=(count, 5)) / alpha)
        noise = rng.normal(0, [0.15, 0.25, 0.3, 0.4, 0.5], (count, 5))
        noise += rng.normal(size=(count, 1)) * [0, -0.2, 0.3, 0.5, 0.6]
        return centre + noise / np.sqrt(
            rng.chisquare(5, (count, 1)) / 5 if kind == "student" else 1
        )

    limit = np.exp(np.quantile(draw(20_000)[:, -1], 0.4))
    return np.exp(draw(rows)), special.softmax(centre), np.array([0, 0, 0, 0, limit])


def coverage(options):
    """How often the censored part's typical share is inside its 90% interval."""
    for kind in ("ssd", "normal", "student"):
        found = []
        for seed in range(options.replications):
            true, typical, limits = population(kind, seed)
            ways = {"censored": (true, limits), "0.65 L": (_replaced(true, limits), None)}
            for way, (X, own) in list(ways.items())[: 2 if seed < options.choices else 1]:
                profile = ssdmm.Mixture(n_components=1, **SHORT).fit(X, limits=own).profiles()
                inside = (profile.lower < typical) & (typical < profile.upper)
                found.append({"way": way, "censored part": inside.iloc[-1], "all": inside.mean()})
        print(kind, pd.DataFrame(found).groupby("way").agg(["mean", "count"]).round(3), flush=True)


def clusters(options):
    """The number of components that "auto" finds in one population."""
    for kind in ("ssd", "normal", "student"):
        found = {"censored": [], "0.65 L": []}
        for seed in range(options.choices):
            true, _, limits = population(kind, seed)
            mixture = ssdmm.Mixture(n_components="auto", max_components=3, **SHORT)
            found["censored"].append(mixture.fit(true, limits=limits).n_components_)
            found["0.65 L"].append(mixture.fit(_replaced(true, limits)).n_components_)
        print(kind, found, flush=True)


def _replaced(true, limits):
    return np.where(true < limits, 0.65 * limits, true)


def as_blanks():
    """The control: a fit that takes every non-detect for a blank."""
    read = Reading.__call__

    def forgetful(reading, table):
        sample, jacobian = read(reading, table)
        return replace(sample, limits=None), jacobian

    return mock.patch.object(Reading, "__call__", forgetful)


def calibration(options):
    """Simulation-based calibration of two components, with about 40% of two parts censored."""
    for world in ("censored", "censored-correlated"):
        found = {"as shipped": proofs.calibration("nuts", options.replications, world)}
        with as_blanks():
            found["as blanks"] = proofs.calibration("nuts", options.replications // 2, world)
        for label, (p_value, covered) in found.items():
            print(f"{world}, {label}: p = {p_value:.2g}, covered {covered.mean():.1%}", flush=True)


def main():
    studies = {study.__name__: study for study in (imputation, coverage, clusters, calibration)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", default=studies, help=", ".join(studies))
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
    parser.add_argument("--share", type=float, default=0.3, help="of a part that is censored")
    parser.add_argument("--components", type=int, default=3, help="of the fits that impute")
    parser.add_argument("--replications", type=int, default=60)
    parser.add_argument("--choices", type=int, default=4, help="replications of the slower fits")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name in options.studies:
        print(studies[name].__doc__)
        studies[name](options)


if __name__ == "__main__":
    main()
