"""Effective samples a second against the plain PyMC model, side by side in one run.

Ours is timed over a whole warm ``fit``. The baseline's time leaves out its compilation, and its
chains start at the truth. Both use the same priors.
"""

import argparse
import time
import warnings

import arviz as az
import numpy as np
from scipy.optimize import linear_sum_assignment

import ssdmm
from benchmarks import plain_pymc
from benchmarks.convergence import read
from ssdmm.evaluation.catalogue import PAPER_STRUCTURE as PAPER

GRID = [(200, 3, 1), (200, 9, 3), (2000, 3, 3), (2000, 9, 8), (2000, 30, 3), (20_000, 9, 3)]
# The baseline cannot take zeros, which leaves these two of the real tables.
TABLES = [("arctic_lake", 2), ("hydrochem", 2)]


def ours(rows, components, method):
    """The posterior and the seconds of a fit, after a small one that loads the compiled code."""
    priors = ssdmm.Priors(**plain_pymc.PRIORS)
    with warnings.catch_warnings(action="ignore"):
        ssdmm.Mixture("ssd", 2, method, priors=priors, draws=10, chains=1).fit(rows[:30])
        start = time.perf_counter()
        mixture = ssdmm.Mixture("ssd", components, method, priors=priors, **PAPER).fit(rows)
    return mixture.idata_, time.perf_counter() - start


def default(rows, components):
    """The same for a warm fit with default settings, which chooses its own structure and priors."""
    with warnings.catch_warnings(action="ignore"):
        ssdmm.Mixture(n_components=2, draws=10, chains=1).fit(rows[:200])
        start = time.perf_counter()
        mixture = ssdmm.Mixture(n_components=components).fit(rows)
    return mixture, time.perf_counter() - start


def rate(idata, seconds):
    """The smallest bulk ESS a second. A lone component's weight is constant, and is passed over."""
    names = [name for name in plain_pymc.PRIORS if idata.posterior[name].values.std() > 0]
    return min(float(ess.min()) for ess in az.ess(idata, var_names=names).values()) / seconds


def disagreement(one, other):
    """The largest gaps in any parameter's mean and SD, in Monte Carlo standard errors."""
    centres = [np.log(idata.posterior["lam"].values).mean((0, 1)) for idata in (one, other)]
    order = linear_sum_assignment(((centres[1][:, None] - centres[0]) ** 2).sum(-1))[1]
    names = list(plain_pymc.PRIORS)
    first = az.summary(one.posterior.to_dataset()[names].isel(component=order), round_to="none")
    second = az.summary(other.posterior.to_dataset()[names], round_to="none")
    gaps = []
    for column in ("mean", "sd"):
        error = np.hypot(first[f"mcse_{column}"].values, second[f"mcse_{column}"].values)
        with np.errstate(invalid="ignore"):
            gaps.append(np.nanmax(np.abs(first[column].values - second[column].values) / error))
    return gaps


def compare(label, rows, truth, baseline):
    """Print one row of the table."""
    components = len(truth["a"])
    fits = {method: ours(rows, components, method) for method in ("nuts", "gibbs")}
    cells = [label, *(f"{rate(*fit):.0f} ({fit[1]:.1f} s)" for fit in fits.values())]
    if baseline and components > 1:
        plain = plain_pymc.sample(rows, truth)
        cells.append(f"{rate(*plain):.1f} ({plain[1]:.0f} s)")
        cells += [f"{rate(*fit) / rate(*plain):.0f}" for fit in fits.values()]
        gaps = np.max([disagreement(fit[0], plain[0]) for fit in fits.values()], axis=0)
        cells.append(f"{gaps[0]:.1f}, {gaps[1]:.1f}")
    print("| " + " | ".join(cells + [""] * (7 - len(cells))) + " |", flush=True)
    if baseline and components > 1:
        mixture, seconds = default(rows, components)
        if (chosen := (mixture.correlation_, mixture.tails_)) == ("none", "light"):
            own = rate(mixture.idata_, seconds)
            print(
                f"| the default | {own:.0f} ({seconds:.1f} s) | | | {own / rate(*plain):.0f} | | |"
            )
        else:
            print(f"| the default chose {'/'.join(chosen)} | | | | | | |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=["main"], help="main, grid or tables")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--baseline-up-to",
        type=int,
        default=60_000,
        help="the most rows x parts x components for which the slow baseline is run",
    )
    options = parser.parse_args()
    print("| data | NUTS | Gibbs | plain PyMC | NUTS ratio | Gibbs ratio | gap in mean, SD |")
    print("|---" * 7 + "|")
    for shape in [(2000, 9, 3)] * ("main" in options.cases) + GRID * ("grid" in options.cases):
        rows, _, truth = plain_pymc.simulate(*shape, seed=options.seed)
        compare(" x ".join(map(str, shape)), rows, truth, np.prod(shape) <= options.baseline_up_to)
    for name, components in TABLES * ("tables" in options.cases):
        rows = read(name).to_numpy()
        rows = rows / rows.sum(1, keepdims=True)
        # A real table has no truth, so the baseline starts at one of our draws.
        draws = ours(rows, components, "nuts")[0].posterior
        start = {key: draws[key].values[0, 0] for key in plain_pymc.PRIORS}
        compare(f"{name}, K = {components}", rows, start, True)


if __name__ == "__main__":
    main()
