"""Averages over a posterior's draws, a block of rows at a time, on plain arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ssdmm.inference import new_groups
from ssdmm.inference.samplers.gibbs import categories
from ssdmm.inference.settings import computing
from ssdmm.models.kernels.memory import Handle
from ssdmm.models.model import Model
from ssdmm.models.priors import Linked
from ssdmm.models.sample import Sample
from ssdmm.tasks import in_threads

# The most draws times components times rows that one thread holds.
_ENTRIES = 4_000_000


@dataclass(frozen=True, eq=False)
class Posterior:
    """A model with ``draws``, ``(chain, draw, ...)`` on the link scales, after so many ``rows``."""

    model: Model
    draws: Linked
    rows: float

    def __post_init__(self) -> None:
        leading = self.draws["weights"].shape[:2]
        for name, law in self.model.layout.items():
            if self.draws[name].shape != leading + law.shape or np.isnan(self.draws[name]).any():
                raise ValueError(f"the draws of {name} do not fit the model")

    @classmethod
    def at(cls, model: Model, positions: np.ndarray, rows: float) -> Self:
        """From positions by chain and draw."""
        # One memory layout makes sums, and so predictions, the same after saving and loading.
        draws = {name: np.ascontiguousarray(a) for name, a in model.unpack(positions).items()}
        return cls(model, draws, rows)

    @cached_property
    def flat(self) -> Linked:
        """The draws with the chains joined."""
        return {name: array.reshape(-1, *array.shape[2:]) for name, array in self.draws.items()}

    @cached_property
    def positions(self) -> np.ndarray:
        """The same as positions."""
        return self.model.pack(self.flat)

    def __len__(self) -> int:
        return len(self.flat["weights"])

    def thinned(self, most: int) -> Self:
        """At most so many of the draws, evenly spaced."""
        every = -(-len(self) // most)
        return replace(self, draws={name: a[None, ::every] for name, a in self.flat.items()})

    @property
    def block(self) -> int:
        """How many rows to evaluate at once."""
        return int(np.clip(_ENTRIES // self.flat["weights"].size // 64 * 64, 32, 16_384))

    def evaluate(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """Log densities ``(draw, row)`` and memberships ``(draw, K, row)`` of a few rows."""
        model = self.model
        if new_groups.has_new(model, sample).any():
            densities, shares = new_groups.integrate(model, self.flat, sample)
        else:
            handle = Handle(model.fuse(sample))
            densities, shares = model.memberships(handle, len(sample), self.positions)
        # A zero in a part that was never zero gets its chance from the rule of succession.
        unseen = np.isneginf(sample.values)
        unseen[:, list(model.presence.parts)] = False
        densities += model.family.log_measure(sample.values) - unseen.sum(1) * np.log(self.rows + 2)
        return densities, shares

    def reduce(
        self, sample: Sample, function: Callable[[np.ndarray, np.ndarray], np.ndarray], cores: int
    ) -> np.ndarray:
        """Apply a function of ``evaluate``'s results that returns one entry a row."""
        return in_blocks(
            lambda at: function(*self.evaluate(sample[at])), len(sample), self.block, cores
        )

    def log_density(self, sample: Sample, cores: int) -> np.ndarray:
        """Each row's log posterior predictive density."""
        return self.reduce(sample, lambda densities, _: log_mean(densities), cores)

    def memberships(self, sample: Sample, cores: int) -> np.ndarray:
        """Each row's probability of each component, averaged over the draws."""
        return self.reduce(sample, lambda _, shares: shares.mean(0).T, cores)

    def for_rows(self, rows: int, most: int) -> Self:
        """At most so many draws, and fewer for so many rows that it would take over a second."""
        return self.thinned(int(np.clip(20_000_000 // rows, 1, most)))

    def occupied(self, sample: Sample, rng: np.random.Generator) -> np.ndarray:
        """For some of the draws, how many components hold a row in one draw of the allocations."""
        few = self.for_rows(len(sample), 1000)
        held = np.zeros(few.flat["weights"].shape, bool)
        for first in range(0, len(sample), few.block):
            for s, shares in enumerate(few.evaluate(sample[first : first + few.block])[1]):
                held[s, categories(shares, rng)] = True
        return held.sum(1)

    def simulate(self, sample: Sample, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Predictive values and their components for these covariates, each from its own draw."""
        draw, found = rng.integers(len(self), size=len(sample)), []
        with computing():
            for first in range(0, len(sample), 10_000):
                at = slice(first, first + 10_000)
                found.append(self.model.simulate(self.flat, draw[at], sample[at], rng))
        values, labels = map(np.concatenate, zip(*found, strict=True))
        return values, labels

    def of(self, components: np.ndarray) -> Self:
        """The posterior of a mixture of these components alone."""
        model, draws = self.model.of(components, self.draws)
        return replace(self, model=model, draws=draws)


def in_blocks(
    function: Callable[[slice], np.ndarray], count: int, block: int, cores: int
) -> np.ndarray:
    """Join a function's results over consecutive slices of ``count`` rows."""
    slices = [slice(first, first + block) for first in range(0, count, block)]
    with computing():
        return np.concatenate(in_threads(function, slices, min(cores, len(slices))))


def log_mean(densities: np.ndarray) -> np.ndarray:
    """The logarithm of the mean density over the draws on the first axis."""
    top = densities.max(0)
    return top + np.log(np.exp(densities - top).mean(0))


def credible(draws: np.ndarray, estimate: np.ndarray, ends: list[float]) -> np.ndarray:
    """Intervals ``(row, K, 2)`` from draws ``(draw, K, row)``, widened to hold the estimate."""
    # A vectorised sort is quicker than the partitions that np.quantile would need without it.
    lower, upper = np.quantile(np.sort(np.ascontiguousarray(draws.T)), ends, axis=-1)
    return np.stack([np.minimum(lower, estimate.T), np.maximum(upper, estimate.T)], axis=-1)
