import itertools

import numpy as np
import pandas as pd
import pytensor
import pytest
from scipy import special, stats

import ssdmm
from ssdmm.models.blueprint import Blueprint
from ssdmm.models.families import Structure
from ssdmm.models.maps import Counts
from ssdmm.models.sample import Sample
from ssdmm.models.target import Target


def target_of(counts, family="ssd", components=1, offsets=0.0):
    sample = Sample(Counts().forward(counts)[0] - offsets, counts=counts)
    return Blueprint(family, sample, {}, {}).target(Structure(family), components)


def log_probabilities(counts, alpha, lam=None, offsets=0.0):
    target = target_of(counts.astype(float), "dirichlet" if lam is None else "ssd", 1, offsets)
    linked = {"weights": np.zeros(1), "alpha": np.log([alpha])}
    linked |= {} if lam is None else {"lam": np.log([lam])}
    return target.pointwise(target.model.pack(linked)[None])[0][0]


def every_row(total, parts):
    heads = np.array(list(itertools.product(range(total + 1), repeat=parts - 1)))
    heads = heads[heads.sum(1) <= total]
    return np.column_stack([heads, total - heads.sum(1)])


@pytest.mark.parametrize("total", [1, 2, 12, 60])
@pytest.mark.parametrize("size", [0.003, 0.3, 5, 200, 1e6])
def test_the_rows_of_one_total_have_a_probability_of_one(total, size):
    rows, alpha, lam = every_row(total, 3), size * np.array([1, 3, 0.5]), [0.9, 0.002, 0.098]
    for logs in (
        log_probabilities(rows, alpha),
        log_probabilities(rows, alpha, lam),
        log_probabilities(rows, alpha, lam, np.array([1.0, 0, -2])),
    ):
        assert np.exp(logs).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("offsets", [0.0, np.array([1.0, 0, -1, 0.5])])
def test_probabilities_are_those_of_simulated_shares(offsets):
    rng, rows = np.random.default_rng(0), every_row(5, 4)
    alpha, lam = np.array([0.3, 2, 1, 6]), np.array([0.6, 0.1, 0.25, 0.05])
    amounts = lam * np.exp(offsets) * rng.gamma(alpha, size=(100_000, 4))
    logs = np.log(amounts / amounts.sum(1, keepdims=True))
    chances = np.exp(logs @ rows.T + special.gammaln(6) - special.gammaln(rows + 1).sum(1))
    found = np.exp(log_probabilities(rows, alpha, lam, offsets))
    assert (np.abs(found - chances.mean(0)) < 4 * chances.std(0) / np.sqrt(len(logs))).all()


@pytest.mark.parametrize(("parts", "size"), [(2000, 0.01), (40, 3), (5, 1e5)])
def test_equal_lam_is_the_dirichlet_multinomial_at_any_depth(parts, size):
    rng, totals = np.random.default_rng(0), np.geomspace(1, 1e7, 300).astype(int)
    alpha = size * rng.lognormal(size=parts)
    rows = rng.multinomial(totals, rng.dirichlet(alpha, len(totals)))
    expected = stats.dirichlet_multinomial.logpmf(rows, alpha, totals)
    np.testing.assert_allclose(log_probabilities(rows, alpha), expected, atol=1e-6)
    for offsets in (0.0, 1.0):
        found = log_probabilities(rows, alpha, np.full(parts, 1 / parts), offsets)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_part_that_was_not_counted_leaves_the_model_of_the_others():
    rows, alpha, lam = every_row(7, 3), np.array([0.4, 2, 1, 3]), np.array([0.5, 0.1, 0.3, 0.1])
    with_blank = np.vstack([np.column_stack([rows, np.full(len(rows), np.nan)]), [[1, 1, 1, 1]]])
    expected = log_probabilities(rows, alpha[:3], lam[:3] / lam[:3].sum())
    np.testing.assert_allclose(log_probabilities(with_blank, alpha, lam)[:-1], expected, atol=1e-5)


def counts_of(rows, parts, size=1.0):
    rng = np.random.default_rng(0)
    totals = np.geomspace(1, 1e5, rows).astype(int)
    return rng.multinomial(totals, rng.dirichlet(np.full(parts, size), rows)).astype(float)


@pytest.mark.parametrize("family", ["dirichlet", "ssd"])
@pytest.mark.parametrize("log_size", [-7, 0, 3, 9])
def test_the_gradient_is_that_of_the_density(family, log_size):
    target = target_of(counts_of(300, 6, np.exp(max(log_size, -1))), family, 2).penalised(0.3, 0.1)
    rng, centre = np.random.default_rng(0), target.model.centre()
    position = target.model.pack(centre | {"alpha": np.full((2, 6), log_size)})
    position += rng.normal(0, 0.1, target.size)
    steps = 1e-4 * np.eye(target.size)
    slopes = (target.at(position + steps)[0] - target.at(position - steps)[0]) / 2e-4
    np.testing.assert_allclose(target(position)[1], slopes, atol=1e-3 * np.abs(slopes).max())


@pytest.mark.parametrize(
    ("family", "formulas"),
    [("dirichlet", {}), ("ssd", {}), ("ssd", {"location": "x + (1 | g)", "membership": "x"})],
)
def test_the_kernel_equals_the_pymc_model(family, formulas):
    rng, counts = np.random.default_rng(1), counts_of(24, 4)
    counts[-3:, 1] = np.nan
    frame = pd.DataFrame({"x": rng.normal(size=24), "g": list("abc") * 8}) if formulas else None
    mixture = ssdmm.Mixture(family, 2, "ml", counts=True, n_init=1, patience=0, **formulas)
    mixture.fit(counts, covariates=frame, sample_weight=rng.uniform(0.5, 2, 24))
    model = mixture.density_.posterior.model
    target = Target(model, mixture.density_.reading(mixture.training_)[0])
    position = model.pack(model.centre()) + rng.normal(0, 0.3, target.size)
    with pytensor.config.change_flags(mode="FAST_COMPILE"), np.errstate(all="ignore"):
        declared = mixture.model_
        natural = [rv.type() for rv in declared.free_RVs]
        transforms = [declared.rvs_to_transforms[rv] for rv in declared.free_RVs]
        free = [t.forward(v) if t else v + 0 for t, v in zip(transforms, natural, strict=True)]
        forward = pytensor.function(natural, free)

        def values(position):
            linked = model.unpack(position)
            names = (rv.name for rv in declared.free_RVs)
            return forward(*(model.layout[name].constrain(linked[name]) for name in names))

        def flat(position):
            return np.concatenate([value.ravel() for value in values(position)])

        point = dict(zip((v.name for v in declared.value_vars), values(position), strict=True))
        logp, dlogp = declared.compile_logp()(point), declared.compile_dlogp()(point)
    steps = 1e-5 * np.eye(target.size)
    jacobian = np.array([flat(position + step) - flat(position - step) for step in steps]).T / 2e-5
    value, gradient = target(position)
    expected = logp + np.linalg.slogdet(jacobian)[1]
    assert value + target.log_constant == pytest.approx(expected, abs=1e-4)
    if not formulas:  # There the Jacobian is constant.
        np.testing.assert_allclose(gradient, dlogp @ jacobian, atol=1e-4)
    slopes = (target.at(position + steps)[0] - target.at(position - steps)[0]) / 2e-5
    np.testing.assert_allclose(gradient, slopes, atol=1e-3)
