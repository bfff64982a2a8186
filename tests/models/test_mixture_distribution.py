"""The fused mixture in users' own models, judged by the paper's formula and by ``pm.Mixture``."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.logprob.utils import ParameterValueError
from scipy import special, stats

import ssdmm
from ssdmm.models.fused_op import MixtureDensity, MixtureSlopes
from tests.support import clusters, ssd_logpdf

SSD = ssdmm.ShiftedScaledDirichlet
ROWS, _, TRUTH = clusters(270, 3, 2)
RNG = np.random.default_rng(0)
RUN = {"chains": 2, "cores": 1, "random_seed": 0, "quiet": True}


def paper(rows, weights, alpha, lam, a):
    return special.logsumexp(ssd_logpdf(rows[..., None, :], alpha, lam, a), -1, weights)


def plain(weights, alpha, lam, a):
    return pm.Mixture.dist(weights, SSD.dist(alpha, lam, a))


def normal(*shape):
    return RNG.normal(0, 0.3, shape)


@pytest.mark.parametrize(
    ("shape", "vary"),
    [
        ((), lambda x: {"a": TRUTH["a"] + x}),
        ((270, 2), lambda x: {"weights": pt.special.softmax(x, axis=-1)}),
        ((270, 1, 3), lambda x: {"lam": TRUTH["lam"] * pt.exp(x)}),
        ((270, 2, 3), lambda x: {"lam": pt.special.softmax(x, axis=-1)}),
        ((270, 2, 3), lambda x: {"lam": pt.special.softmax(x, axis=1)}),
        (
            (2, 3),
            lambda x: {"lam": x * x, "alpha": 9 + x, "weights": pt.special.softmax(x[:, 0], 0)},
        ),
        ((270, 2, 3), lambda x: {"alpha": 9 + x, "a": pt.exp(x[..., 0])}),
    ],
)
def test_density_and_gradient_with_parameters_by_row(interpreted, shape, vary):
    x, at, upstream = pt.tensor(shape=shape), normal(*shape), normal(270)
    given = {name: pt.as_tensor(value) for name, value in (TRUTH | vary(x)).items()}
    ours, theirs = (pm.logp(kind(**given), ROWS) for kind in (ssdmm.SSDMixture.dist, plain))
    outputs = [ours, pt.grad(ours @ upstream, x), pt.grad(theirs @ upstream, x), *given.values()]
    density, slope, expected, *parameters = pytensor.function([x], outputs)(at)
    np.testing.assert_allclose(density, paper(ROWS, *parameters), atol=1e-9)
    np.testing.assert_allclose(slope, expected, atol=1e-8)


@pytest.mark.parametrize("rows", [ROWS[0], ROWS[:1], ROWS.reshape(9, 30, 3), ROWS[:0]])
def test_any_batch_of_rows(interpreted, rows):
    found = pm.logp(ssdmm.SSDMixture.dist(**TRUTH), rows).eval()
    np.testing.assert_allclose(found, paper(rows, **TRUTH))


def test_takes_shares_rounded_to_three_decimals(interpreted):
    rounded, first = ROWS.round(3), {name: TRUTH[name][0] for name in ("alpha", "lam", "a")}
    closed = rounded / rounded.sum(1, keepdims=True)
    assert (np.abs(rounded.sum(1) - 1) > 5e-4).any()
    np.testing.assert_allclose(
        pm.logp(SSD.dist(**first), rounded).eval(), ssd_logpdf(closed, **first)
    )
    found = pm.logp(ssdmm.SSDMixture.dist(**TRUTH), rounded).eval()
    np.testing.assert_allclose(found, paper(closed, **TRUTH))


def test_bad_rows_and_parameters(interpreted):
    assert np.isneginf(pm.logp(ssdmm.SSDMixture.dist(**TRUTH), 100 * ROWS).eval()).all()
    with pytest.raises(ParameterValueError):
        pm.logp(ssdmm.SSDMixture.dist(**TRUTH | {"weights": [0.5, 0.6]}), ROWS).eval()
    with pytest.raises(ssdmm.InputError, match="a has the shape"):
        ssdmm.SSDMixture.dist(**TRUTH | {"a": np.ones(270)})
    with pm.Model(), pytest.raises(ssdmm.InputError, match="row 1 of y"):
        ssdmm.SSDMixture("y", **TRUTH, observed=np.array([ROWS[0], [0.5, np.nan, 0.2]]))
    weights = pytensor.shared(np.full((5, 2), 0.5))
    with pytest.raises(ValueError, match="differ in shape"):
        pm.logp(ssdmm.SSDMixture.dist(**TRUTH | {"weights": weights}), ROWS).eval()


def test_draws_follow_each_rows_weights(interpreted):
    alpha = np.array([[2.0, 5, 3], [8, 1, 1]])
    mixture = ssdmm.SSDMixture.dist([[0.3, 0.7], [1, 0]], alpha, size=(2000, 2))
    first, laws = pm.draw(mixture, random_seed=0)[..., 0], (stats.beta(2, 8), stats.beta(8, 2))
    assert (
        stats.kstest(first[:, 0], lambda y: 0.3 * laws[0].cdf(y) + 0.7 * laws[1].cdf(y))[1] > 0.01
    )
    assert stats.kstest(first[:, 1], laws[0].cdf).pvalue > 0.01


def hierarchical(straight):
    with pm.Model(coords={"component": range(2), "part": range(3)}) as model:
        priors = {
            "alpha": pm.Gamma.dist(4, pm.Gamma("rate", 20, 50), shape=(2, 3)),
            "lam": pm.Dirichlet.dist(1 + 30 * TRUTH["lam"]),
            "a": pm.Gamma.dist(10, 10, shape=2),
        }
        if straight:
            parameters = ssdmm.straightened(**priors, dims=("component", "part"))
        else:
            parameters = [model.register_rv(prior, name) for name, prior in priors.items()]
        ssdmm.SSDMixture("y", pm.Dirichlet("weights", [1, 1]), *parameters, observed=ROWS[:80])
    return model


def test_straightened_coordinates_keep_the_posterior_and_shorten_the_paths():
    with hierarchical(straight=True):
        ours = pm.sample(1000, tune=400, nuts_sampler="nutpie", **RUN)
        with pytensor.config.change_flags(mode="FAST_COMPILE"):
            few = pm.compute_log_likelihood(ours.isel(draw=[0]), progressbar=False)
    first = {name: ours.posterior[name].values[0, 0] for name in TRUTH}
    np.testing.assert_allclose(few.log_likelihood["y"][0, 0], paper(ROWS[:80], **first))
    with hierarchical(straight=False):
        theirs = pm.sample(700, tune=300, nuts_sampler="pymc", **RUN)
    assert ours.sample_stats["n_steps"].mean() < theirs.sample_stats["n_steps"].mean()
    ours, theirs = (az.summary(idata, round_to="none") for idata in (ours, theirs))
    for column in ("mean", "sd"):
        error = np.hypot(ours[f"mcse_{column}"], theirs[f"mcse_{column}"])
        assert (np.abs(ours[column] - theirs[column]) / error).max() < 4.5


def test_density_and_gradient_take_one_pass():
    model, mode = hierarchical(straight=True), pytensor.Mode("py", "fast_run")
    logp = model.logp(model.observed_RVs)
    slopes = pt.grad(logp, model.value_vars, disconnected_inputs="ignore")
    function = pytensor.function(model.value_vars, [logp, *slopes], mode, on_unused_input="ignore")
    ops = [node.op for node in function.maker.fgraph.apply_nodes]
    assert [op for op in ops if isinstance(op, MixtureDensity | MixtureSlopes)] == [
        MixtureSlopes(moving=False)
    ]


def test_straightened_variables_have_their_priors_and_take_initial_values(interpreted):
    with hierarchical(straight=True) as model:
        prior = pm.sample_prior_predictive(300, random_seed=0).prior
        for name in ("alpha", "lam", "a"):
            model.set_initval(model[name], TRUTH[name])
        values = model.replace_rvs_by_values([model["lam"]])
        start = model.compile_fn(values, inputs=model.value_vars, on_unused_input="ignore")
        np.testing.assert_allclose(start(model.initial_point())[0], TRUTH["lam"])
        with pytest.raises(ssdmm.InputError, match="prior on alpha"):
            ssdmm.straightened(pm.Normal.dist(shape=(2, 3)), pm.Dirichlet.dist(np.ones((2, 3))))
    mean = (1 + 30 * TRUTH["lam"]) / 33
    np.testing.assert_allclose(prior["lam"].mean(("chain", "draw")), mean, atol=0.02)


def test_the_gibbs_step_reads_it(interpreted):
    with hierarchical(straight=False):
        assert list(ssdmm.GibbsStep().names) == ["weights", "alpha", "lam", "a"]
