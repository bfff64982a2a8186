import numpy as np
import pymc as pm
import pytensor
import pytest
from pymc.distributions.distribution import support_point
from pymc.logprob.utils import ParameterValueError
from scipy import special, stats

from ssdmm import ShiftedScaledDirichlet as SSD
from tests.support import simplex_grid, ssd_logpdf

ALPHA, LAM, A = np.array([2.0, 5.0, 3.0]), np.array([0.5, 0.2, 0.3]), 0.7
POINTS = np.random.default_rng(0).dirichlet([2, 2, 2], 20)


@pytest.fixture(autouse=True)
def _interpreted():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def logp(points, *parameters):
    return pm.logp(SSD.dist(*parameters), points).eval()


def test_density_is_the_published_one_and_integrates_to_one():
    np.testing.assert_allclose(logp(POINTS, ALPHA, LAM, A), ssd_logpdf(POINTS, ALPHA, LAM, A))
    points, area = simplex_grid(0.2)
    assert np.exp(logp(points, ALPHA, LAM, A)) @ area == pytest.approx(1, abs=1e-6)


def test_reduces_to_the_scaled_dirichlet_and_the_dirichlet():
    dirichlet = stats.dirichlet(ALPHA).logpdf(POINTS.T)
    np.testing.assert_allclose(logp(POINTS, ALPHA, np.full(3, 1 / 3), 1), dirichlet)
    np.testing.assert_allclose(logp(POINTS, ALPHA), dirichlet)
    beta = 1 / LAM
    scaled = dirichlet + ALPHA @ np.log(beta) - ALPHA.sum() * np.log(POINTS @ beta)
    np.testing.assert_allclose(logp(POINTS, ALPHA, LAM, 1), scaled)


def test_draws_match_the_density_and_the_documented_moments():
    draws = pm.draw(SSD.dist(ALPHA, LAM, A, size=40_000), random_seed=0)
    points, area = simplex_grid(0.2)
    mass = np.exp(logp(points, ALPHA, LAM, A)) * area
    np.testing.assert_allclose(draws.mean(0), mass @ points, atol=0.003)
    ratio = np.log(draws[:, 0] / draws[:, 1])
    mean = np.log(LAM[0] / LAM[1]) + A * (special.digamma(2) - special.digamma(5))
    assert ratio.mean() == pytest.approx(mean, abs=0.01)
    assert ratio.var() == pytest.approx(A**2 * special.polygamma(1, [2, 5]).sum(), rel=0.03)
    unscaled = (draws / LAM) ** (1 / A)
    assert stats.kstest(unscaled[:, 0] / unscaled.sum(1), stats.beta(2, 8).cdf).pvalue > 0.01


def test_tiny_shapes_still_give_compositions():
    draws = pm.draw(SSD.dist(np.full(3, 1e-4), LAM, 1.0, size=500), random_seed=0)
    np.testing.assert_allclose(draws.sum(1), 1)


@pytest.mark.parametrize(
    ("alpha", "lam", "a", "size", "shape"),
    [
        (ALPHA, LAM, np.array([0.5, 2.0]), None, (2, 3)),
        (np.tile(ALPHA, (4, 1, 1)), np.tile(LAM, (2, 1)), A, None, (4, 2, 3)),
        (ALPHA, LAM, np.array([0.5, 2.0]), (5, 2), (5, 2, 3)),
    ],
)
def test_batches(alpha, lam, a, size, shape):
    variable = SSD.dist(alpha, lam, a, size=size)
    draw, start = pm.draw(variable, random_seed=0), support_point(variable).eval()
    assert draw.shape == start.shape == shape
    assert len(np.unique(draw)) == draw.size
    np.testing.assert_allclose(start.sum(-1), 1)
    np.testing.assert_allclose(pm.logp(variable, draw).eval(), ssd_logpdf(draw, alpha, lam, a))


def test_bad_values_have_no_density_and_bad_parameters_raise():
    outside = np.array([[0.5, 0.6, -0.1], [0.5, 0.5, 0.5], [0.5, 0.5, 0.0]])
    with np.errstate(all="ignore"):
        assert np.isneginf(logp(outside, ALPHA, LAM, A)).all()
        with pytest.raises(ParameterValueError):
            logp(POINTS, ALPHA, LAM, -1.0)


def test_works_in_a_mixture_with_predictive_sampling():
    alpha, lam = np.stack([ALPHA, ALPHA[::-1]]), np.stack([LAM, LAM[::-1]])
    with pytensor.config.change_flags(mode="Mode"), pm.Model() as model:
        a = pm.Gamma("a", 20, 20, shape=2)
        pm.Mixture("y", [0.3, 0.7], SSD.dist(alpha, lam, a), observed=POINTS)
        prior = pm.sample_prior_predictive(50, random_seed=0)
    assert prior.prior_predictive["y"].shape == (1, 50, 20, 3)
    np.testing.assert_allclose(prior.prior_predictive["y"].sum(axis=-1), 1)
    expected = np.log(np.exp(ssd_logpdf(POINTS[:, None], alpha, lam, np.ones(2))) @ [0.3, 0.7])
    found = model.compile_logp(model.observed_RVs)({"a_log__": np.zeros(2)})
    assert found == pytest.approx(expected.sum())
