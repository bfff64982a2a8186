"""The paper's sweep: allocations, then weights, then each component by a random walk."""

from dataclasses import dataclass, field

import numpy as np

from ssdmm.inference.modes.optimise import FOR_MODES, climb
from ssdmm.inference.samplers.gibbs_tuning import Proposal, is_due
from ssdmm.models.kernels.compiled import jit
from ssdmm.models.kernels.walk import walk
from ssdmm.models.priors import log_gamma_draws
from ssdmm.models.target import Target

# A random walk needs about three steps a coordinate for one independent draw; past the cap,
# more sweeps serve better than longer ones.
_STEPS_A_COORDINATE, _MOST_STEPS = 4, 200


@dataclass
class Sweeper:
    """One chain's sweeps of a ``separable`` target. Proposals adapt only while ``tune`` is set."""

    warm_up: int
    steps: int | None = None
    weights: bool = True  # Whether the weights are its to draw.
    iteration: int = 0
    proposals: list[Proposal] = field(default_factory=list)

    def sweep(
        self, target: Target, position: np.ndarray, tune: bool, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next position, and each component's rows and acceptance rate (NaN if exact)."""
        labels, position = draw_allocations(target, position, rng), position.copy()
        counts = np.bincount(labels, minlength=target.components)
        if self.weights:
            position[: target.components - 1] = draw_weights(target, counts, rng)
        due = not self.proposals or (tune and is_due(self.iteration, self.warm_up))
        acceptance = np.full(len(counts), np.nan)
        for k, places in enumerate(target.own_places):
            members = np.flatnonzero(labels == k)
            if (exact := target.conditional(k, members, position, rng)) is not None:
                position[places] = exact
                continue
            if due:
                self._measure(target, position, labels, counts)
                due = False
            proposal, steps = self.proposals[k], self.steps or default_steps(len(places))
            moves = rng.standard_normal((steps, len(places))) @ proposal.step(len(members))
            arguments = members, position, places, moves, rng.exponential(size=steps)
            acceptance[k] = walk(target.handle.address, k, *arguments)
            if tune:
                proposal.adapt(acceptance[k], position[places], self.iteration > self.warm_up // 4)
        self.iteration += 1
        return position, counts, acceptance

    def _measure(
        self, target: Target, position: np.ndarray, labels: np.ndarray, counts: np.ndarray
    ) -> None:
        """Shape the proposals by the Hessian near the peak of each conditional."""
        held = target.penalised(*FOR_MODES).given(labels == np.arange(target.components)[:, None])
        root = climb(held, position, rounds=2).root.dense()
        self.proposals = self.proposals or [Proposal() for _ in counts]
        for proposal, places, rows in zip(self.proposals, target.own_places, counts, strict=True):
            proposal.reshape(root[np.ix_(places, places)], int(rows))


def default_steps(size: int) -> int:
    """Random-walk steps a sweep, for a component of ``size`` coordinates."""
    return min(_STEPS_A_COORDINATE * size, _MOST_STEPS)


def draw_allocations(target: Target, position: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's component."""
    return categories(target.memberships(position), rng)


def draw_weights(target: Target, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The weights' coordinates, from their Dirichlet conditional."""
    priors = target.model.priors
    logs = log_gamma_draws(priors["weights"][0] + counts, rng)
    return target.model.parts["weights"].pack({"weights": logs}, priors)


def categories(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One draw for each column of unnormalised chances."""
    return _categories(np.ascontiguousarray(chances), rng.random(chances.shape[1]))


@jit
def _categories(chances: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    chosen = np.zeros(len(uniform), np.int64)
    for n in range(len(uniform)):
        total, edge = 0.0, 0.0
        for k in range(len(chances)):
            total += chances[k, n]
        for k in range(len(chances) - 1):
            edge += chances[k, n]
            chosen[n] += edge < uniform[n] * total
    return chosen
