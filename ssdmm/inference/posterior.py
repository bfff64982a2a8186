"""Averages over a posterior's draws, a block of rows at a time, on plain arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssdmm.inference.gibbs_updates import categories
from ssdmm.inference.settings import computing
from ssdmm.models import kernel
from ssdmm.models.families.base import Linked
from ssdmm.models.target import Target
from ssdmm.tasks import in_threads

# The most draws times components times rows that one thread holds.
_ENTRIES = 4_000_000


@dataclass
class Posterior:
    """A target with ``draws`` of each parameter, ``(chain, draw, ...)`` on its link scale."""

    target: Target
    draws: Linked

    @cached_property
    def flat(self) -> Linked:
        """The draws with the chains joined."""
        return {name: array.reshape(-1, *array.shape[2:]) for name, array in self.draws.items()}

    @cached_property
    def _theta(self) -> np.ndarray:
        return np.ascontiguousarray(self.target.family.pack(self.flat))

    def block(self, every: int = 1) -> int:
        """How many rows to evaluate at once."""
        return int(np.clip(_ENTRIES * every // self.flat["weights"].size // 64 * 64, 32, 16_384))

    def evaluate(self, values: np.ndarray, every: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Log densities ``(draw, row)`` and memberships ``(draw, K, row)`` of a few rows."""
        family, count = self.target.family, len(values)
        # A zero in a part that was never zero gets its chance from the rule of succession.
        unseen = np.isneginf(values)
        unseen[:, family.zero_parts] = False
        surprise = unseen.sum(1) * np.log(len(self.target.values) + 2)
        parameters = (np.ascontiguousarray(a[::every]) for a in (self.flat["weights"], self._theta))
        densities, shares = kernel.memberships(self.target.spec, family.rows(values), *parameters)
        densities = densities[:, :count]
        densities += family.log_measure(values) - surprise
        return densities, shares[..., :count]

    def reduce(
        self,
        values: np.ndarray,
        function: Callable[[np.ndarray, np.ndarray], np.ndarray],
        cores: int,
        most_draws: int | None = None,
    ) -> np.ndarray:
        """Apply a function of ``evaluate``'s results that returns one entry a row."""
        every = -(-len(self.flat["weights"]) // most_draws) if most_draws else 1

        def block(at: slice) -> np.ndarray:
            return function(*self.evaluate(values[at], every))

        return in_blocks(block, len(values), self.block(every), cores)

    def occupied(self, rng: np.random.Generator, most_draws: int = 1000) -> np.ndarray:
        """For some of the draws, how many components hold a row in one draw of the allocations."""
        values, (draws, components) = self.target.values, self.flat["weights"].shape
        every = max(1, min(draws, max(draws // most_draws, len(values) * draws // 20_000_000)))
        held = np.zeros((-(-draws // every), components), bool)
        block = self.block(every)
        for first in range(0, len(values), block):
            for s, shares in enumerate(self.evaluate(values[first : first + block], every)[1]):
                held[s, categories(shares, rng)] = True
        return held.sum(1)

    def simulate(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Posterior predictive values and their components; each row has its own draw."""
        draw = rng.integers(len(self.flat["weights"]), size=count)
        labels = categories(np.exp(self.flat["weights"][draw]).T, rng)

        def rows(at: slice) -> np.ndarray:
            chosen = {name: array[draw[at], labels[at]] for name, array in self.flat.items()}
            return self.target.family.draw(chosen, rng)

        return in_blocks(rows, count, 10_000, 1), labels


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
