"""Rows as a model sees them: mapped into its family's space, with all that is known of each."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

# Rows are repeated by their weights until there are twice as many and this many more.
MOST_REPEATS = 50_000


class Terms(NamedTuple):
    """The covariates of one regression."""

    columns: np.ndarray  # (row, term)
    levels: np.ndarray  # (row, grouping); counted through the levels of all groupings


@dataclass(frozen=True)
class Sample:
    """Every array has a row on its first axis.

    Attributes:
        values: Logarithms on the simplex and on positive numbers, the numbers themselves
            otherwise. ``-inf`` is a zero part and NaN a missing one.
        weight: How many times each row counts; by default once.
        terms: The covariates, by the name of their regression.
        known: Each row's class, or -1 where it is not known.
        counts: The whole numbers, where they are modelled. ``values`` are then rough log shares.
        limits: For a part below a detection limit, whose value is NaN, that limit on the scale of
            ``values``; NaN elsewhere.
    """

    values: np.ndarray
    weight: np.ndarray | None = None
    terms: dict[str, Terms] = field(default_factory=dict)
    known: np.ndarray | None = None
    counts: np.ndarray | None = None
    limits: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        arrays = {
            each.name: value[rows]
            for each in fields(self)
            if isinstance(value := getattr(self, each.name), np.ndarray)
        }
        terms = {name: Terms(*(part[rows] for part in both)) for name, both in self.terms.items()}
        return replace(self, terms=terms, **arrays)

    @property
    def weights(self) -> np.ndarray:
        """How many times each row counts."""
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def below(self) -> np.ndarray:
        """Which parts are below a detection limit."""
        return (
            np.zeros(self.values.shape, bool) if self.limits is None else np.isfinite(self.limits)
        )

    @property
    def censored(self) -> bool:
        """Whether any part is."""
        return self.limits is not None and bool(self.below.any())

    @property
    def bounds(self) -> np.ndarray:
        """The values, with each of those parts at its limit."""
        return self.values if self.limits is None else np.fmin(self.values, self.limits)

    def less(self, offsets: np.ndarray) -> Self:
        """The rows with these offsets taken from their values, and so from their limits."""
        limits = None if self.limits is None else self.limits - offsets
        return replace(self, values=self.values - offsets, limits=limits)

    def repeated(self) -> Self:
        """Unweighted rows that stand for these, exactly if the weights are whole and not huge."""
        return replace(self[repeats(self.weight)], weight=None)


def repeats(weight: np.ndarray | None) -> np.ndarray | slice:
    """An index that repeats each row in proportion to its weight, exactly for whole weights."""
    if weight is None:
        return slice(None)
    edges = np.cumsum(weight)
    count = round(np.clip(edges[-1], len(weight), 2 * len(weight) + MOST_REPEATS))
    return np.searchsorted(edges, (np.arange(count) + 0.5) * (edges[-1] / count))
