"""Simulation-based calibration and Geweke's joint-distribution test, with sabotaged controls.

The tests run small versions of both. Parameters and rows are simulated here with NumPy alone.
"""

import argparse
import warnings
from contextlib import contextmanager, nullcontext
from unittest import mock

import joblib
import numpy as np
import pymc as pm
import pytensor
from arviz_stats.base import array_stats
from scipy import stats

import ssdmm
from benchmarks.plain_pymc import simulate
from ssdmm.inference.gibbs import from_values
from ssdmm.models.families import ShiftedScaled
from ssdmm.models.target import Target

PRIORS = {"alpha": (4.0, 0.5), "a": (6.0, 10.0), "lam": 1.5, "weights": 5.0}
PARTS, COMPONENTS, RANKS = 3, 2, 99


def draw_parameters(rng):
    """One draw from the priors."""
    return {
        "weights": rng.dirichlet(np.full(COMPONENTS, PRIORS["weights"])),
        "alpha": rng.gamma(PRIORS["alpha"][0], 1 / PRIORS["alpha"][1], (COMPONENTS, PARTS)),
        "lam": rng.dirichlet(np.full(PARTS, PRIORS["lam"]), COMPONENTS),
        "a": rng.gamma(PRIORS["a"][0], 1 / PRIORS["a"][1], COMPONENTS),
    }


def draw_rows(truth, rows, rng):
    """Compositions from the mixture."""
    z = rng.choice(COMPONENTS, rows, p=truth["weights"])
    y = truth["lam"][z] * rng.gamma(truth["alpha"][z]) ** truth["a"][z, None]
    return y / y.sum(1, keepdims=True)


def quantities(parameters):
    """Every parameter, with the components ordered by the first part's location.

    That order does not depend on the labels, which the posterior cannot know.
    """
    weights, alpha, lam, a = (parameters[name] for name in ("weights", "alpha", "lam", "a"))
    table = np.concatenate([weights[..., None], alpha, lam, a[..., None]], axis=-1)
    table = np.take_along_axis(table, np.argsort(lam[..., :1], axis=-2), axis=-2)
    return table.reshape(*table.shape[:-2], -1)


@contextmanager
def without_jacobian():
    """Drop the Jacobian of ``log alpha`` from the kernel, which lowers the prior's shape by one."""
    hyper = ShiftedScaled.hyper

    def sabotaged(family, priors):
        shape, *others = hyper(family, priors)
        return [shape - 1, *others]

    with mock.patch.object(ShiftedScaled, "hyper", sabotaged):
        yield


def one_rank(seed, method, rows, sabotage):
    """The ranks of the true parameters among ``RANKS`` thinned posterior draws."""
    rng = np.random.default_rng(seed)
    truth = draw_parameters(rng)
    mixture = ssdmm.Mixture("ssd", COMPONENTS, method, priors=ssdmm.Priors(**PRIORS))
    mixture.set_params(draws=RANKS * 5, chains=1, n_init=4, n_jobs=1, random_state=seed)
    with (
        warnings.catch_warnings(action="ignore"),
        without_jacobian() if sabotage else nullcontext(),
    ):
        posterior = mixture.fit(draw_rows(truth, rows, rng)).idata_.posterior
    draws = quantities({name: posterior[name].values[0, ::5] for name in truth})
    return (draws < quantities(truth)).sum(0)


def calibration(method, replications, rows=60, sabotage=False, jobs=1):
    """The smallest p-value of uniform ranks, Bonferroni-corrected, and 90% intervals' coverage."""
    run = joblib.delayed(one_rank)
    tasks = (run(seed, method, rows, sabotage) for seed in range(replications))
    ranks = np.array(joblib.Parallel(jobs)(tasks))
    uniform = (ranks + np.random.default_rng(0).random(ranks.shape)) / (RANKS + 1)
    p_values = list(stats.kstest(uniform, "uniform", axis=0).pvalue)
    # A shift that all the shapes share is easier to see in their mean rank.
    shapes = uniform.reshape(replications, COMPONENTS, -1)[..., 1 : 1 + PARTS].mean((1, 2))
    p_values.append(stats.ttest_1samp(shapes, 0.5).pvalue)
    covered = ((ranks >= 5) & (ranks <= RANKS - 5)).mean(0)
    return min(1.0, min(p_values) * len(p_values)), covered


def geweke(sweeps, rows=4, sabotage=False):
    """The largest z-score between the priors and a chain that alternates rows and parameters."""
    rng = np.random.default_rng(0)
    truth = draw_parameters(rng)
    with pytensor.config.change_flags(mode="FAST_COMPILE"), pm.Model() as model:
        weights = pm.Dirichlet("weights", np.full(COMPONENTS, PRIORS["weights"]))
        alpha = pm.Gamma("alpha", *PRIORS["alpha"], shape=(COMPONENTS, PARTS))
        lam = pm.Dirichlet("lam", np.full((COMPONENTS, PARTS), PRIORS["lam"]))
        a = pm.Gamma("a", *PRIORS["a"], shape=COMPONENTS)
        components = ssdmm.ShiftedScaledDirichlet.dist(alpha, lam, a)
        pm.Mixture("y", weights, components, observed=draw_rows(truth, rows, rng))
        step, point = ssdmm.GibbsStep(), model.initial_point()
    step.setup_chain(rng, 0, sweeps)
    first, chain = step.read(point)[0], []
    with without_jacobian() if sabotage else nullcontext():
        for _ in range(sweeps):
            values = np.log(draw_rows(truth, rows, rng))
            target = Target(first.family, first.priors, values, first.variance)
            step.read = lambda _, target=target: (target, None)
            point = step.step(point)[0]
            linked = from_values({role: point[name] for role, name in step.names.items()})
            truth = {name: np.exp(value) for name, value in linked.items()}
            chain.append(quantities(truth))
    direct = np.array([quantities(draw_parameters(rng)) for _ in range(20_000)])
    chain, direct = (np.hstack([np.log(x), np.log(x) ** 2]) for x in (np.array(chain), direct))
    error = chain.var(0) / array_stats.ess(chain.T[:, None], method="mean")
    gap = chain.mean(0) - direct.mean(0)
    return np.abs(gap / np.sqrt(error + direct.var(0) / len(direct))).max()


def covered_by_default(seed):
    """The share of true parameters inside their 90% intervals, under the default priors."""
    rows, labels, truth = simulate(1000, 6, 2, seed)
    with warnings.catch_warnings(action="ignore"):
        mixture = ssdmm.Mixture(n_components=2, draws=250, chains=2, n_jobs=1).fit(rows)
    order = [0, 1] if (mixture.predict(rows) == labels).mean() > 0.5 else [1, 0]
    ends = mixture.idata_.posterior.to_dataset().quantile([0.05, 0.95], ("chain", "draw"))
    return [
        ((ends[name].values[0] < true[order]) & (true[order] < ends[name].values[1])).mean()
        for name, true in truth.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=300)
    parser.add_argument("--sweeps", type=int, default=50_000)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    tasks = map(joblib.delayed(covered_by_default), range(options.replications // 3))
    covered = np.mean(joblib.Parallel(options.jobs)(tasks), axis=0).round(3)
    print("90% intervals under default priors cover weights, alpha, lam, a:", covered, flush=True)
    for sabotage in (False, True):
        label = "without a Jacobian term" if sabotage else "as shipped"
        score = geweke(options.sweeps, sabotage=sabotage)
        print(f"Geweke, {label}: largest |z| of 32 is {score:.1f}", flush=True)
        for method in ("nuts", "gibbs"):
            count = options.replications // (3 if sabotage else 1)
            p_value, covered = calibration(method, count, sabotage=sabotage, jobs=options.jobs)
            print(
                f"Calibration of {method}, {label}, {count} replications: p = {p_value:.2g}; 90% "
                f"intervals cover {covered.mean():.1%}, from {covered.min():.1%} to "
                f"{covered.max():.1%} by parameter",
                flush=True,
            )


if __name__ == "__main__":
    main()
