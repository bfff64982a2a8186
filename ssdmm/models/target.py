"""A family, its priors and the rows: the posterior that every inference method works on."""

import copy
from functools import cached_property
from typing import Self

import numpy as np

from ssdmm.models import kernel
from ssdmm.models.families.base import Family, Linked
from ssdmm.models.priors import WEIGHTS, Resolved
from ssdmm.models.rows import reweigh


class Target:
    """The unnormalised posterior of a mixture, as a function of one unconstrained position."""

    def __init__(
        self, family: Family, priors: Resolved, values: np.ndarray, variance: np.ndarray
    ) -> None:
        self.family, self.priors, self.values, self.variance = family, priors, values, variance
        self.concentration = priors["weights"][0]
        self.components = len(self.concentration)
        self.spec = family.spec(priors)
        self.rows = family.rows(values)
        self.strength = 1.0

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density, less ``log_constant``, and its gradient."""
        return kernel.log_posterior(
            self.spec, self.rows, self.concentration, self.strength, position
        )

    @cached_property
    def log_constant(self) -> float:
        """What makes the log density that of the rows and the parameters together."""
        laws = {"weights": WEIGHTS, **self.family.variables}
        priors = sum(laws[name].log_constant(prior) for name, prior in self.priors.items())
        return priors + float(self.family.log_measure(self.values).sum())

    @cached_property
    def prior_centre(self) -> np.ndarray:
        """Each component's coordinates at its prior means."""
        laws = self.family.variables
        return self.family.pack({name: laws[name].centre(self.priors[name]) for name in laws})

    @property
    def size(self) -> int:
        """The length of a position."""
        return self.components - 1 + self.prior_centre.size

    @property
    def exchangeable(self) -> bool:
        """Whether all components have the same priors, so that their labels mean nothing."""
        return all((array == array[0]).all() for prior in self.priors.values() for array in prior)

    def priors_of(self, k: int) -> Resolved:
        """The priors of one component."""
        return {name: tuple(array[k] for array in prior) for name, prior in self.priors.items()}

    def penalised(self, strength: float, floor: float) -> Self:
        """A target for optimisers, which would otherwise shrink a component onto one row.

        The prior counts ``strength`` times, and each component bears an added sum of squares,
        ``floor`` times the variance within clusters.
        """
        other = copy.copy(self)
        other.strength, other.spec = strength, self.spec._replace(floor=floor * self.variance)
        return other

    def on(self, values: np.ndarray) -> "Target":
        """The same priors and penalty on other rows."""
        other = Target(self.family, self.priors, values, self.variance)
        other.strength, other.spec = self.strength, self.spec
        return other

    def component(self, k: int, share: np.ndarray) -> Self:
        """A callable over the coordinates of component ``k``, which holds each row by ``share``."""
        other = copy.copy(self)
        other.concentration, other.components = np.ones(1), 1
        other.spec = self.spec._replace(hyper=self.spec.hyper[k : k + 1])
        other.rows = reweigh(self.rows, share)
        return other

    def split(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Log weights ``(..., K)`` and coordinates ``(..., K, P)`` from positions."""
        flat = np.ascontiguousarray(positions).reshape(-1, positions.shape[-1])
        shape = (*positions.shape[:-1], self.components)
        log_weights = kernel.log_weights_of(flat, self.concentration).reshape(shape)
        return log_weights, flat[:, self.components - 1 :].reshape(*shape, -1).copy()

    def join(self, log_weights: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """The inverse of ``split``."""
        head = kernel.weight_coordinates(log_weights, self.concentration)
        return np.concatenate([head, theta.reshape(*theta.shape[:-2], -1)], axis=-1)

    def linked(self, positions: np.ndarray) -> Linked:
        """Every parameter, weights included, on its link scale."""
        log_weights, theta = self.split(positions)
        return {"weights": log_weights, **self.family.unpack(theta)}

    def memberships(self, position: np.ndarray) -> np.ndarray:
        """Each row's probability of each component, ``(K, N)``."""
        shares = kernel.memberships(self.spec, self.rows, *self.split(position[None]))[1]
        return shares[0, :, : len(self.values)]
