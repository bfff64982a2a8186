"""The censored kernels and the draws of non-detects, against SciPy, simulation and PyMC."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from benchmarks.worlds import SCALES
from ssdmm.models.blueprint import Blueprint
from ssdmm.models.declare import log_likelihood
from ssdmm.models.design import Design
from ssdmm.models.families import Structure
from ssdmm.models.formula import parse
from ssdmm.models.non_detects import roughly_complete
from ssdmm.models.sample import Sample
from ssdmm.models.starts import start
from ssdmm.models.target import Target

NAN = np.nan
STRUCTURES = [
    Structure("dirichlet"),
    Structure("scaled-dirichlet"),
    Structure("ssd"),
    Structure("ssd", "none", "heavy"),
    Structure("ssd", "full"),
    Structure("ssd", "shared", "heavy"),
]
# Each with whether its covariance is of low rank, as in a wide table.
FORMS = [(each, False) for each in STRUCTURES] + [(each, True) for each in STRUCTURES[-2:]]
# Three measured parts, and the covariance and location of three more given those.
COVARIANCE = 0.3 * np.array([[1, 0.8, -0.3], [0.8, 1.2, 0.1], [-0.3, 0.1, 0.7]])


def censor(values, limits):
    below = values < limits
    return Sample(np.where(below, NAN, values), limits=np.where(below, limits, NAN))


def model_of(structure, parts):
    rows = Sample(np.random.default_rng(0).normal(size=(20, parts)))
    return Blueprint(structure.family, rows, {}, {}).model(structure, 1)


def log_chances(model, linked, sample):
    """What the limits add to the log density of the measured parts."""
    position = model.pack(model.centre() | {name: a[None] for name, a in linked.items()})[None]
    both = (Target(model, own) for own in (sample, replace(sample, limits=None)))
    return np.subtract(*(target.pointwise(position)[0][0] for target in both))


@pytest.mark.parametrize("alpha", [0.05, 0.7, 9, 95, 105, 4e3, 1e6])
@pytest.mark.parametrize("others", [0.3, 6, 5e3])
def test_one_censored_part_has_the_incomplete_beta_function(alpha, others):
    alpha = min(alpha, 1e3 * others)
    shapes, lam, a = np.array([alpha, 0.4 * others, 0.6 * others]), np.array([0.2, 0.3, 0.5]), 0.7
    chances, row = np.array([1e-9, 1e-3, 0.1, 0.5, 0.9, 0.9999]), np.array([NAN, 0.45, 0.55])
    ratios = stats.betaprime(alpha, others).ppf(chances)
    limits = np.log(lam[0]) + a * np.log(ratios * np.nansum((row / lam) ** (1 / a)))
    sample = Sample(np.tile(np.log(row), (6, 1)), limits=limits[:, None] + [0, NAN, NAN])
    linked = {"alpha": np.log(shapes), "lam": np.log(lam), "a": np.log(a)}
    found = log_chances(model_of(Structure("ssd"), 3), linked, sample)
    np.testing.assert_allclose(found, np.log(chances), atol=1e-4)


def elliptical(count, dof):
    """A model, its parameters, a row with ``count`` gaps, and their conditional law."""
    model = model_of(Structure("ssd", "full", "heavy" if dof else "light"), count + 3)
    rng = np.random.default_rng(1)
    slopes, seen, ratios = (
        rng.normal(0, 0.5, (count, 2)),
        np.diag([0.5, 0.2]),
        np.array([0.9, -0.4]),
    )
    own = COVARIANCE[:count, :count]
    whole = np.block([[own + slopes @ seen @ slopes.T, slopes @ seen], [seen @ slopes.T, seen]])
    linked = model.family.from_factor(np.linalg.cholesky(np.linalg.inv(whole), upper=True))
    linked |= {"centre": np.zeros(count + 3)} | ({"dof": np.log(dof)} if dof else {})
    row = np.r_[np.full(count, NAN), ratios, 0]
    if not dof:
        return model, linked, row, stats.multivariate_normal(slopes @ ratios, own, seed=0)
    scale = (dof + ratios @ np.linalg.solve(seen, ratios)) / (dof + 2)
    return model, linked, row, stats.multivariate_t(slopes @ ratios, scale * own, dof + 2, seed=0)


@pytest.mark.parametrize("dof", [None, 0.5, 4, 60, 3000])
def test_one_correlated_part_has_the_exact_distribution_function(dof):
    model, linked, row, law = elliptical(1, dof)
    z = np.array([-40, -31, -29, -4.1, -3.9, -1, 0, 0.3, 3.9, 4.1, 50])
    centre, variance = (law.loc, law.shape) if dof else (law.mean, law.cov)
    limits = (centre + z * np.sqrt(variance[0]))[:, None] + [0, NAN, NAN, NAN]
    found = log_chances(model, linked, Sample(np.tile(row, (len(z), 1)), limits=limits))
    expected = stats.t.logcdf(z, dof + 2) if dof else special.log_ndtr(z)
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(("dof", "error"), [(None, 0.02), (4, 0.04), (30, 0.02)])
@pytest.mark.parametrize("count", [2, 3])
def test_several_correlated_parts_have_scipys_orthant_probability(count, dof, error):
    model, linked, row, law = elliptical(count, dof)
    corners = (law.loc if dof else law.mean) + np.random.default_rng(2).normal(0, 0.6, (8, count))
    limits = np.pad(corners, ((0, 0), (0, 3)), constant_values=NAN)
    found = log_chances(model, linked, Sample(np.tile(row, (8, 1)), limits=limits))
    expected = law.cdf(corners, maxpts=20_000) if dof else law.cdf(corners)
    np.testing.assert_allclose(found, np.log(expected), atol=error)


@pytest.mark.parametrize("dof", [None, 0.2, 5])
def test_no_corner_is_so_far_that_its_chance_passes_one(dof):
    model, linked, row, _ = elliptical(3, dof)
    rng = np.random.default_rng(0)
    corners = rng.choice([-1, 1], (500, 3)) * 10 ** rng.uniform(-1, 20, (500, 3))
    limits = np.pad(corners, ((0, 0), (0, 3)), constant_values=NAN)
    assert (log_chances(model, linked, Sample(np.tile(row, (500, 1)), limits=limits)) < 0.01).all()


def gammas_given_a_row(heavy, alpha, rng, size=200_000):
    """Parameters, a row that lacks its first three parts, and those drawn by Bayes' rule."""
    lam, a, spread, row = np.arange(1, 6) / 15, 0.8, 0.5, np.log([NAN, NAN, NAN, 0.3, 0.7])
    linked = {"alpha": np.log(alpha), "lam": np.log(lam), "a": np.log(a)}
    nodes, chances = SCALES if heavy else np.array([[0.0], [1.0]])
    scales = a * np.exp(spread * nodes)[:, None]
    origins = np.log(lam) + (a - scales) * np.log(alpha)
    gammas = np.exp((row - origins) / scales)[:, 3:]
    share = gammas[:, 0] / gammas.sum(1)
    chances *= stats.beta(*alpha[3:]).pdf(share) * share * (1 - share) / scales[:, 0]
    node = rng.choice(len(nodes), size, p=chances / chances.sum())
    ratios = rng.gamma(alpha[:3], size=(size, 3)) / rng.gamma(alpha[3:].sum(), size=(size, 1))
    drawn = origins[node, :3] + scales[node] * np.log(ratios * gammas.sum(1)[node, None])
    model = model_of(Structure("ssd", "none", "heavy" if heavy else "light"), 5)
    return model, linked | ({"spread": np.log(spread)} if heavy else {}), row, drawn


@pytest.mark.parametrize("kind", ["light", "sharp", "heavy", "normal", "student"])
def test_chances_and_draws_match_those_by_rejection(kind):
    rng = np.random.default_rng(3)
    if kind in ("normal", "student"):
        model, linked, row, law = elliptical(3, 3 if kind == "student" else None)
        drawn = law.rvs(200_000)
    else:
        alpha = np.array([150, 60, 2, 1, 2] if kind == "sharp" else [0.6, 4, 2, 3, 5.0])
        model, linked, row, drawn = gammas_given_a_row(kind == "heavy", alpha, rng)
    limits = np.full(len(row), NAN)
    limits[:2] = np.quantile(drawn[:, 0], 0.3), np.quantile(drawn[:, 1], 0.1)  # The third is blank.
    kept = drawn[(drawn[:, :2] < limits[:2]).all(1)]
    sample = Sample(row[None], limits=limits[None])
    assert log_chances(model, linked, sample) == pytest.approx(
        np.log(len(kept) / len(drawn)), abs=0.05
    )
    sets, which = {name: array[None] for name, array in linked.items()}, np.zeros(4000, int)
    ours = model.family.complete(sets, which, sample[which], rng)
    np.testing.assert_array_equal(ours[:, 3:], sample[which].values[:, 3:])
    for direction in [*np.eye(3), [1, -1, 0], [1, 0, -1]]:
        assert stats.ks_2samp(ours[:, :3] @ direction, kept @ direction).pvalue > 0.001


def composed_target(structure, factored):
    """Non-detects beside blanks, zeros and weights, with slopes that move the limits."""
    rng = np.random.default_rng(4)
    values, x = (
        rng.normal(0, 0.5, (24, 5)) + rng.normal(0, 0.3, (24, 1)) * np.arange(5),
        rng.normal(size=24),
    )
    values[:3, 1], values[3:6, 2] = NAN, -np.inf
    limits = np.where(np.isfinite(values), [-np.inf, -np.inf, 0.0, 0.3, 0.2], -np.inf)
    frame, formula = pd.DataFrame({"x": x}), parse("x", "location")
    names = ("location", "location_by_component")
    designs = dict.fromkeys(names, Design.learn(formula.shared, (), frame))
    terms = {name: design(frame) for name, design in designs.items()}
    sample = replace(censor(values, limits), terms=terms, weight=rng.uniform(0.5, 2, 24))
    with mock.patch("ssdmm.models.families.MOST_UNFACTORED", 0 if factored else 5):
        target = Blueprint(structure.family, sample, designs, {}).target(structure, 2)
    return target, start(target, np.arange(24) % 2) + rng.normal(0, 0.1, target.size)


@pytest.mark.parametrize(("structure", "factored"), FORMS)
def test_the_gradient_is_that_of_the_value(structure, factored):
    target, position = composed_target(structure, factored)
    steps = 1e-5 * np.eye(target.size)
    slopes = (target.at(position + steps)[0] - target.at(position - steps)[0]) / 2e-5
    np.testing.assert_allclose(target(position)[1], slopes, rtol=1e-4, atol=1e-3)
    far = position + np.random.default_rng(0).normal(0, 1.5, (50, target.size))
    values, gradients = target.at(far)
    allowed = ~np.isneginf(values)  # The kernel rules out what would be all rounding error.
    assert allowed.sum() > 25 and np.isfinite(values[allowed] + gradients[allowed].sum(1)).all()


@pytest.mark.parametrize(("structure", "factored"), [*FORMS[2:-2], FORMS[-1]])
def test_the_kernel_equals_the_pymc_definition(structure, factored):
    target, position = composed_target(structure, factored)
    model, sample = target.model, target.sample
    found = {
        n: pt.as_tensor(model.layout[n].constrain(a)) for n, a in model.unpack(position).items()
    }
    with pytensor.config.change_flags(mode="FAST_COMPILE"), np.errstate(all="ignore"):
        expected = log_likelihood(model, found, np.nan_to_num(sample.values), sample).eval()
    ours, single = target.pointwise(position[None])[0][0], sample.below.sum(1) <= 1
    assert 5 < single.sum() < 19
    np.testing.assert_allclose(ours[single], expected[single], atol=1e-4)
    np.testing.assert_allclose(
        ours, expected, atol=1e-4 if structure.correlation == "none" else 0.03
    )


def test_factors_give_the_precision_of_their_log_ratios():
    target, position = composed_target(STRUCTURES[-1], True)
    family, linked = target.model.family, target.model.unpack(position)
    loadings, ratios = family.loadings(linked), np.eye(5)[1:] - np.eye(5)[0]
    covariance = ratios @ (loadings.T @ loadings + np.diag(np.exp(-linked["precision"]))) @ ratios.T
    expected = ratios.T @ np.linalg.solve(covariance, ratios)
    np.testing.assert_allclose(family.precision_matrix(linked), expected, atol=1e-9)


def test_rough_values_keep_a_columns_mean_and_spread():
    rng = np.random.default_rng(5)
    logs = rng.normal(0, [0.2, 0.3, 0.3, 0.4, 1.0, 1.0], (2000, 6))
    limits = np.r_[np.full(4, -np.inf), stats.norm.ppf([0.4, 0.7])]
    level = rng.normal(size=(2000, 1))
    rough = roughly_complete(censor(logs + level, limits + level)).values - level
    np.testing.assert_allclose(rough[:, 4:].mean(0), 0, atol=0.15)
    np.testing.assert_allclose(rough[:, 4:].std(0), 1, atol=0.15)
