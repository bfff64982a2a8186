"""Reading a mixture's rows, priors and surroundings from a user's PyMC model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.mixture import MixtureRV
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle

from ssdmm.errors import InputError
from ssdmm.models.distribution import ShiftedScaledDirichletRV
from ssdmm.models.families import Dirichlet, ScaledDirichlet, ShiftedScaled
from ssdmm.models.priors import Resolved
from ssdmm.models.target import Target

type Point = dict[str, np.ndarray]

_FAMILIES = {family.free: family for family in (ShiftedScaled, ScaledDirichlet, Dirichlet)}
_LAWS = {"weights": "dirichlet", "alpha": "gamma", "lam": "dirichlet", "a": "gamma"}
_LINKS = {"gamma": "log", "dirichlet": "simplex"}


class Reader:
    """The Gibbs step's view of a model that holds a shifted-scaled Dirichlet ``pm.Mixture``.

    Attributes:
        variables: The random variables that the step updates, by their role in the mixture.
        rest: The log density of everything else that depends on them, if anything does.
    """

    def __init__(self, model: pm.Model, observed: Any) -> None:
        mixtures = [rv for rv in model.observed_RVs if _is_mixture(rv)]
        if observed is None and len(mixtures) == 1:
            observed = mixtures[0]
        if observed not in mixtures:
            raise InputError(
                "GibbsStep needs an observed pm.Mixture of one ShiftedScaledDirichlet.dist, with "
                "components on its first axis. Where the model has several, pass the one to update."
            )
        _, weights, components = observed.owner.inputs
        roles = map(_unwrap, (weights, *components.owner.op.dist_params(components.owner)))
        tensors = dict(zip(_LAWS, roles, strict=True))
        self.variables = {
            role: rv for role, rv in tensors.items() if _has_law(model, rv, _LAWS[role])
        }
        if tensors["weights"].ndim != 1:
            self.variables.pop("weights", None)
        free = tuple(role for role in self.variables if role != "weights")
        pinned = [tensors[role] for role in ("lam", "a") if role not in free]
        if free not in _FAMILIES or _depends(pinned, model.free_RVs):
            raise _unsupported()

        inputs = {"rows": model.rvs_to_values[observed]} | {
            role: tensor for role, tensor in tensors.items() if role not in self.variables
        }
        for role, rv in self.variables.items():
            for at, argument in enumerate(rv.owner.op.dist_params(rv.owner)):
                inputs[f"{role}{at}"] = argument
        if _depends(list(inputs.values()), list(self.variables.values())):
            raise _unsupported()
        self._names, self._inputs = list(inputs), _compile(model, list(inputs.values()))
        self._varies = _depends(list(inputs.values()), model.free_RVs)

        others = [
            term
            for term in model.basic_RVs + model.potentials
            if term is not observed and term not in self.variables.values()
            if _depends(term.owner.inputs, list(self.variables.values()), model.basic_RVs)
        ]
        self.rest = None
        if others:
            self.rest = model.compile_fn(
                model.logp(others), inputs=model.value_vars, on_unused_input="ignore"
            )

        point = model.initial_point()
        given = dict(zip(self._names, self._inputs(point), strict=True))
        parts = given["rows"].shape[-1]
        self._components = given["weights0" if "weights" in self.variables else "weights"].shape[-1]
        self.family = _FAMILIES[free](parts)
        sizes = [point[model.rvs_to_values[self.variables[role]].name].shape for role in free]
        wanted = [(self._components, parts), (self._components, parts - 1), (self._components,)]
        if (
            sizes != wanted[: len(free)]
            or np.ptp(given.get("lam", 0))
            or np.any(given.get("a", 1) != 1)
        ):
            raise _unsupported()
        self._last = self._build(given)

    def __call__(self, point: Point) -> tuple[Target, np.ndarray | None]:
        """The conditional target at a point, and the log weights if the step does not own them."""
        if self._varies:
            self._last = self._build(dict(zip(self._names, self._inputs(point), strict=True)))
        return self._last

    def _build(self, given: Point) -> tuple[Target, np.ndarray | None]:
        concentration = given.get("weights0", np.ones(self._components))
        priors: Resolved = {"weights": (concentration.astype(float),)}
        for role, law in self.family.variables.items():
            # PyTensor's Gamma takes a scale, where the kernel takes a rate.
            first = given[f"{role}0"]
            prior = (first, 1 / given[f"{role}1"]) if law.law == "Gamma" else first
            priors[role] = law.resolve(role, prior, self._components)
        values = np.log(np.asarray(given["rows"], float))
        target = Target(self.family, priors, values, np.full(self.family.columns, 1e-6))
        with np.errstate(divide="ignore"):
            return target, np.log(given["weights"]) if "weights" in given else None


def _unsupported() -> InputError:
    return InputError(
        "GibbsStep updates alpha (pm.Gamma, components by parts), lam (pm.Dirichlet, the same "
        "shape) and a (pm.Gamma, one a component), with their default transforms and with priors "
        "that do not depend on each other. a may be pinned at 1, and then lam at equal shares. "
        "Sample other models with NUTS."
    )


def _is_mixture(rv: Any) -> bool:
    if not isinstance(rv.owner.op, MixtureRV) or len(rv.owner.inputs) != 3 or rv.ndim != 2:
        return False
    return isinstance(rv.owner.inputs[2].owner.op, ShiftedScaledDirichletRV)


def _unwrap(tensor: Any) -> Any:
    """Look through the leading axes that broadcasting added."""
    while tensor.owner and isinstance(tensor.owner.op, DimShuffle):
        if not tensor.owner.op.is_left_expand_dims:
            break
        tensor = tensor.owner.inputs[0]
    return tensor


def _has_law(model: pm.Model, rv: Any, law: str) -> bool:
    if rv not in model.free_RVs or rv.owner.op.name != law:
        return False
    return getattr(model.rvs_to_transforms[rv], "name", None) == _LINKS[law]


def _depends(tensors: list[Any], on: list[Any], blockers: list[Any] | None = None) -> bool:
    return not set(on).isdisjoint(ancestors(tensors, blockers=blockers))


def _compile(model: pm.Model, tensors: list[Any]) -> Callable[[Point], list[np.ndarray]]:
    outputs = model.replace_rvs_by_values([pt.as_tensor(tensor) for tensor in tensors])
    return model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")
