"""What the two adapters assume of the internals of PyMC and nutpie; a failure names the change."""

import dataclasses
import inspect

import numpy as np
import nutpie
import pymc as pm
import pytest

import ssdmm
from ssdmm.inference.samplers import nutpie_adapter, pymc_adapter
from tests.support import clusters

pytestmark = pytest.mark.usefixtures("interpreted")

ROWS, _, TRUTH = clusters(40, 3, 2)
PYMC = f"PyMC {pm.__version__} needs a change in pymc_adapter.py"
NUTPIE = f"nutpie {nutpie.__version__} needs a change in nutpie_adapter.py"


@pytest.fixture
def model():
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", [1.5, 2.5], initval=TRUTH["weights"])
        alpha = pm.Gamma("alpha", 2, 0.25, shape=(2, 3), initval=TRUTH["alpha"])
        lam = pm.Dirichlet("lam", np.full((2, 3), 3.0), initval=TRUTH["lam"])
        a = pm.Gamma("a", mu=1, sigma=0.5, shape=2, initval=TRUTH["a"])
        pm.Mixture("y", weights, ssdmm.ShiftedScaledDirichlet.dist(alpha, lam, a), observed=ROWS)
    return model


def test_pymc_lays_out_a_mixture_its_priors_and_its_transforms_as_assumed(model):
    assert pymc_adapter._parameters(model["y"]), f"{PYMC}: the inputs of a mixture"
    reader, point = pymc_adapter.Reader(model, None), model.initial_point()
    assert list(reader.names) == list(TRUTH), f"{PYMC}: the names of laws or transforms"
    given, linked = reader(point), reader.linked(point)
    for role, prior in {"weights": [1.5, 2.5], "alpha": [2, 0.25], "lam": 3, "a": [4, 4]}.items():
        np.testing.assert_allclose(given.priors[role].squeeze(), prior, err_msg=f"{PYMC}: priors")
        np.testing.assert_allclose(np.exp(linked[role]), TRUTH[role], err_msg=f"{PYMC}: transforms")
    for name, value in reader.values(linked).items():
        np.testing.assert_allclose(value, point[name], err_msg=f"{PYMC}: transforms")


def test_pymc_saves_and_restores_a_steps_state(model):
    step = ssdmm.GibbsStep(model=model, rng=0)
    point = step.step(model.initial_point())[0]
    state, first = step.sampling_state, step.step(point)[0]
    step.stop_tuning()
    assert not step.tune, f"{PYMC}: the end of warm-up"
    step.sampling_state = state
    assert step.tune and step.sweeper.iteration == 1, f"{PYMC}: a step's state"
    np.testing.assert_equal(step.step(point)[0], first, err_msg=f"{PYMC}: a step's generator")


def test_nutpie_keeps_the_fields_that_are_filled():
    fields = {field.name for field in dataclasses.fields(nutpie_adapter.CompiledPyMCModel)}
    source = inspect.getsource(nutpie_adapter.native_model)
    required = inspect.signature(nutpie_adapter.CompiledPyMCModel).parameters.values()
    unfilled = [p.name for p in required if p.default is p.empty and f" {p.name}=" not in source]
    assert not unfilled, f"{NUTPIE}: new fields"
    assert {"compiled_logp_func", "compiled_expand_func", "user_data"} <= fields, NUTPIE


def test_nutpie_calls_its_c_functions_as_ours_expect():
    with pm.Model() as model:
        pm.Normal("x")
    theirs = nutpie.compile_pymc_model(model)

    def shape(function):
        """The C signature, in which an address is a word however it is typed."""
        text = str(function._sig)
        return text.replace("void*", "int64").replace("uint64", "int64")

    pairs = (theirs.compiled_logp_func, theirs.compiled_expand_func), nutpie_adapter._functions()
    for own, ours in zip(*pairs, strict=True):
        assert shape(own) == shape(ours), f"{NUTPIE}: the arguments of its C functions"
