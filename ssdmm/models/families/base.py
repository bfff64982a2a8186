"""What a family of components provides."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, ClassVar, Literal, Self

import numpy as np

from ssdmm.models.kernels.interface import KERNEL, Spec
from ssdmm.models.kernels.rows import Rows, pack
from ssdmm.models.part import Part, Round
from ssdmm.models.pilot import k_means
from ssdmm.models.priors import Linked, Parameter, Resolved
from ssdmm.models.sample import Sample

type Support = Literal["simplex", "positive", "real", "logratio"]

# The pilot k-means behind the default priors: rows enough for a variance, and clusters to spare.
_PILOT_ROWS, _PILOT_CLUSTERS, _ROWS_A_CLUSTER = 2000, 8, 12


@dataclass(frozen=True)
class Family(Part):
    """So many components of one kind, on so many columns.

    ``theta`` holds one component's coordinates on its last axis, shared ones included.
    """

    columns: int
    components: int = 1

    name: ClassVar[str]
    support: ClassVar[Support]
    kernels: ClassVar[tuple[ModuleType, ...]]  # Its own, and then any that this calls.
    censoring: ClassVar[ModuleType]  # If it takes detection limits, the wrapper of the last.
    conjugate: ClassVar[bool] = False

    @property
    @abstractmethod
    def own(self) -> dict[str, Parameter]:
        """The parameters of one component, in the order of ``theta``."""

    @abstractmethod
    def to_theta(self, linked: Linked) -> np.ndarray:
        """Coordinates from one component's parameters."""

    @abstractmethod
    def from_theta(self, theta: np.ndarray) -> Linked:
        """The inverse of ``to_theta``."""

    @abstractmethod
    def estimate(self, values: np.ndarray, variance: np.ndarray, priors: Resolved) -> Linked:
        """Rough parameters for one cluster of rows; ``variance`` steadies a small one."""

    @abstractmethod
    def draw(self, linked: Linked, rng: np.random.Generator) -> np.ndarray:
        """One row of values for each set of one component's parameters."""

    @abstractmethod
    def typical(self, linked: Linked) -> np.ndarray:
        """A central row of values for each set of one component's parameters."""

    @abstractmethod
    def log_density(self, parameters: dict[str, Any], values: Any, present: np.ndarray) -> Any:
        """The definition in PyTensor, less ``log_measure``: ``(row, component)``.

        ``values`` are ``(row, component or 1, column)``, and finite also where not ``present``.
        """

    @property
    def shared(self) -> tuple[str, ...]:
        """The parameters that all components have in common."""
        return ()

    @property
    def separable(self) -> bool:
        """Whether the components are independent a priori, as the Gibbs step assumes."""
        return not self.shared

    @property
    def entries(self) -> dict[str, int]:
        """The sizes of what the kernel's ``phi`` holds, in order."""
        return {name: int(np.prod(law.shape)) for name, law in self.own.items()}

    @property
    def work(self) -> float:
        """About how many nanoseconds one row and component add to a gradient."""
        return float(self.columns)

    @property
    def censored_work(self) -> float:
        """The same for one part below a detection limit."""
        return 800.0

    def level(self, linked: Linked) -> np.ndarray:
        """The central row that the data pin down best, by which components are compared."""
        return self.typical(linked)

    def shaped(self, values: np.ndarray) -> Self:
        """The family with whatever of its form these rows decide."""
        return self

    def options(self, priors: Resolved) -> tuple[list[int], np.ndarray]:
        """The integers and the constants that its kernel needs."""
        return [], np.zeros((0, 0))

    def log_below(
        self, parameters: dict[str, Any], values: Any, present: np.ndarray, below: np.ndarray
    ) -> Any:
        """The log chance that the parts ``below`` are under their ``values``, given the others."""
        raise NotImplementedError

    def complete(
        self, linked: Linked, which: np.ndarray, rows: Sample, rng: np.random.Generator
    ) -> np.ndarray:
        """The rows' values, with each NaN drawn given the others and any limits.

        ``linked`` holds sets of one component's parameters, and ``which`` is each row's set.
        """
        raise NotImplementedError

    def distribution(self, parameters: dict[str, Any]) -> Any:
        """The components as one PyMC distribution of whole rows, where there is one."""
        return None

    def conditional(
        self, values: np.ndarray, theta: np.ndarray, priors: Resolved, rng: np.random.Generator
    ) -> np.ndarray:
        """If ``conjugate``, an exact Gibbs update of the one component that holds these rows."""
        raise NotImplementedError

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        component = {"component": self.components}
        return {
            name: law if name in self.shared else Parameter(law.law, component | law.axes)
            for name, law in self.own.items()
        }

    @cached_property
    def places(self) -> np.ndarray:
        """Where each component's ``theta`` lies among the part's coordinates."""
        simplex = ("Dirichlet", "ZeroSumNormal")
        sizes = [self.entries[name] - (law.law in simplex) for name, law in self.own.items()]
        shared = np.repeat([name in self.shared for name in self.own], sizes)
        places = np.empty((self.components, len(shared)), np.int64)
        apart = np.arange(self.components * (~shared).sum())
        places[:, ~shared] = apart.reshape(self.components, -1)
        places[:, shared] = len(apart) + np.arange(shared.sum())
        return places

    @cached_property
    def size(self) -> int:
        return int(self.places.max()) + 1

    def by_component(self, linked: Linked) -> Linked:
        """Its parameters, each with an axis of components, shared ones too."""
        found = {name: linked[name] for name in self.own}
        for name in self.shared:
            axis = -1 - len(self.own[name].shape)
            array = np.expand_dims(found[name], axis)
            shape = (*array.shape[:axis], self.components, *self.own[name].shape)
            found[name] = np.broadcast_to(array, shape)
        return found

    def pack(self, linked: Linked, priors: Resolved) -> np.ndarray:
        theta = self.to_theta(self.by_component(linked))
        coordinates = np.empty((*theta.shape[:-2], self.size))
        coordinates[..., self.places] = theta
        return coordinates

    def unpack(self, coordinates: np.ndarray, priors: Resolved) -> Linked:
        linked = self.from_theta(coordinates[..., self.places])
        for name in self.shared:
            linked[name] = linked[name].take(0, -1 - len(self.own[name].shape))
        return linked

    def laws(self, priors: Resolved) -> dict[str, tuple[int, tuple[np.ndarray, ...]]]:
        """The law and arguments that the kernel applies to each parameter."""
        return {name: (law.code, priors[name]) for name, law in self._with_priors().items()}

    def lay_out(self, sample: Sample) -> Rows:
        """The rows as its kernel reads them."""
        return pack(sample.values, sample.weights, sample.limits)

    def fuse(self, at: int, priors: Resolved, sample: Sample) -> Spec:
        ends, laws = np.cumsum(list(self.entries.values())), self.laws(priors)
        law = np.zeros((self.components, ends[-1]), np.int64)
        hyper = np.zeros((*law.shape, 2))
        for (name, size), end in zip(self.entries.items(), ends, strict=True):
            if name in laws:  # A shared parameter's prior counts once.
                own = slice(1 if name in self.shared else None), slice(end - size, end)
                law[own], arguments = laws[name]
                for i, argument in enumerate(arguments):
                    hyper[(*own, i)] = argument.reshape(-1, size)
        options, constants = self.options(priors)
        floor = np.zeros(self.columns)
        *outer, last = self.kernels
        modules = [*outer, self.censoring, last] if sample.censored else self.kernels
        routines = np.concatenate([KERNEL.routines(module) for module in modules])
        return Spec(routines, at + self.places, law, hyper, floor, np.array(options), constants)

    def rounds(self) -> list[Round]:
        shared = self.places[0] == self.places[-1] if self.shared else np.zeros(1, bool)
        shared = np.broadcast_to(shared, self.places.shape[1])
        return [list(self.places[:, ~shared]), [self.places[0, shared]]]

    def coords(self, parts: list[str]) -> dict[str, list]:
        return {"part": parts}

    def start(
        self, values: np.ndarray, labels: np.ndarray, variance: np.ndarray, priors: Resolved
    ) -> Linked:
        """Parameters from a partition of the rows; an empty component is at its prior's centre."""
        linked = {name: array.copy() for name, array in self.centre(priors).items()}
        for k in np.unique(labels[labels >= 0]).tolist():
            found = self.estimate(values[labels == k], variance, self.priors_of(k, priors))
            for name in found.keys() & linked.keys():
                linked[name][k] = found[name]
        return linked

    def priors_of(self, k: int, priors: Resolved) -> Resolved:
        """The priors of one component's own parameters."""
        names = self._with_priors().keys() - self.shared
        return {name: tuple(array[k] for array in priors[name]) for name in names}

    def log_measure(self, values: np.ndarray) -> np.ndarray:
        """The part of each row's log density that holds no parameter; kernels leave it out."""
        if self.support in ("simplex", "positive"):
            return -np.sum(values, axis=1, where=np.isfinite(values))
        return np.zeros(len(values))

    def deviations(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns' means, and finite deviations from them that suit k-means."""
        return values.mean(0), values - values.mean(0)

    def moments(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By column: the mean, the sum of squares about it, and its degrees of freedom."""
        mean = values.mean(0)
        return mean, ((values - mean) ** 2).sum(0), np.full(self.columns, len(values) - 1.0)

    def points(self, values: np.ndarray) -> np.ndarray:
        """``deviations``, with a column more for each part that is ever zero."""
        zero = np.isneginf(values)
        return np.hstack([self.deviations(values)[1], zero[:, zero.any(0)]])

    def variances(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's variance within the clusters of a fixed k-means, and over all rows.

        They depend on neither the seed nor the number of components, so that fits which differ
        in those share their priors.
        """
        rng = np.random.default_rng(0)
        if len(values) > _PILOT_ROWS:
            values = values[rng.choice(len(values), _PILOT_ROWS, replace=False)]
        clusters = min(_PILOT_CLUSTERS, 1 + len(values) // _ROWS_A_CLUSTER)
        labels = k_means(self.points(values), clusters, rng)
        parts = [self.moments(values[labels == label])[1:] for label in np.unique(labels)]
        squares, freedom = np.sum(parts, axis=0)
        _, all_squares, all_freedom = self.moments(values)
        overall = (all_squares + all_squares.sum() / max(all_freedom.sum(), 1)) / (all_freedom + 1)
        # Columns that are seldom present, or tied within clusters, lean on the overall variance.
        variance = (squares + np.where(freedom < 3, overall, 1e-4 * overall)) / (freedom + 1)
        return np.maximum(variance, 1e-12), np.maximum(overall, 1e-12)


@dataclass(frozen=True)
class OnSimplex(Family):
    """A family of log shares, any of which may be zero or missing."""

    support = "simplex"

    def deviations(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        present = np.isfinite(values)
        mean, residual = np.zeros(self.columns), np.where(present, values, 0.0)
        counts, sizes = present.sum(0), present.sum(1, keepdims=True)
        # Closing without a large part raises all the others, so columns and rows take turns.
        for _ in range(1 if present.all() else 4):
            step = residual.sum(0) / np.maximum(counts, 1)
            mean, residual = mean + step, residual - present * step
            residual -= present * residual.sum(1, keepdims=True) / sizes
        return np.where(counts > 0, mean, mean.min()), residual

    def moments(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        # Each log share is a part's own term plus one that the whole row shares. A few rounds
        # of EM for that model separate the two, whichever parts are present.
        present = np.isfinite(values)
        seen, counts = present.astype(float), present.sum(0)
        mean = self.deviations(values)[0]
        residual = np.where(present, values - mean, 0.0)
        variance = np.full(self.columns, (residual**2).sum() / counts.sum() + 1e-12)
        for _ in range(6):
            doubt = 1 / (seen @ (1 / variance))
            own = residual - seen * (residual @ (1 / variance) * doubt)[:, None]
            squares = np.einsum("nd,nd->d", own, own) + doubt @ seen
            variance = np.where(counts > 1, squares / np.maximum(counts, 1), variance) + 1e-12
        return mean, squares, np.maximum(counts - 1.0, 0)
