"""Choosing the number of components: the marginal likelihood against quadrature, and hit rates."""

import argparse
import warnings
from itertools import product

import joblib
import numpy as np
from scipy import special, stats

import ssdmm
from benchmarks.plain_pymc import simulate

SHAPE, RATE = 4.0, 0.5


def exact_evidence(most):
    """Eight two-part rows, and their log marginal likelihood for 1 to ``most`` Dirichlets.

    Each subset of the rows is integrated over a grid of the two shapes, and the allocations are
    summed one by one.
    """
    first = np.array([0.1, 0.15, 0.22, 0.3, 0.68, 0.75, 0.8, 0.9])
    logs = np.linspace(-3, 5, 200)
    one, other = (axis.ravel() for axis in np.meshgrid(np.exp(logs), np.exp(logs)))
    prior = sum(stats.gamma.logpdf(x, SHAPE, scale=1 / RATE) + np.log(x) for x in (one, other))
    prior += 2 * np.log(logs[1] - logs[0])
    each, bits = stats.beta.logpdf(first[:, None], one, other), 2 ** np.arange(len(first))
    subsets = (np.arange(2 ** len(first))[:, None] & bits) > 0
    of_subset = special.logsumexp(subsets @ each + prior, axis=1)
    evidence = []
    for k in range(1, most + 1):
        members = np.array(list(product(range(k), repeat=len(first))))[..., None] == np.arange(k)
        chance = special.gammaln(1 + members.sum(1)).sum(1) - np.log(special.poch(k, len(first)))
        evidence.append(special.logsumexp(chance + of_subset[bits @ members].sum(1)))
    return np.column_stack([first, 1 - first]), np.array(evidence)


def small_selection(rows, method, most):
    """The estimates for the same rows and priors."""
    priors = ssdmm.Priors(alpha=(SHAPE, RATE))
    mixture = ssdmm.Mixture("dirichlet", "auto", method, priors=priors, max_components=most)
    return mixture.set_params(draws=2000, chains=2, n_jobs=1).fit(rows).selection_


def chosen(true, seed):
    """The number of components that each criterion picks for one simulation."""
    rows = simulate(500, 6, true, seed=1000 * true + seed)[0]
    mixture = ssdmm.Mixture(n_components="auto")
    with warnings.catch_warnings(action="ignore"):
        table = mixture.set_params(random_state=seed).fit(rows).selection_
    return mixture.n_components_, table.elpd_loo.idxmax(), table.bic.idxmin(), table.mml.idxmin()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=6, help="for each true number")
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ssdmm.ConvergenceWarning)
    rows, exact = exact_evidence(4)
    print("quadrature", exact.round(3))
    for method in ("nuts", "gibbs", "laplace"):
        table = small_selection(rows, method, 4)
        print(method, table.log_evidence.to_numpy().round(3), table.mc_error.to_numpy().round(3))
    print("| true K | posterior | LOO | BIC | MML |\n" + "|---" * 5 + "|")
    for true in range(1, 6):
        seeds = range(options.replications)
        tasks = (joblib.delayed(chosen)(true, seed) for seed in seeds)
        hits = (np.array(joblib.Parallel(options.jobs)(tasks)) == true).sum(0)
        print(f"| {true} | " + " | ".join(f"{hit}/{len(seeds)}" for hit in hits) + " |", flush=True)


if __name__ == "__main__":
    main()
