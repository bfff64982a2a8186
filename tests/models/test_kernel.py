import numba
import numpy as np
import pytensor
import pytest
from scipy import optimize, special
from ssdmm.inference.gibbs_chains import FittingStep

from ssdmm.models import compiled
from ssdmm.models.declare import declare
from ssdmm.models.maps import close_logs
from ssdmm.models.priors import Priors
from tests.support import clusters, target_of


def test_elementary_functions_match_the_libraries():
    @numba.njit
    def apply(negative, positive):
        return (
            [compiled.exp_negative(x) for x in negative],
            [compiled.log_positive(x) for x in positive],
            [compiled.digamma(x) for x in positive],
        )

    negative, positive = np.linspace(-300, 0, 10_001), np.geomspace(1e-12, 1e12, 10_001)
    exps, logs, digammas = apply(negative, positive)
    np.testing.assert_allclose(exps, np.exp(negative), rtol=1e-13)
    np.testing.assert_allclose(logs, np.log(positive), rtol=1e-14, atol=1e-15)
    np.testing.assert_allclose(digammas, special.digamma(positive), rtol=1e-12, atol=1e-13)


def rows_of(kind):
    logs = np.log(clusters(300, 4)[0])
    if kind in ("zeros", "zeros everywhere"):
        logs[np.arange(40), np.arange(40) % (2 if kind == "zeros" else 4)] = -np.inf
    if kind != "whole":
        logs[35:60:3, 2] = np.nan
    return close_logs(logs)


@pytest.mark.parametrize(
    ("name", "kind", "components"),
    [
        ("ssd", "whole", 3),
        ("ssd", "whole", 1),
        ("ssd", "missing", 2),
        ("ssd", "zeros everywhere", 2),
        ("scaled-dirichlet", "zeros", 2),
        ("dirichlet", "whole", 2),
        ("gamma", "whole", 2),
        ("gaussian", "whole", 2),
    ],
)
def test_log_density_and_gradient_equal_those_of_the_pymc_model(name, kind, components):
    rng = np.random.default_rng(1)
    stated = Priors(weights=rng.uniform(1, 3, components))
    if name == "ssd":
        by_part = rng.uniform(1, 3, (3, components, 4))
        stated = Priors((by_part[0], by_part[1] / 9), (3, 2), by_part[2], stated.weights)
    target = target_of(name, rows_of(kind), components, stated)
    with pytensor.config.change_flags(mode="FAST_COMPILE"), declare(target) as model:
        step = FittingStep(target=target, atlas=None, origins=None)
        logp, dlogp = model.compile_logp(), model.compile_dlogp()

    def values(position):
        return step._values(target, *target.split(position))

    def flat(position):
        return np.concatenate([value.ravel() for value in values(position).values()])

    position = target.join(np.zeros(components), target.prior_centre)
    position += rng.normal(0, 0.3, target.size)
    jacobian = optimize.approx_fprime(position, flat, 1e-7)
    value, gradient = target(position)
    with np.errstate(all="ignore"):
        expected = logp(values(position)) + np.linalg.slogdet(jacobian)[1]
        pulled = dlogp(values(position)) @ jacobian
    assert value + target.log_constant == pytest.approx(expected, abs=1e-4)
    np.testing.assert_allclose(gradient, pulled, rtol=1e-5, atol=1e-6 * np.abs(gradient).max())


@pytest.mark.parametrize("name", ["ssd", "gamma"])
def test_gradient_with_sparse_weights_and_a_penalty(name):
    target = target_of(name, rows_of("whole"), 3, Priors(weights=0.05)).penalised(0.3, 0.1)
    log_weights = np.log([0.7, 0.299, 0.001])
    position = target.join(log_weights, target.prior_centre)
    np.testing.assert_allclose(target.split(position)[0], log_weights)
    steps = 1e-6 * np.eye(target.size)
    slopes = [(target(position + step)[0] - target(position - step)[0]) / 2e-6 for step in steps]
    np.testing.assert_allclose(target(position)[1], slopes, rtol=1e-5, atol=1e-4)
