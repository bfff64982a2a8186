"""Simulation-based calibration and Geweke's joint-distribution test, with sabotaged controls.

The tests run small versions of both. See Talts et al., "Validating Bayesian inference algorithms
with simulation-based calibration", and Geweke, "Getting it right".
"""

import argparse
import warnings
from contextlib import contextmanager, nullcontext
from unittest import mock

import joblib
import numpy as np
from arviz_stats.base import array_stats
from scipy import stats

import ssdmm
from benchmarks.plain_pymc import simulate
from benchmarks.worlds import COMPONENTS, WORLDS
from ssdmm.inference.samplers.gibbs import Sweeper
from ssdmm.models.blueprint import Blueprint
from ssdmm.models.families import Structure
from ssdmm.models.families.base import Family
from ssdmm.models.regression import Regression
from ssdmm.models.sample import Sample

RANKS, THIN = 99, 5


@contextmanager
def without_jacobian(name):
    """Drop a parameter's Jacobian from the kernel, which lowers its prior's shape by one."""

    def lowered(priors):
        return priors | ({name: (priors[name][0] - 1, priors[name][1])} if name in priors else {})

    def sabotaged(part):
        fuse = part.fuse
        return mock.patch.object(
            part, "fuse", lambda self, at, priors, sample: fuse(self, at, lowered(priors), sample)
        )

    with sabotaged(Family), sabotaged(Regression):
        yield


def one_rank(seed, method, name, sabotage):
    """The ranks of the true parameters among ``RANKS`` thinned posterior draws."""
    world, rng = WORLDS[name], np.random.default_rng(seed)
    truth = world.parameters(rng)
    mixture = ssdmm.Mixture("ssd", COMPONENTS, method, priors=ssdmm.Priors(**world.priors))
    mixture.set_params(draws=RANKS * THIN, chains=1, n_init=4, n_jobs=1, patience=0)
    mixture.set_params(random_state=seed, **world.arguments)
    with (
        warnings.catch_warnings(action="ignore"),
        without_jacobian(world.sabotaged) if sabotage else nullcontext(),
    ):
        posterior = mixture.fit(
            world.rows(truth, rng), covariates=world.covariates, limits=world.limits
        ).idata_.posterior
    draws = world.quantities({key: posterior[key].values[0, ::THIN] for key in truth})
    true = world.quantities({key: value[None] for key, value in truth.items()})
    return {key: (draws[key] < true[key]).sum(0).ravel() for key in draws}


def calibration(method, replications, world="paper", sabotage=False, jobs=1):
    """The smallest p-value of uniform ranks, Bonferroni-corrected, and 90% intervals' coverage."""
    run = joblib.delayed(one_rank)
    found = joblib.Parallel(jobs)(
        run(seed, method, world, sabotage) for seed in range(replications)
    )
    rng, p_values, covered = np.random.default_rng(0), [], []
    for key in found[0]:
        ranks = np.array([own[key] for own in found])
        uniform = (ranks + rng.random(ranks.shape)) / (RANKS + 1)
        p_values += list(stats.kstest(uniform, "uniform", axis=0).pvalue)
        # A shift that a parameter's entries share is easier to see in their mean rank.
        p_values.append(stats.ttest_1samp(uniform.mean(1), 0.5).pvalue)
        covered += list(((ranks >= 5) & (ranks <= RANKS - 5)).mean(0))
    return min(1.0, min(p_values) * len(p_values)), np.array(covered)


def geweke(sweeps, rows=4, sabotage=False):
    """The largest z-score between the priors and a chain that alternates rows and parameters."""
    world, rng, sweeper = WORLDS["paper"], np.random.default_rng(0), Sweeper(0)
    truth, chain = world.parameters(rng), []

    def table(draws):
        found = world.quantities({key: np.array([draw[key] for draw in draws]) for key in truth})
        logs = np.log(np.hstack([array.reshape(len(draws), -1) for array in found.values()]))
        return np.hstack([logs, logs**2])

    def sample():
        return Sample(np.log(world.rows(truth, rng, rows)))

    with without_jacobian(world.sabotaged) if sabotage else nullcontext():
        target = Blueprint("ssd", sample(), {}, world.priors).target(Structure("ssd"), COMPONENTS)
        position = target.model.pack({key: np.log(value) for key, value in truth.items()})
        for _ in range(sweeps):
            position = sweeper.sweep(target.on(sample()), position, False, rng)[0]
            truth = {key: np.exp(value) for key, value in target.model.unpack(position).items()}
            chain.append(truth)
    chain, direct = table(chain), table([world.parameters(rng) for _ in range(20_000)])
    error = chain.var(0) / array_stats.ess(chain.T[:, None], method="mean")
    gap = chain.mean(0) - direct.mean(0)
    return np.abs(gap / np.sqrt(error + direct.var(0) / len(direct))).max()


def covered_by_default(seed):
    """The share of true parameters inside their 90% intervals, under the default priors."""
    rows, labels, truth = simulate(1000, 6, 2, seed)
    mixture = ssdmm.Mixture(n_components=2, draws=250, chains=2, n_jobs=1)
    with warnings.catch_warnings(action="ignore"):
        mixture.set_params(correlation="none", tails="light").fit(rows)
    order = [0, 1] if (mixture.predict(rows) == labels).mean() > 0.5 else [1, 0]
    ends = mixture.idata_.posterior.to_dataset().quantile([0.05, 0.95], ("chain", "draw"))
    return [
        ((ends[name].values[0] < true[order]) & (true[order] < ends[name].values[1])).mean()
        for name, true in truth.items()
    ]


def main():
    studies = ["defaults", "geweke", "gibbs", *WORLDS]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", default=studies, help=", ".join(studies))
    parser.add_argument("--replications", type=int, default=150)
    parser.add_argument("--sweeps", type=int, default=20_000)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    for study in options.studies:
        if study == "defaults":
            tasks = map(joblib.delayed(covered_by_default), range(options.replications // 3))
            covered = np.mean(joblib.Parallel(options.jobs)(tasks), axis=0).round(3)
            print("90% intervals under default priors cover weights, alpha, lam, a:", covered)
            continue
        for sabotage in (False, True):
            label = "without a Jacobian term" if sabotage else "as shipped"
            if study == "geweke":
                score = geweke(options.sweeps, sabotage=sabotage)
                print(f"Geweke, {label}: largest |z| of 32 is {score:.1f}", flush=True)
                continue
            method, world = ("gibbs", "paper") if study == "gibbs" else ("nuts", study)
            count = options.replications // (2 if sabotage else 1)
            p_value, covered = calibration(method, count, world, sabotage, options.jobs)
            print(
                f"Calibration of {world} by {method}, {label}, {count} replications: "
                f"p = {p_value:.2g}; 90% intervals cover {covered.mean():.1%}, from "
                f"{covered.min():.1%} to {covered.max():.1%} by parameter",
                flush=True,
            )


if __name__ == "__main__":
    main()
