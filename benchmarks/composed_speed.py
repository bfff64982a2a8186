"""Effective samples a processor second, against the fit's own ``model_`` under nutpie.

Ours is timed over a whole warm ``fit``. The baseline starts at one of our draws, has nutpie's
low-rank adaptation, and its compilation is left out.
"""

import argparse
import time
import warnings

import arviz as az
import numpy as np
import nutpie
import pandas as pd
from scipy import special

import ssdmm
from benchmarks import defaults, plain_pymc


def regression(rng):
    """The paper's model at 2000 x 9 x 3, moved by three covariates."""
    covariates = pd.DataFrame(rng.normal(size=(2000, 3)), columns=list("xyz"))
    rows = plain_pymc.simulate()[0] * np.exp(covariates.to_numpy() @ rng.normal(0, 0.2, (3, 9)))
    return rows, covariates, {"location": "x + y + z"}


def correlated(rng):
    """Three Student clusters of the same size, each with its own covariance."""
    logs = [rng.normal(size=9) + defaults.cloud(rng, 667, 9, True, 5)[0] for _ in range(3)]
    return (
        special.softmax(np.vstack(logs)[:2000], 1),
        None,
        {"correlation": "full", "tails": "heavy"},
    )


def rate(idata, names, seconds):
    """The smallest bulk ESS a second."""
    return min(float(ess.min()) for ess in az.ess(idata, var_names=names).values()) / seconds


def main():
    cases = {own.__name__: own for own in (regression, correlated)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    parser.add_argument("--chains", type=int, default=2, help="of the baseline")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.cases:
        rows, covariates, arguments = cases[name](np.random.default_rng(0))
        mixture = ssdmm.Mixture(draws=20, **arguments).fit(rows, covariates=covariates)
        start = time.process_time()
        idata = mixture.set_params(draws=1000).fit(rows, covariates=covariates).idata_
        names, seconds = list(idata.posterior), time.process_time() - start
        ours, first = (
            rate(idata, names, seconds),
            {key: idata.posterior[key].values[0, 0] for key in names},
        )
        print(
            f"{name}: {ours:.0f} ({seconds:.1f} s, {mixture.correlation_}/{mixture.tails_})",
            flush=True,
        )
        compiled = nutpie.compile_pymc_model(mixture.model_, initial_points=first, jitter_rvs=set())
        start = time.process_time()
        plain = nutpie.sample(
            compiled, chains=options.chains, seed=0, adaptation="low_rank", progress_bar=False
        )
        theirs = rate(plain, names, seconds := time.process_time() - start)
        print(
            f"  its model_: {theirs:.1f} ({seconds:.0f} s); the ratio is {ours / theirs:.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
