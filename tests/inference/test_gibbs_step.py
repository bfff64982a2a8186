"""The step inside users' own models, judged by PyMC's NUTS on the same model."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import ssdmm
from ssdmm.inference.samplers.gibbs import draw_allocations, draw_weights
from ssdmm.models.blueprint import Blueprint
from ssdmm.models.families import Structure
from ssdmm.models.sample import Sample
from tests.support import clusters, ssd_logpdf

SSD = ssdmm.ShiftedScaledDirichlet
ROWS, LABELS, TRUTH = clusters(80, 3, 2)
RUN = {"chains": 2, "random_seed": 0, "quiet": True, "compute_convergence_checks": False}


def test_allocations_and_weights_follow_their_conditionals():
    rng, row = np.random.default_rng(0), np.array([[0.45, 0.45, 0.1]])
    target = Blueprint("ssd", Sample(np.log(ROWS)), {}, {}).target(Structure("ssd"), 2)
    target = target.on(Sample(np.log(row.repeat(20_000, axis=0))))
    position = target.model.pack({name: np.log(value) for name, value in TRUTH.items()})
    joint = np.log(TRUTH["weights"]) + ssd_logpdf(row, TRUTH["alpha"], TRUTH["lam"], TRUTH["a"])
    labels = draw_allocations(target, position, rng)
    assert stats.binomtest(labels.sum(), 20_000, special.softmax(joint)[1]).pvalue > 0.001
    odds = np.array([draw_weights(target, np.array([3, 9]), rng)[0] for _ in range(2000)])
    assert stats.kstest(special.expit(-odds), stats.beta(4, 10).cdf).pvalue > 0.001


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
        ours = pm.sample(1500, tune=400, step=ssdmm.GibbsStep(), cores=2, mp_ctx="fork", **RUN)
        theirs = pm.sample(1000, tune=400, **RUN)
    assert {"walk_acceptance", "tree_depth"} <= set(ours.sample_stats)
    scales = np.array(ours.sample_stats["walk_scale"].values.tolist())
    assert (scales == scales[:, :1]).all()  # Nothing adapts after warm-up.
    ours, theirs = (az.summary(idata, round_to="none") for idata in (ours, theirs))
    for column in ("mean", "sd"):
        error = np.hypot(ours[f"mcse_{column}"], theirs[f"mcse_{column}"])
        assert (np.abs(ours[column] - theirs[column]) / error).max() < 4.5


def test_follows_new_data_and_draws_the_same_in_spawned_processes(interpreted):
    rng, later = np.random.default_rng(0), np.array([[30.0, 5, 5], [5, 5, 30]])
    with pm.Model():
        rows = pm.Data("rows", ROWS)
        alpha = pm.Gamma("alpha", 2, 0.1, shape=(2, 3), initval=later / 2)
        pm.Mixture("y", pm.Dirichlet("weights", [1, 1]), SSD.dist(alpha), observed=rows)
        step = ssdmm.GibbsStep()
        pm.set_data(
            {"rows": np.vstack([rng.dirichlet(later[0], 450), rng.dirichlet(later[1], 150)])}
        )
        here = pm.sample(100, tune=100, step=step, cores=1, **RUN).posterior
        spawned = pm.sample(100, tune=100, step=step, cores=2, mp_ctx="spawn", **RUN).posterior
    np.testing.assert_allclose(here["alpha"].mean(("chain", "draw")), later, rtol=0.25)
    np.testing.assert_allclose(here["weights"].mean(("chain", "draw")), [0.75, 0.25], atol=0.01)
    np.testing.assert_allclose(spawned["alpha"], here["alpha"])


@pytest.mark.parametrize(
    ("family", "components", "roles"),
    [("dirichlet", 2, ["weights", "alpha"]), ("ssd", 1, ["alpha", "lam", "a"])],
)
def test_takes_a_fitted_model(interpreted, family, components, roles):
    paper = {"correlation": "none", "tails": "light"} if family == "ssd" else {}
    mixture = ssdmm.Mixture(family, components, "ml", n_jobs=1, **paper).fit(ROWS)
    with mixture.model_ as model:
        step, start = ssdmm.GibbsStep(), model.initial_point()
    assert list(step.names) == roles
    assert (step.step(start)[0]["alpha_log__"] != start["alpha_log__"]).any()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda _: {"alpha": pm.LogNormal("other", shape=(2, 3))}, "alpha is no pm.Gamma"),
        (lambda _: {"a": pm.LogNormal("other", shape=2)}, "a is no pm.Gamma"),
        (lambda _: {"a": pm.Gamma("other", 2, 2)}, r"a has the shape \(\), not \(2,\)"),
        (lambda _: {"a": 2.0}, "a is pinned at a value other than 1"),
        (lambda _: {"lam": None}, "a is free while lam is pinned"),
        (lambda _: {"lam": TRUTH["lam"], "a": 1.0}, "lam is pinned at unequal shares"),
        (lambda own: {"a": pm.Gamma("other", 2, own["alpha"][:, 0])}, "the prior on a depends"),
    ],
)
def test_refuses_a_model_that_it_would_get_wrong(interpreted, change, reason):
    with pm.Model():
        own = {
            "alpha": pm.Gamma("alpha", 2, 0.1, shape=(2, 3)),
            "lam": pm.Dirichlet("lam", np.ones((2, 3))),
            "a": pm.Gamma("a", 2, 2, shape=2),
        }
        sound = pm.Mixture("sound", [0.5, 0.5], SSD.dist(**own), observed=ROWS)
        changed = pm.Mixture("y", [0.5, 0.5], SSD.dist(**own | change(own)), observed=ROWS)
        assert list(ssdmm.GibbsStep(sound).names) == list(own)
        with pytest.raises(ssdmm.InputError, match=reason):
            ssdmm.GibbsStep(changed)


def test_names_a_row_that_is_no_composition(interpreted):
    with pm.Model():
        components = SSD.dist(pm.Gamma("alpha", 2, 0.1, shape=(2, 3)))
        pm.Mixture("y", [0.5, 0.5], components, observed=np.vstack([ROWS, [0.5, 0.5, 0]]))
        with pytest.raises(ssdmm.InputError, match="row 80"):
            ssdmm.GibbsStep()
