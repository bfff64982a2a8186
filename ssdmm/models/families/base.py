"""What a family of components provides, and the priors that follow from it."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from scipy.cluster.vq import kmeans2

from ssdmm.errors import InputError
from ssdmm.models.kernel import Spec
from ssdmm.models.priors import WEIGHTS, Priors, Resolved, Variable
from ssdmm.models.rows import Rows, pack

type Linked = dict[str, np.ndarray]
type Support = Literal["simplex", "positive", "real", "logratio"]

_PILOT_ROWS = 2000
_PILOT_CLUSTERS = 8


class Family(ABC):
    """A kind of component, for a given number of columns.

    ``values`` are rows in the family's space: logarithms on the simplex and on positive numbers,
    the numbers themselves otherwise. ``theta`` holds a component's unconstrained coordinates on
    its last axis.
    """

    name: ClassVar[str]
    support: ClassVar[Support]
    spec_type: ClassVar[type[Spec]]

    def __init__(self, columns: int, zero_parts: Sequence[int] = ()) -> None:
        self.columns = columns
        self.zero_parts = list(zero_parts)

    @property
    @abstractmethod
    def variables(self) -> dict[str, Variable]:
        """A component's parameters, by their names in ``idata_``."""

    @abstractmethod
    def pack(self, linked: Linked) -> np.ndarray:
        """Coordinates from parameters on their link scales."""

    @abstractmethod
    def unpack(self, theta: np.ndarray) -> Linked:
        """The inverse of ``pack``."""

    @abstractmethod
    def default_priors(self, values: np.ndarray, variance: np.ndarray) -> dict[str, Any]:
        """Priors for rows whose clusters have about this variance in each column."""

    @abstractmethod
    def start(self, values: np.ndarray, variance: np.ndarray, priors: Resolved) -> Linked:
        """Rough parameters for one cluster of rows; ``variance`` steadies a small one."""

    @abstractmethod
    def draw(self, linked: Linked, rng: np.random.Generator) -> np.ndarray:
        """One row of values for each set of parameters."""

    @abstractmethod
    def typical(self, linked: Linked) -> np.ndarray:
        """A central row of values for each set of parameters."""

    @abstractmethod
    def observe(self, parameters: dict[str, Any], values: np.ndarray, dims: Any) -> None:
        """Declare the observed mixture ``y`` in the open PyMC model."""

    @abstractmethod
    def hyper(self, priors: Resolved) -> list[np.ndarray]:
        """The priors' arguments as the kernel reads them, each ``(component, column)``."""

    def coords(self, components: int, parts: Sequence[str] | None) -> dict[str, list]:
        """Labels for the axes of the variables."""
        names = list(range(self.columns) if parts is None else parts)
        labels: dict[str, list] = {"component": list(range(components)), "part": names}
        if self.zero_parts:
            labels["zero_part"] = [names[d] for d in self.zero_parts]
        return labels

    def rows(self, values: np.ndarray) -> Rows:
        """The values as the kernel reads them."""
        return pack(values)

    def layout(self) -> list[int]:
        """Integers that the kernel needs."""
        return []

    def complete(self, priors: Resolved) -> Resolved:
        """Add the priors that follow from others."""
        return priors

    def observed(self, values: np.ndarray) -> np.ndarray:
        """The values as the PyMC model observes them."""
        return np.exp(values) if self.support in ("simplex", "positive") else values

    def log_measure(self, values: np.ndarray) -> np.ndarray:
        """The part of each row's log density that holds no parameter; kernels leave it out."""
        if self.support in ("simplex", "positive"):
            return -np.sum(values, axis=1, where=np.isfinite(values))
        return np.zeros(len(values))

    def points(self, values: np.ndarray) -> np.ndarray:
        """Finite points whose distances suit k-means, for starting values only."""
        return values

    def moments(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By column: the mean, the sum of squares about it, and its degrees of freedom."""
        mean = values.mean(0)
        return mean, ((values - mean) ** 2).sum(0), np.full(self.columns, len(values) - 1.0)

    def spec(self, priors: Resolved) -> Spec:
        """The kernel's view of the priors."""
        shape = (len(priors["weights"][0]), self.columns)
        hyper = np.stack([np.broadcast_to(row, shape) for row in self.hyper(priors)], axis=1)
        layout = np.array(self.layout(), np.int64)
        return self.spec_type(np.ascontiguousarray(hyper, float), np.zeros(self.columns), layout)

    def cluster_variance(self, values: np.ndarray) -> np.ndarray:
        """Each column's variance within clusters, from a fixed k-means with clusters to spare.

        It depends on neither the seed nor the number of components, so that fits which differ in
        those share their priors.
        """
        rng = np.random.default_rng(0)
        if len(values) > _PILOT_ROWS:
            values = values[rng.choice(len(values), _PILOT_ROWS, replace=False)]
        labels = k_means(self.points(values), min(_PILOT_CLUSTERS, 1 + len(values) // 12), rng)
        parts = [self.moments(values[labels == label])[1:] for label in np.unique(labels)]
        squares, freedom = np.sum(parts, axis=0)
        _, all_squares, all_freedom = self.moments(values)
        overall = (all_squares + all_squares.sum() / max(all_freedom.sum(), 1)) / (all_freedom + 1)
        # Columns that are seldom present, or tied within clusters, lean on the overall variance.
        variance = (squares + np.where(freedom < 3, overall, 1e-4 * overall)) / (freedom + 1)
        return np.maximum(variance, 1e-12)

    def resolve_priors(self, stated: Priors, defaults: dict[str, Any], components: int) -> Resolved:
        """The user's priors over the defaults, each with the shape of its variable."""
        chosen = defaults | stated.stated()
        known = {"weights": WEIGHTS, **self.variables}
        if not defaults.keys() & stated.stated().keys() and stated.stated().keys() - {"presence"}:
            raise InputError(
                f"The {self.name} family has none of the priors given "
                f"({', '.join(stated.stated())}). It takes {', '.join(defaults)}."
            )
        return self.complete(
            {name: known[name].resolve(name, chosen[name], components) for name in defaults}
        )


class Conjugate(Family):
    """A family whose components have closed-form updates, which replace the numerical ones.

    ``priors`` are those of the one component.
    """

    @abstractmethod
    def maximise(self, values: np.ndarray, share: np.ndarray, priors: Resolved) -> Linked:
        """The M-step of EM, for rows that belong to the component by ``share``."""

    @abstractmethod
    def conditional(
        self, values: np.ndarray, linked: Linked, priors: Resolved, rng: np.random.Generator
    ) -> Linked:
        """A Gibbs update of the component that holds these rows."""

    @abstractmethod
    def maximum_likelihood(
        self, values: np.ndarray, components: int, restarts: int, seed: int
    ) -> tuple[np.ndarray, Linked, bool]:
        """The best log weights and components, and whether their search converged."""


def k_means(points: np.ndarray, clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Labels from a short run of k-means++; some clusters may be empty."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return kmeans2(points, clusters, iter=8, minit="++", rng=rng, check_finite=False)[1]
        except (IndexError, ValueError):  # There are fewer distinct points than clusters.
            return np.unique(points, axis=0, return_inverse=True)[1].ravel() % clusters
