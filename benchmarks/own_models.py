"""SSDMixture and the straightened coordinates against pm.Mixture, in a model of one's own.

Times are processor seconds on one core, without compilation.
"""

import argparse
import time

import arviz as az
import numpy as np
import nutpie
import pymc as pm

import ssdmm
from benchmarks.plain_pymc import simulate

SITES, SITE_SD = 8, 0.2
FORMS = ("pm.Mixture", "SSDMixture", "straightened")


def declare(form, shares, components, site=None):
    """The mixture; given sites, its shapes are pooled and each site moves the location."""
    shape = components, shares.shape[1]
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", np.ones(components))
        rate = 0.1 if site is None else pm.Gamma("rate", 2, 10)
        priors = {
            "alpha": pm.Gamma.dist(2, rate, shape=shape),
            "lam": pm.Dirichlet.dist(np.ones(shape)),
            "a": pm.Gamma.dist(2, 2, shape=components),
        }
        if form == "straightened":
            alpha, lam, a = ssdmm.straightened(**priors)
        else:
            alpha, lam, a = (model.register_rv(prior, name) for name, prior in priors.items())
        if site is not None:
            sd = pm.HalfNormal("sd", 0.5)
            effect = pm.ZeroSumNormal("effect", sd, shape=(SITES, shape[1]), n_zerosum_axes=2)
            lam = lam * pm.math.exp(effect[site, None])
        if form == "pm.Mixture":
            parts = ssdmm.ShiftedScaledDirichlet.dist(alpha, lam, a)
            pm.Mixture("y", weights, parts, observed=shares)
        else:
            ssdmm.SSDMixture("y", weights, alpha, lam, a, observed=shares)
    return model


def at_sites(shares):
    """The rows moved by their sites, and the sites."""
    rng = np.random.default_rng(1)
    site = rng.integers(SITES, size=len(shares))
    moved = shares * np.exp(rng.normal(0, SITE_SD, (SITES, shares.shape[1])))[site]
    return moved / moved.sum(1, keepdims=True), site


def gradients_a_second(model):
    """Of the log density with its gradient, as PyMC's NUTS calls it."""
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    point = pm.blocking.DictToArrayBijection.map(model.initial_point()).data
    function(point)
    calls, start = 0, time.process_time()
    while (seconds := time.process_time() - start) < 1:
        function(point)
        calls += 1
    return calls / seconds


def sample(model, truth, draws, adaptation, seed):
    """One chain from the truth, so that no label switches, with warm-up in its time."""
    compiled = nutpie.compile_pymc_model(model, initial_points=truth, jitter_rvs=set())
    start = time.process_time()
    idata = nutpie.sample(
        compiled, draws=draws, chains=1, seed=seed, adaptation=adaptation, progress_bar=False
    )
    seconds = time.process_time() - start
    ess = az.ess(idata, var_names=[rv.name for rv in model.free_RVs])
    least, stats = min(float(ess[name].min()) for name in ess.data_vars), idata.sample_stats
    return (
        f"smallest bulk ESS {least:.0f} in {seconds:.1f} s: {least / seconds:.2f} a second; "
        f"{float(stats['n_steps'].mean()):.0f} steps a draw, "
        f"{int(stats['diverging'].sum())} divergences"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=["gradients", "ess"])
    parser.add_argument("--size", type=int, nargs=3, help="rows, parts and components")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--adaptation", default="diag", choices=["diag", "low_rank"])
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    size = options.size or ((2000, 9, 3) if options.study == "gradients" else (600, 6, 3))
    shares, _, truth = simulate(*size)
    moved, site = at_sites(shares)
    for form in options.forms:
        if options.study == "ess":
            model = declare(form, moved, size[2], site)
            print(form, sample(model, truth, options.draws, options.adaptation, options.seed))
        elif form != "straightened":
            models = declare(form, shares, size[2]), declare(form, moved, size[2], site)
            plain, by_site = map(gradients_a_second, models)
            print(f"{form}: {plain:.0f} gradients a second, and {by_site:.0f} with sites")


if __name__ == "__main__":
    main()
