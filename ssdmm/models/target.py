"""A model and its rows: the posterior that every inference method works on."""

import copy
from functools import cached_property
from typing import Self

import numpy as np

from ssdmm.models.kernels.memory import Handle
from ssdmm.models.kernels.mixture import Fused, evaluate, log_posterior
from ssdmm.models.kernels.rows import ABSENT, in_blocks
from ssdmm.models.model import Model
from ssdmm.models.part import Block, Round
from ssdmm.models.sample import Sample

# Beside its rows, a gradient takes about this many nanoseconds.
_OVERHEAD = 3000


class Target:
    """The unnormalised posterior, as a function of one unconstrained position.

    This is all that inference sees of a model: the log density and its gradient, the rows'
    memberships, a way to permute labels, and the blocks of coordinates that belong together.
    """

    def __init__(self, model: Model, sample: Sample) -> None:
        self.model, self.sample = model, sample
        self.components, self.size, self.permute = model.components, model.size, model.permute
        self.handle = Handle(model.fuse(sample))

    @property
    def fused(self) -> Fused:
        """What the kernel reads."""
        return self.handle.value

    @property
    def native(self) -> tuple[int, int]:
        """The addresses of the compiled log density and of its data, valid while this lives."""
        return log_posterior().address, self.handle.address

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density, less ``log_constant``, and its gradient."""
        values, gradients = self.at(position[None])
        return values[0], gradients[0]

    def at(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same at many positions."""
        return evaluate(*self.native, np.ascontiguousarray(positions))

    @cached_property
    def log_measure(self) -> float:
        """The part of the rows' log likelihood that holds no parameter."""
        return float(self.model.family.log_measure(self.sample.values) @ self.sample.weights)

    @cached_property
    def log_constant(self) -> float:
        """What makes the log density that of the rows and the parameters together."""
        priors = self.model.priors
        return self.log_measure + sum(part.log_constant(priors) for part in self.model.used)

    @property
    def rows(self) -> float:
        """How many rows there are, each counted by its weight."""
        return float(self.sample.weights.sum())

    @property
    def seconds(self) -> float:
        """About how long a gradient takes. Budgets use it, so that a seed fixes the result."""
        return (self._work * self.components + _OVERHEAD) / 1e9

    @cached_property
    def _work(self) -> float:
        family, censored = self.model.family, np.count_nonzero(self.sample.below)
        return len(self.sample) * family.work + censored * family.censored_work

    def _with(self, fused: Fused) -> Self:
        other = copy.copy(self)
        other.handle = Handle(fused)
        return other

    def penalised(self, strength: float, floor: float) -> Self:
        """A target for optimisers, which would otherwise shrink a component onto one row.

        The prior counts ``strength`` times, and each component bears an added sum of squares,
        ``floor`` times the variance within clusters.
        """
        family = self.fused.family._replace(floor=floor * self.model.variance)
        return self._with(self.fused._replace(family=family, strength=strength))

    def given(self, shares: np.ndarray) -> Self:
        """The target with the rows' memberships ``(K, N)`` held fixed."""
        return self._with(self.fused._replace(held=in_blocks(shares.T)))

    def tilted(self, logs: np.ndarray) -> Self:
        """The target with ``logs``, ``(N, K)``, added to the components' log weights."""
        return self._with(self.fused._replace(tilt=in_blocks(np.maximum(logs, ABSENT))))

    def on(self, sample: Sample) -> "Target":
        """The same model and penalty on other rows."""
        other, own = Target(self.model, sample), self.fused
        return other._with(other.fused._replace(family=own.family, strength=own.strength))

    def pointwise(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Log densities less ``log_measure``, and memberships: ``Model.memberships``."""
        return self.model.memberships(self.handle, len(self.sample), positions)

    def memberships(self, position: np.ndarray) -> np.ndarray:
        """Each row's probability of each component, ``(K, N)``."""
        return self.pointwise(position[None])[1][0]

    def log_likelihood(self, position: np.ndarray) -> float:
        """The log likelihood of the rows."""
        return float(self.pointwise(position[None])[0][0] @ self.sample.weights) + self.log_measure

    def blocks(self, position: np.ndarray, shares: np.ndarray) -> tuple[list[Block], list[Round]]:
        """The blocks whose covariance is known at a position, and rounds of those to measure."""
        model, counts = self.model, shares @ self.sample.weights
        known, rounds = [], []
        for name, part in model.parts.items():
            at = model.starts[name]
            if part.size and (
                roots := part.roots(position[at : at + part.size], counts, model.priors)
            ):
                known += [(at + places, root) for places, root in roots]
            elif part.size:
                rounds += [
                    [at + own for own in each] for each in part.rounds() if each and len(each[0])
                ]
        return known, rounds

    @property
    def separable(self) -> bool:
        """Whether the components are independent once each row is allocated to one."""
        return self.model.family.separable and not self.model.regressions

    @cached_property
    def own_places(self) -> np.ndarray:
        """The coordinates of each component of a ``separable`` target, ``(K, P)``."""
        model = self.model
        presence = np.arange(model.presence.size).reshape(
            self.components, len(model.presence.parts)
        )
        family = model.starts["family"] + model.family.places
        return np.hstack([family, model.starts["presence"] + presence])

    def conditional(
        self, k: int, members: np.ndarray, position: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray | None:
        """An exact draw of component ``k``'s coordinates given its rows, where there is one."""
        model, places = self.model, self.own_places[k]
        if model.family.conjugate:
            priors = model.family.priors_of(k, model.priors)
            return model.family.conditional(
                self.sample.values[members], position[places], priors, rng
            )
        return None if len(members) else model.pack(model.draw_prior(rng, ()))[places]
