"""The Gibbs and random-walk Metropolis-Hastings sampler, as a step that ``pm.sample`` drives."""

from dataclasses import field
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator

from ssdmm.inference.gibbs_reader import Point, Reader
from ssdmm.inference.gibbs_tuning import Proposal, is_due
from ssdmm.inference.gibbs_updates import draw_allocations, draw_weights, update_component
from ssdmm.models.families.base import Conjugate, Linked
from ssdmm.models.maps import close_logs
from ssdmm.models.target import Target

_SIMPLEXES = ("weights", "lam")


@dataclass_state
class GibbsState(StepMethodState):
    tune: bool
    iteration: int
    warm_up: int
    proposals: list[Proposal] = field(default_factory=list)


class GibbsStep(BlockedStep):
    """Updates a mixture of shifted-scaled Dirichlet distributions inside a PyMC model.

    Each sweep draws the rows' allocations, then the weights from their Dirichlet conditional,
    then each component's ``alpha``, ``lam`` and ``a`` by random-walk Metropolis-Hastings. The
    proposals adapt in warm-up only.

    The rows and the priors are read from the model. Priors may depend on other variables, and the
    weights may be any expression, such as a regression on covariates; PyMC gives those to NUTS.

    Parameters
    ----------
    observed : TensorVariable, optional
        The observed ``pm.Mixture``. It can be left out where the model has only one.
    steps : int, optional
        Random-walk steps for each component in a sweep; by default four for each coordinate.
    sweeps : int, default 1
        Sweeps for each recorded draw.
    """

    name = "ssd_gibbs"
    default_tune_steps = 500
    stats_dtypes_shapes: ClassVar[dict] = {
        "walk_acceptance": (object, []),
        "walk_scale": (object, []),
        "occupied": (int, []),
    }
    _state_class = GibbsState

    def __init__(
        self,
        observed: Any = None,
        *,
        steps: int | None = None,
        sweeps: int = 1,
        model: pm.Model | None = None,
        rng: Any = None,
    ) -> None:
        model = pm.modelcontext(model)
        self.read, variables, self.rest = self._connect(model, observed)
        self.names = {role: model.rvs_to_values[rv].name for role, rv in variables.items()}
        self.vars = [model.rvs_to_values[rv] for rv in variables.values()]
        self.steps, self.sweeps = steps, sweeps
        self.setup_chain(get_random_generator(rng), self.default_tune_steps, 0)

    def _connect(self, model: pm.Model, observed: Any) -> tuple[Any, dict[str, Any], Any]:
        reader = Reader(model, observed)
        return reader, reader.variables, reader.rest

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune, self.iteration, self.warm_up = tune > 0, 0, tune
        self.proposals: list[Proposal] = []

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        target, given = self.read(point)
        linked = from_values({role: point[name] for role, name in self.names.items()})
        log_weights, theta = linked.get("weights", given), target.family.pack(linked)
        for _ in range(self.sweeps):
            log_weights, theta = self._before_sweep(target, log_weights, theta)
            labels = draw_allocations(target, log_weights, theta, self.rng)
            counts = np.bincount(labels, minlength=len(theta))
            new_weights = log_weights
            if "weights" in self.names:
                new_weights = draw_weights(target.concentration, counts, self.rng)
            new_theta, acceptance = self._update_components(target, labels, theta)
            moved = point | self._values(target, new_weights, new_theta)
            # Given the allocations the update is reversible, so one test accounts for any other
            # terms of the model that hold these variables.
            if not self.rest or self.rest(moved) > self.rest(point) - self.rng.exponential():
                point, log_weights, theta = moved, new_weights, new_theta
            self.iteration += 1
        scale = np.exp([proposal.log_scale for proposal in self.proposals])
        occupied = np.count_nonzero(counts)
        return point, [{"walk_acceptance": acceptance, "walk_scale": scale, "occupied": occupied}]

    def _before_sweep(
        self, target: Target, log_weights: np.ndarray, theta: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return log_weights, theta

    def _update_components(
        self, target: Target, labels: np.ndarray, theta: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        size, walks = theta.shape[1], not isinstance(target.family, Conjugate)
        self.proposals = self.proposals or [Proposal(0.1 * np.eye(size * walks)) for _ in theta]
        steps, warm_up = self.steps or default_steps(size), self.warm_up * self.sweeps
        due = self.iteration == 0 or (self.tune and is_due(self.iteration, warm_up))
        theta, acceptance = theta.copy(), np.empty(len(theta))
        for k, proposal in enumerate(self.proposals):
            members, root = np.flatnonzero(labels == k), proposal.root
            if walks:
                if due:
                    proposal.measure(target, k, labels == k, theta[k])
                root = proposal.step(len(members))
            theta[k], acceptance[k] = update_component(
                target, k, members, theta[k], root, steps, self.rng
            )
            if self.tune and np.isfinite(acceptance[k]):
                proposal.adapt(acceptance[k], theta[k], keep=self.iteration > warm_up // 4)
        return theta, acceptance

    def _values(self, target: Target, log_weights: np.ndarray, theta: np.ndarray) -> Point:
        linked = {"weights": log_weights, **target.family.unpack(theta)}
        for role in self.names.keys() & _SIMPLEXES:
            linked[role] = (linked[role] - linked[role].mean(-1, keepdims=True))[..., :-1]
        return {name: np.ascontiguousarray(linked[role]) for role, name in self.names.items()}


def default_steps(size: int) -> int:
    """Random-walk steps a sweep, for a component of ``size`` coordinates."""
    return min(4 * size, 200)


def from_values(values: Point) -> Linked:
    """From PyMC's transformed values to the link scale; only the simplexes differ."""
    linked = dict(values)
    for role in values.keys() & _SIMPLEXES:
        head = values[role]
        linked[role] = close_logs(np.concatenate([head, -head.sum(-1, keepdims=True)], axis=-1))
    return linked
