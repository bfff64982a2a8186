"""The four ways from a user's rows to a family's space, each a chain of maps."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ssdmm.models import maps
from ssdmm.models.families.base import Support
from ssdmm.models.sample import Sample

EMBEDS = ("closure", "logratio", "whiten", "minmax")
COMPOSITIONAL = ("closure", "logratio")


@dataclass(frozen=True)
class Embedding:
    """A fitted chain of maps."""

    steps: list[maps.Map]

    @classmethod
    def fit(
        cls,
        rows: np.ndarray,
        embed: str,
        support: Support,
        scale: np.ndarray,
        clusters: int = 1,
        decorrelate: bool = True,
    ) -> Self:
        """Learn the chain for ``embed`` and a family's ``support``.

        ``minmax`` takes its range from the rows of ``scale``. Whitening allows for up to so many
        ``clusters``, except for normal components, which can take any shape. A model that has
        correlation of its own need not ``decorrelate``, and then gets only standardised features.
        """
        steps: list[maps.Map] = []

        def add(step: maps.Map) -> None:
            nonlocal rows
            steps.append(step)
            rows = step.forward(rows)[0]

        if embed == "minmax":
            add(maps.MinMax(scale.min(0), scale.max(0)))
        if embed != "whiten":
            add(maps.Closure())
        if not decorrelate:
            if embed == "whiten":
                add(maps.Whiten.standardising(rows))
                add(maps.Softmax())
        elif embed in ("logratio", "whiten") or support == "logratio":
            if embed != "whiten":
                add(maps.LogRatios())
            independent = support in ("simplex", "positive")
            add(maps.Whiten.fit(rows, clusters if independent else 1))
            if independent:
                add(maps.Softmax() if support == "simplex" else maps.Softplus())
        elif support == "positive":
            add(maps.Ratios(int(rows.mean(0).argmax())))
        elif support == "real":
            knee = np.exp(np.quantile(rows, 0.05, axis=0)) / 2
            add(maps.SoftShares(int(rows.mean(0).argmax()), knee))
            add(maps.Whiten.fit(rows))
        return cls(steps)

    @property
    def is_closure(self) -> bool:
        """Whether it only closes the rows, and so learns nothing from them."""
        return all(isinstance(step, maps.Closure | maps.Counts) for step in self.steps)

    @property
    def is_counts(self) -> bool:
        """Whether the rows are counts."""
        return isinstance(self.steps[0], maps.Counts)

    @property
    def invertible(self) -> "Embedding":
        """The chain from the rows that ``inverse`` gives."""
        return Embedding([step for step in self.steps if not isinstance(step, maps.MinMax)])

    def forward(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mapped rows, and what their log densities need to be those of the given rows."""
        jacobian = np.zeros(len(rows))
        for step in self.steps:
            rows, term = step.forward(rows)
            jacobian += term
        return rows, jacobian

    def inverse(self, values: np.ndarray) -> np.ndarray:
        """Back to features, or to closed compositions."""
        for step in reversed(self.steps):
            values = step.inverse(values)
        return values

    def rows(self, sample: Sample) -> np.ndarray:
        """A sample as the user knows it: its counts, or else ``inverse`` of its values."""
        return self.inverse(sample.values) if sample.counts is None else sample.counts

    def inverse_logs(self, values: np.ndarray) -> np.ndarray:
        """Back to the logarithms of closed compositions, which cannot underflow."""
        return Embedding(self.invertible.steps[1:]).inverse(values)

    def names(self, columns: list[str], width: int) -> list[str]:
        """Names of the mapped columns: the user's, where each still stands for one of theirs."""
        last = self.steps[-1]
        if isinstance(last, maps.Closure):
            return columns
        if isinstance(last, maps.Ratios):
            below = columns[last.reference]
            return [f"{name}/{below}" for d, name in enumerate(columns) if d != last.reference]
        return [f"axis{d}" for d in range(width)]
