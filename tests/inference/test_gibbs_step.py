"""The step inside users' own models, judged by PyMC's NUTS on the same model."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats
from ssdmm.inference.gibbs_updates import draw_allocations, draw_weights

import ssdmm
from tests.support import clusters, ssd_logpdf, target_of

SSD = ssdmm.ShiftedScaledDirichlet
ROWS, LABELS, TRUTH = clusters(80, 3, 2)
RUN = {"chains": 2, "random_seed": 0, "quiet": True, "compute_convergence_checks": False}


def test_allocations_and_weights_follow_their_conditionals():
    rng, row = np.random.default_rng(0), np.array([[0.45, 0.45, 0.1]])
    target = target_of("ssd", np.log(ROWS), 2).on(np.log(row.repeat(20_000, axis=0)))
    theta = target.family.pack({name: np.log(value) for name, value in TRUTH.items()})
    joint = np.log([0.3, 0.7]) + ssd_logpdf(row, TRUTH["alpha"], TRUTH["lam"], TRUTH["a"])
    labels = draw_allocations(target, np.log([0.3, 0.7]), theta, rng)
    assert stats.binomtest(labels.sum(), 20_000, special.softmax(joint)[1]).pvalue > 0.001
    first = [np.exp(draw_weights(np.ones(2), np.array([3, 9]), rng)[0]) for _ in range(2000)]
    assert stats.kstest(first, stats.beta(4, 10).cdf).pvalue > 0.001


def test_runs_beside_nuts_with_covariates_a_hyperprior_and_a_second_likelihood():
    covariate = LABELS + np.random.default_rng(0).normal(size=len(ROWS))
    with pm.Model():
        slope, rate = pm.Normal("slope", 0, 2), pm.Gamma("rate", 20, 50)
        chance = pm.math.sigmoid(slope * (covariate - 0.5))
        alpha = pm.Gamma("alpha", 4, rate, shape=(2, 3))
        lam = pm.Dirichlet("lam", 1 + 30 * TRUTH["lam"])
        a = pm.Gamma("a", 10, 10, shape=2)
        weights = pm.math.stack([1 - chance, chance], axis=1)
        pm.Mixture("y", weights, SSD.dist(alpha, lam, a), observed=ROWS)
        pm.Normal("measured", a[0], 0.1, observed=1.2)
        ours = pm.sample(1500, tune=400, step=ssdmm.GibbsStep(), cores=2, **RUN)
        theirs = pm.sample(1000, tune=400, **RUN)
    assert {"walk_acceptance", "tree_depth"} <= set(ours.sample_stats)
    scales = np.array(ours.sample_stats["walk_scale"].values.tolist())
    assert (scales == scales[:, :1]).all()  # Nothing adapts after warm-up.
    ours, theirs = (az.summary(idata, round_to="none") for idata in (ours, theirs))
    for column in ("mean", "sd"):
        error = np.hypot(ours[f"mcse_{column}"], theirs[f"mcse_{column}"])
        assert (np.abs(ours[column] - theirs[column]) / error).max() < 4.5


def test_takes_a_fitted_model_with_pinned_parameters():
    mixture = ssdmm.Mixture("dirichlet", 2, "ml").fit(ROWS)
    with mixture.model_:
        assert list(ssdmm.GibbsStep().names) == ["weights", "alpha"]


def test_refuses_a_model_that_it_would_get_wrong():
    with pm.Model():
        alpha = pm.LogNormal("alpha", shape=(2, 3))
        pm.Mixture("y", [0.5, 0.5], SSD.dist(alpha), observed=ROWS)
        with pytest.raises(ssdmm.InputError, match="NUTS"):
            ssdmm.GibbsStep()
