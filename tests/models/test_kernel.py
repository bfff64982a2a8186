"""The fused kernel against its definition, the PyMC model, for combinations of parts."""

from unittest import mock

import numba
import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special

import ssdmm
from ssdmm.estimators.density import Reading, Recipe
from ssdmm.estimators.fitting import _designs
from ssdmm.estimators.table import Table
from ssdmm.models.declare import declare
from ssdmm.models.families import Structure
from ssdmm.models.kernels import compiled
from tests.support import clusters

pytestmark = pytest.mark.usefixtures("interpreted")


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


def case(family, components=2, correlation="none", tails="light", **parts):
    """``parts`` are the arguments of ``build``."""
    name = "-".join(map(str, [family, components, correlation, tails, *parts]))
    return pytest.param(Structure(family, correlation, tails), components, parts, id=name)


SLOPES, OWN, GROUPS = "x + kind", "x + (z | component)", "x + (1 | site) + (1 | kind)"
EVERY = {"location": f"{GROUPS} + (z | component)", "membership": "z + (1 | site)"}
EVERY |= {"weighted": True, "known": True}

# Each kernel meets every other part at least once. A new part adds an argument to ``build``.
CASES = [
    case("ssd", 3),
    case("ssd", 1),
    case("ssd", 3, zeros=4, blanks=True, **EVERY),
    case("ssd", 2, blanks=True, location="(z | component)", sparse=True),
    case("ssd", 2, "none", "heavy", zeros=2, blanks=True, **EVERY),
    case("ssd", 1, "none", "heavy", location=SLOPES),
    case("ssd", 2, "shared", zeros=2, blanks=True, **EVERY),
    case("ssd", 3, "shared", "heavy", membership=SLOPES),
    case("ssd", 2, "full", "heavy", zeros=4, blanks=True, **EVERY),
    case("ssd", 1, "full", location="(1 | site)"),
    case("ssd", 2, "full", columns=2),
    case("ssd", 2, "full", "heavy", columns=6, factors=True, zeros=2, blanks=True, location=OWN),
    case("ssd", 2, "shared", columns=6, factors=True, weighted=True),
    case("scaled-dirichlet", 2, zeros=2, location=OWN, known=True),
    case("dirichlet", 2, blanks=True, location=GROUPS, weighted=True),
    case("scaled-dirichlet", 2, counts=True, location=OWN, weighted=True),
    case("gamma", 2, **EVERY),
    case("gamma", 1, embed="whiten"),
    case("gaussian", 2, **EVERY),
    case("logistic-normal", 1, location=SLOPES),
    case("ssd", 2, embed="logratio", location=SLOPES),
]


def build(
    structure,
    components,
    columns=4,
    embed="closure",
    zeros=0,
    blanks=False,
    weighted=False,
    known=False,
    sparse=False,
    counts=False,
    factors=False,
    **formulas,
):
    """A target of two blocks of rows, its map, and the log Jacobian of that map."""
    rng, count = np.random.default_rng(1), 270
    rows = clusters(count, columns)[0]
    if counts:
        rows = rng.multinomial(30, rows).astype(float)
    if zeros:
        rows[np.arange(40), np.arange(40) % zeros] = 0
    if blanks:
        rows[35:60:3, 2] = np.nan
    frame = pd.DataFrame(rng.normal(size=(count, 2)), columns=["x", "z"])
    frame = frame.assign(kind=rng.choice([*"abc"], count), site=rng.choice([*"pqrs"], count))
    table = Table(
        rows,
        np.arange(count),
        [*"ABCDEF"][:columns],
        frame,
        weight=rng.uniform(0.2, 3, count) if weighted else None,
        known=rng.integers(-1, 2, count) if known else None,
    )
    stated = {"weights": rng.uniform(0.02, 0.5, components) + (not sparse)}
    recipe = Recipe(structure.family, embed, stated, components, True, counts)
    designs = _designs(ssdmm.Mixture(**formulas)._formulas(), table)
    reading, classes = Reading(recipe.embedding(table), designs), np.arange(components) % 2
    with mock.patch("ssdmm.models.families.MOST_UNFACTORED", 0 if factors else columns):
        blueprint = recipe.blueprint(reading, table)
        target = blueprint.target(structure, components, classes if known else None)
    return target, reading.embedding, reading(table)[1] @ target.sample.weights


def differences(function, position, step=1e-5):
    """Central differences, ``(coordinate, ...)``, of a function of many positions."""
    steps = step * np.eye(len(position))
    ahead, behind = np.split(function(position + np.vstack([steps, -steps])), 2)
    return (ahead - behind) / (2 * step)


@pytest.mark.parametrize(("structure", "components", "parts"), CASES)
def test_log_density_and_gradient_equal_those_of_the_pymc_model(structure, components, parts):
    target, embedding, of_map = build(structure, components, **parts)
    model, rng = target.model, np.random.default_rng(2)
    coords = model.coords([f"part{d}" for d in range(model.family.columns)])
    rows, columns = embedding.inverse(target.sample.values).shape
    coords |= {"row": range(rows), "column": range(columns)}
    declared = declare(model, target.sample, embedding, coords, ("row", "column"))
    logp, inputs = declared.logp(), declared.value_vars
    definition = pytensor.function(inputs, [logp, *pt.grad(logp, inputs)])
    batches = {rv: pt.tensor(shape=[None] * (rv.ndim + 1)) for rv in declared.free_RVs}
    moved = [
        transform.forward(batch) if (transform := declared.rvs_to_transforms[rv]) else batch
        for rv, batch in batches.items()
    ]
    transformed = pytensor.function(list(batches.values()), moved)

    def values(positions):
        linked = model.unpack(positions)
        return transformed(*(model.layout[rv.name].constrain(linked[rv.name]) for rv in batches))

    def jacobian(position):
        return differences(
            lambda x: np.hstack([a.reshape(len(x), -1) for a in values(x)]), position
        )

    def log_det(position):
        return np.linalg.slogdet(jacobian(position))[1]

    position = model.pack(model.centre()) + rng.normal(0, 0.2, model.size)
    value, gradient = target(position)
    expected, *slopes = definition(*(array[0] for array in values(position[None])))
    expected += log_det(position)
    assert value + target.log_constant + of_map == pytest.approx(expected, abs=1e-5)

    pulled = jacobian(position) @ np.concatenate([slope.ravel() for slope in slopes])
    for way in rng.normal(0, 1e-3, (2, model.size)):
        bend = (log_det(position + way) - log_det(position - way)) / 2
        assert gradient @ way == pytest.approx(pulled @ way + bend, abs=1e-6)

    # The density of counts carries rounding of about 1e-7, which a small step would magnify.
    step, error = (1e-4, 1e-3) if parts.get("counts") else (1e-5, 1e-4)
    for each in (target, target.penalised(0.3, 0.1)):
        slopes = differences(lambda x, each=each: each.at(x)[0], position, step)
        np.testing.assert_allclose(each(position)[1], slopes, rtol=1e-5, atol=error)
