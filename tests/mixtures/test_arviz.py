"""ArviZ and PyMC, used in the usual way on a fit, give the answers of the fit itself."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import ssdmm
from tests.support import PAPER, clusters

pytestmark = [
    pytest.mark.usefixtures("interpreted"),
    pytest.mark.filterwarnings("ignore:.*(Pareto|Potentials):UserWarning"),
    pytest.mark.filterwarnings("ignore::ssdmm.ConvergenceWarning"),
]

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(clusters(60, 3)[0], [f"core{n}" for n in range(60)], ["sand", "silt", "clay"])
GAPS = ROWS.copy()
GAPS.iloc[:8, 0], GAPS.iloc[20:26, 1] = 0, np.nan
FRAME = pd.DataFrame({"x": RNG.normal(size=60), "site": RNG.choice([*"pqrs"], 60)}, ROWS.index)
FORMULAS = {"location": "x + (1 | site)", "membership": "x", "method": "nuts"}
CASES = {
    "paper": (ROWS, PAPER, {}),
    "gaps": (GAPS, {"correlation": "shared", "tails": "heavy"} | FORMULAS, {"covariates": FRAME}),
    "mapped": (ROWS, {"family": "gamma", "embed": "logratio"}, {"sample_weight": [1, 2, 3] * 20}),
}


def fit(rows, options, given):
    quick = {"n_components": 2, "method": "laplace", "draws": 60, "chains": 2, "n_init": 2}
    return ssdmm.Mixture(**quick | options, n_jobs=1, patience=0).fit(rows, **given)


@pytest.fixture(scope="module", params=CASES)
def fitted(request):
    mixture = fit(*CASES[request.param])
    return mixture, mixture.inference_data()


def test_arviz_and_pymc_give_the_log_likelihood_of_loo(fitted):
    mixture, idata = fitted
    ours, theirs = mixture.loo(), az.loo(idata, pointwise=True)
    assert (theirs.elpd, theirs.se) == pytest.approx((ours.elpd, ours.se), abs=0.2)
    assert list(pd.unique(theirs.elpd_i["row"].values)) == list(ROWS.index)
    assert "log_likelihood" not in mixture.idata_
    few = mixture.idata_.isel(draw=slice(3))
    pm.compute_log_likelihood(few, model=mixture.model_, progressbar=False)
    np.testing.assert_allclose(few.log_likelihood["y"], idata.log_likelihood["y"][:, :3], atol=1e-6)


def test_predictions_are_like_the_rows_and_keep_their_blanks(fitted):
    mixture, idata = fitted
    observed = idata.observed_data["y"]
    assert observed.isnull().sum() == mixture.n_missing_
    theirs = pm.sample_posterior_predictive(
        mixture.idata_, model=mixture.model_, random_seed=0, progressbar=False
    )
    for tree in (idata, theirs):
        rows = tree.posterior_predictive["y"]
        assert (rows.isnull() >= observed.isnull()).all()
        assert rows.dims[2:] == observed.dims
        np.testing.assert_allclose(rows.mean(rows.dims[:3]), observed.mean("row"), atol=0.03)


def test_arviz_plots_what_it_is_given(fitted):
    idata = fitted[1]
    few = {"var_names": ["weights"]}
    assert az.plot_ppc_dist(idata, num_samples=3).viz["plot"]
    assert az.plot_prior_posterior(idata, **few).viz["plot"]
    assert az.plot_psense_dist(idata, **few).viz["plot"]
    plt.close("all")


def test_log_priors_are_scipys():
    mixture = fit(ROWS, {"correlation": "shared", "tails": "light"}, {})
    idata, (mean, sd) = mixture.inference_data(), mixture.priors_["centre"]
    draws, terms = idata.posterior, idata.log_prior
    np.testing.assert_allclose(terms["weights"], stats.dirichlet([1, 1]).logpdf([0.5, 0.5]))
    centre = stats.norm(mean, sd).logpdf(draws["centre"]).sum((-1, -2))
    centre -= stats.norm(0, sd[:, 0]).logpdf(0).sum()  # Summing to zero takes one dimension.
    np.testing.assert_allclose(terms["centre"].sum("component") + terms["centre_prior"], centre)
    assert terms["covariance_prior"].std() > 0


def test_a_fractional_weight_is_a_power_of_its_rows_likelihood():
    weight = np.linspace(0.5, 1.5, 60)
    mixture = fit(ROWS, PAPER, {"sample_weight": weight})
    logs = mixture.inference_data().log_likelihood["y"].values / weight
    np.testing.assert_allclose(
        special.logsumexp(logs, (0, 1)) - np.log(120), mixture.score_samples(ROWS)
    )


def test_families_rank_on_arctic_lake_as_loo_ranks_them(data):
    rows = pd.read_csv(next(data.rglob("arctic_lake.csv")))[["sand", "silt", "clay"]]
    families = ("dirichlet", "gamma", "logistic-normal")
    fits = {name: fit(rows, {"family": name, "n_components": 1}, {}) for name in families}
    trees = {
        name: pm.compute_log_likelihood(mixture.idata_, model=mixture.model_, progressbar=False)
        for name, mixture in fits.items()
    }
    ours = pd.Series({name: mixture.loo().elpd for name, mixture in fits.items()})
    assert list(az.compare(trees).index) == list(ours.sort_values(ascending=False).index)
