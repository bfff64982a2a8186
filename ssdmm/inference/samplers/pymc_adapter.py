"""All that ssdmm needs of PyMC's internals: a step's state, and reading a mixture from a graph."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.mixture import MixtureRV
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.step_methods.state import dataclass_state
from pytensor.graph.traversal import walk
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Shape, Shape_i

from ssdmm.errors import InputError
from ssdmm.inference.samplers.gibbs import Sweeper
from ssdmm.models.distribution import ShiftedScaledDirichletRV
from ssdmm.models.families import Dirichlet, ScaledDirichlet, ShiftedScaled
from ssdmm.models.maps import close_logs
from ssdmm.models.mixture_distribution import SSDMixtureRV
from ssdmm.models.priors import Linked

type Point = dict[str, np.ndarray]

_FAMILIES = {family.free: family for family in (ShiftedScaled, ScaledDirichlet, Dirichlet)}
_LAWS = {"weights": "dirichlet", "alpha": "gamma", "lam": "dirichlet", "a": "gamma"}
_TRANSFORMS = {"gamma": "log", "dirichlet": "simplex"}


@dataclass_state
class _State(StepMethodState):
    tune: bool
    sweeper: Sweeper


class Step(BlockedStep):
    """A step method whose ``tune`` and ``sweeper`` PyMC saves and restores."""

    _state_class = _State


class Conditional(NamedTuple):
    """What the step holds fixed in a sweep."""

    rows: np.ndarray
    priors: dict[str, np.ndarray]  # As ``Priors`` takes them.
    weights: np.ndarray | None  # Unless they are the step's to draw.

    def same_but_for_weights(self, other: "Conditional") -> bool:
        """Whether the rows and the priors are those of another."""
        pairs = zip(self.priors.values(), other.priors.values(), strict=True)
        return all(np.array_equal(*pair) for pair in (*pairs, (self.rows, other.rows)))


class Reader:
    """The Gibbs step's view of a model that holds a mixture of shifted-scaled Dirichlets.

    Attributes:
        value_vars, names: The variables that the step updates, and their names by role.
        family: The components.
        rest: The log density of everything else that depends on those variables, if anything does.
    """

    def __init__(self, model: pm.Model, observed: Any) -> None:
        observed, tensors = _find(model, observed)
        own = {role: rv for role, rv in tensors.items() if _has_law(model, rv, _LAWS[role])}
        if tensors["weights"].ndim != 1:
            own.pop("weights", None)
        free = tuple(role for role in own if role != "weights")
        if "alpha" not in free:
            raise _unsupported("alpha is no pm.Gamma variable with the default transform")
        for role in sorted({"lam", "a"} - set(free)):
            if _depends([tensors[role]], model.free_RVs):
                law = _LAWS[role].title()
                raise _unsupported(f"{role} is no pm.{law} variable with the default transform")
        if free not in _FAMILIES:
            raise _unsupported("a is free while lam is pinned")

        inputs = {"rows": [model.rvs_to_values[observed]]} | {
            role: rv.owner.op.dist_params(rv.owner) if role in own else [rv]
            for role, rv in tensors.items()
        }
        for role, arguments in inputs.items():
            if _depends(arguments, own.values()):
                what = f"the prior on {role}" if role in own else role
                raise _unsupported(f"{what} depends on another variable that the step updates")
        self._roles = [role for role, arguments in inputs.items() for _ in arguments]
        self._inputs = _compile(model, [each for group in inputs.values() for each in group])
        self.value_vars = [model.rvs_to_values[rv] for rv in own.values()]
        self.names = {role: model.rvs_to_values[rv].name for role, rv in own.items()}
        self.rest = _rest(model, observed, list(own.values()))

        linked = self.linked(model.initial_point())
        if linked["alpha"].ndim != 2:
            raise _unsupported("alpha does not have one row for each component")
        self.family = _FAMILIES[free](*linked["alpha"].shape[::-1])
        for role, parameter in self.family.parameters.items():
            if (shape := linked[role].shape) != parameter.shape:
                raise _unsupported(f"{role} has the shape {shape}, not {parameter.shape}")

    def __call__(self, point: Point) -> Conditional:
        """The rows, priors and weights at a point, from the data that the model holds now."""
        given: dict[str, list[np.ndarray]] = {}
        for role, array in zip(self._roles, self._inputs(point), strict=True):
            given.setdefault(role, []).append(np.array(array, float))
        priors = {}
        for role in self.names:
            first, *scale = given.pop(role)  # PyTensor's Gamma takes a scale, and ours a rate.
            priors[role] = np.stack(np.broadcast_arrays(first, 1 / scale[0])) if scale else first
        if "lam" in given and np.ptp(given["lam"][0], axis=-1).any():
            raise _unsupported("lam is pinned at unequal shares")
        if "a" in given and (given["a"][0] != 1).any():
            raise _unsupported("a is pinned at a value other than 1")
        weights = given["weights"][0] if "weights" in given else None
        if weights is not None and weights.shape[-1] != self.family.components:
            raise _unsupported("alpha does not have one row for each component")
        return Conditional(given["rows"][0], priors, weights)

    def linked(self, point: Point) -> Linked:
        """The step's variables on their link scales; only the simplexes differ from PyMC's."""
        linked = {role: np.asarray(point[name], float) for role, name in self.names.items()}
        for role, head in linked.items():
            if _LAWS[role] == "dirichlet":
                linked[role] = close_logs(np.append(head, -head.sum(-1, keepdims=True), axis=-1))
        return linked

    def values(self, linked: Linked) -> Point:
        """The inverse of ``linked``."""
        point = {}
        for role, name in self.names.items():
            array = linked[role]
            if _LAWS[role] == "dirichlet":
                array = (array - array.mean(-1, keepdims=True))[..., :-1]
            point[name] = np.ascontiguousarray(array)
        return point


def _unsupported(reason: str) -> InputError:
    return InputError(
        f"GibbsStep cannot take this model: {reason}. It updates alpha (pm.Gamma, components by "
        "parts), lam (pm.Dirichlet, the same shape) and a (pm.Gamma, one a component). a may be "
        "pinned at 1, and then lam at equal shares. Sample other models with NUTS."
    )


def _find(model: pm.Model, observed: Any) -> tuple[Any, dict[str, Any]]:
    """The observed mixture, and the tensor in each role."""
    mixtures = {rv: found for rv in model.observed_RVs if (found := _parameters(rv))}
    if observed is None and len(mixtures) == 1:
        (observed,) = mixtures
    if observed not in mixtures:
        raise InputError(
            "GibbsStep needs an observed SSDMixture, or a pm.Mixture of one "
            "ShiftedScaledDirichlet.dist with components on its first axis. Where the model has "
            "several, pass the one to update. Sample other models with NUTS."
        )
    return observed, dict(zip(_LAWS, map(_unwrap, mixtures[observed]), strict=True))


def _parameters(rv: Any) -> list[Any]:
    """The weights, alpha, lam and a of a mixture over rows; nothing for any other variable."""
    if isinstance(rv.owner.op, SSDMixtureRV) and rv.ndim == 2:
        return list(rv.owner.op.dist_params(rv.owner))
    if not isinstance(rv.owner.op, MixtureRV) or len(rv.owner.inputs) != 3 or rv.ndim != 2:
        return []
    _, weights, components = rv.owner.inputs
    if not isinstance(components.owner.op, ShiftedScaledDirichletRV):
        return []
    return [weights, *components.owner.op.dist_params(components.owner)]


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
    return getattr(model.rvs_to_transforms[rv], "name", None) == _TRANSFORMS[law]


def _depends(tensors: Iterable[Any], on: Iterable[Any], blockers: Iterable[Any] = ()) -> bool:
    """Whether any of the tensors holds the value, not just the shape, of any of ``on``."""
    ends = set(blockers)

    def inputs(tensor: Any) -> list[Any]:
        if not tensor.owner or tensor in ends or isinstance(tensor.owner.op, Shape | Shape_i):
            return []
        return tensor.owner.inputs

    return not set(on).isdisjoint(walk(tensors, inputs))


def _rest(model: pm.Model, observed: Any, own: list[Any]) -> Callable[[Point], float] | None:
    others = [rv for rv in model.basic_RVs if rv is not observed and rv not in own]
    terms = [rv for rv in others if _depends(rv.owner.inputs, own, model.basic_RVs)]
    terms += [term for term in model.potentials if _depends([term], own, model.basic_RVs)]
    if not terms:
        return None
    return model.compile_fn(model.logp(terms), inputs=model.value_vars, on_unused_input="ignore")


def _compile(model: pm.Model, tensors: list[Any]) -> Callable[[Point], list[np.ndarray]]:
    outputs = model.replace_rvs_by_values([pt.as_tensor(tensor) for tensor in tensors])
    return model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")
