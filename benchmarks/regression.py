"""Regression on real tables: whether default fits converge, and LOO beside a Dirichlet regression.

The peer's likelihood is checked against R's DirichletReg, with the Rscript that is on PATH or that
the environment variable RSCRIPT names.
"""

import argparse
import os
import shutil
import subprocess
import time

import numpy as np
import pandas as pd
from sklearn.base import clone

import ssdmm
from benchmarks import DATA
from ssdmm.evaluation import load_dataset

# Each table's parts, and the formula of its location.
TABLES = {"arctic_lake": ("sand:clay", "depth"), "hydrochem": ("H:TOC", "River + (1 | Site)")}
# On the peer's coefficients, for a covariate in SDs: it allows any alpha from 0.01 to 100.
PRIOR_SD = 5.0
DIRICHLET_REG = """
rows <- read.csv(file("stdin"))
rows$y <- DirichletReg::DR_data(rows[, 1:3])
fit <- DirichletReg::DirichReg(y ~ x, rows, model = "common")
cat(sprintf("%.12g", c(fit$logLik, fit$coefficients)))
"""


def read(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    data = load_dataset(DATA / "tables" / f"{name}.csv", columns=TABLES[name][0], strict=False)
    return data.X, data.covariates


def convergence(name: str, given: argparse.Namespace) -> None:
    X, covariates = read(name)
    for components in given.components:
        for seed in range(given.seeds):
            mixture = ssdmm.Mixture(
                n_components=components, location=TABLES[name][1], random_state=seed
            ).set_params(n_jobs=given.jobs)
            start = time.process_time()
            found = mixture.fit(X, covariates=covariates).diagnostics_
            print(
                f"{name}, K = {components}, seed {seed}: {mixture.correlation_}/{mixture.tails_}, "
                f"{time.process_time() - start:.0f} core-seconds. {found.message}",
                flush=True,
            )


def dirichlet_regression(shares: np.ndarray, x: np.ndarray):
    """The common parametrisation: each part's log alpha is linear in x."""
    import pymc as pm

    with pm.Model() as model:
        beta = pm.Normal("beta", 0, PRIOR_SD, shape=(shares.shape[1], 2))
        pm.Dirichlet("y", pm.math.exp(beta[:, 0] + beta[:, 1] * x[:, None]), observed=shares)
    return model


def check_against_r(model, shares: np.ndarray, x: np.ndarray) -> None:
    """At DirichletReg's estimate, the two log likelihoods must agree."""
    if not (rscript := os.environ.get("RSCRIPT") or shutil.which("Rscript")):
        print("No Rscript on PATH or in RSCRIPT: the peer is not checked against DirichletReg.")
        return
    rows = pd.DataFrame(shares).assign(x=x).to_csv(index=False)
    answer = subprocess.run(
        [rscript, "-e", DIRICHLET_REG.strip().replace("\n", "; ")],
        input=rows,
        text=True,
        stdout=subprocess.PIPE,
        check=True,
    )
    theirs, *beta = map(float, answer.stdout.split())
    ours = float(model.compile_logp(model.observed_RVs)({"beta": np.reshape(beta, (-1, 2))}))
    print(f"Log likelihood at DirichletReg's estimate: {theirs:.6f} in R, {ours:.6f} in PyMC.")
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def loo(given: argparse.Namespace) -> None:
    import arviz as az
    import pymc as pm

    X, covariates = read("arctic_lake")
    shares = X.div(X.sum(axis=1), axis=0).to_numpy()
    for formula in ("depth", "log(depth)"):
        x = covariates.eval(formula).to_numpy()
        x = (x - x.mean()) / x.std()
        with dirichlet_regression(shares, x) as model:
            check_against_r(model, shares, x)
            draws = pm.sample(chains=4, cores=1, random_seed=0, progressbar=False)
            pm.compute_log_likelihood(draws, progressbar=False)
        peer = az.loo(draws, pointwise=True)
        print(f"{formula}, Dirichlet regression: {described(peer)}")
        for components in given.components:
            mixture = ssdmm.Mixture(n_components=components, location=formula, n_jobs=given.jobs)
            ours = mixture.fit(X, covariates=covariates).loo()
            exact = mended(ours, mixture, X, covariates)
            gain = exact - peer.elpd_i.values
            print(
                f"{formula}, K = {components}: {described(ours)}; {exact.sum():.1f} with refits, "
                f"ahead by {gain.sum():.1f} ± "
                f"{gain.std() * len(gain) ** 0.5:.1f}; converged: {mixture.converged_}",
                flush=True,
            )


def mended(found, mixture: ssdmm.Mixture, X: pd.DataFrame, covariates: pd.DataFrame) -> np.ndarray:
    """Each row's LOO score, from a fit without it where importance sampling is unreliable."""
    scores = found.elpd_i.values.copy()
    for row in np.flatnonzero(found.pareto_k > found.good_k):
        out = np.arange(len(X)) == row
        rest = clone(mixture).fit(X[~out], covariates=covariates[~out])
        scores[row] = rest.score(X[out], covariates=covariates[out])
    return scores


def described(found) -> str:
    return f"LOO {found.elpd:.1f}, largest Pareto k {float(found.pareto_k.max()):.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=[*TABLES, "loo"], help="tables, or loo")
    parser.add_argument("--components", type=int, nargs="+", default=[1, 3])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int)
    given = parser.parse_args()
    for study in given.studies:
        loo(given) if study == "loo" else convergence(study, given)
