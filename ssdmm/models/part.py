"""What every part of a model provides. The defaults follow from its ``parameters``."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ssdmm.models.priors import Linked, Parameter, Resolved
from ssdmm.models.sample import Sample

# Sets of coordinates. Those of one round do not interact once the rows' memberships are fixed,
# so that one gradient shows the curvature along a direction in each.
type Round = list[np.ndarray]
# A set of coordinates, and a root of their covariance: its rows are steps of one SD. A vector
# stands for a diagonal matrix.
type Block = tuple[np.ndarray, np.ndarray]


class Part(ABC):
    """Some of a model's parameters, and one stretch of its position."""

    @property
    @abstractmethod
    def parameters(self) -> dict[str, Parameter]:
        """The part's parameters, by their names in ``idata_``."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many coordinates it has."""

    @abstractmethod
    def pack(self, linked: Linked, priors: Resolved) -> np.ndarray:
        """Its coordinates, on the last axis."""

    @abstractmethod
    def unpack(self, coordinates: np.ndarray, priors: Resolved) -> Linked:
        """The inverse of ``pack``."""

    @abstractmethod
    def default_priors(self, sample: Sample, variance: np.ndarray) -> dict[str, Any]:
        """Priors for unweighted rows whose clusters have about this variance in each column."""

    @abstractmethod
    def fuse(self, at: int, priors: Resolved, sample: Sample) -> Any:
        """The part as the kernel reads it, where its coordinates begin at ``at``."""

    def rounds(self) -> list[Round]:
        """Its coordinates, counted from its first, in blocks to measure if it has no ``roots``."""
        return [[np.arange(self.size)]]

    def roots(self, coordinates: np.ndarray, counts: np.ndarray, priors: Resolved) -> list[Block]:
        """Blocks from the expected information of so many rows a component, if that is known."""
        return []

    def coords(self, parts: list[str]) -> dict[str, list]:
        """Labels for any axes of its own, given those of the columns."""
        return {}

    def resolve(self, given: dict[str, Any]) -> Resolved:
        """Its priors, checked and in full shape."""
        return {name: law.resolve(name, given[name]) for name, law in self._with_priors().items()}

    def centre(self, priors: Resolved) -> Linked:
        """Its parameters at their prior means."""
        return {name: law.centre(priors[name]) for name, law in self._with_priors().items()}

    def draw_prior(
        self, priors: Resolved, rng: np.random.Generator, leading: tuple[int, ...]
    ) -> Linked:
        """Draws from its priors."""
        laws = self._with_priors()
        return {name: law.draw(priors[name], rng, leading) for name, law in laws.items()}

    def log_constant(self, priors: Resolved) -> float:
        """What the kernel leaves out of its coordinates' log prior."""
        return sum(law.log_constant(priors[name]) for name, law in self._with_priors().items())

    def identified(self, linked: Linked) -> list[np.ndarray]:
        """The quantities by which chains are judged: those that the rows can tell apart."""
        return [law.constrain(linked[name]) for name, law in self.parameters.items()]

    def describe(self, priors: Resolved) -> dict[str, str]:
        """Each of its priors in a line."""
        return {name: law.describe(priors[name]) for name, law in self._with_priors().items()}

    def declare(self, priors: Resolved) -> dict[str, Any]:
        """Its parameters as variables of the open PyMC model: the definition of its priors."""
        laws = self.parameters
        return {name: law.declare(name, priors.get(name, ())) for name, law in laws.items()}

    def _with_priors(self) -> dict[str, Parameter]:
        return {name: law for name, law in self.parameters.items() if law.has_prior}
