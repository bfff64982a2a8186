"""The threshold that gives a required sensitivity, chosen on held-out training rows."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ssdmm.errors import InputError, listing
from ssdmm.evaluation.records import FoldFit
from ssdmm.evaluation.samples import Sample
from ssdmm.evaluation.splits import Split, k_fold, most_folds

INNER_FOLDS = 5  # Each inner model has 80% of the rows, so its scores are like the whole one's.


@dataclass(frozen=True)
class Requirement:
    """A ``sensitivity`` for the class ``positive``, which is at ``column`` among the classes."""

    sensitivity: float
    positive: Any
    column: int

    @classmethod
    def of(cls, sensitivity: float, y: np.ndarray | None, positive: Any) -> Self:
        """Return the requirement, refusing one that has no meaning for these labels."""
        if not 0 < sensitivity < 1:
            raise InputError(
                f"The sensitivity must lie between 0 and 1, such as 0.95, not {sensitivity}."
            )
        if y is None:
            raise InputError("A sensitivity needs labels. Name their column with --label.")
        if positive is None:
            raise InputError(
                f"Name the class to be detected with --positive: {listing(np.unique(y), 20)}."
            )
        return cls(sensitivity, positive, np.unique(y).tolist().index(positive))

    def check(self, y: np.ndarray, groups: np.ndarray | None) -> None:
        """Refuse training rows that are too few for any threshold to promise the sensitivity."""
        ill = y == self.positive
        count = ill.sum() if groups is None else len(set(groups[ill]))
        needed = max(2, math.ceil(self.sensitivity / (1 - self.sensitivity) - 1e-9))
        if count < needed:
            raise InputError(
                f"A sensitivity of {self.sensitivity:g} needs {needed} training "
                f"{'rows' if groups is None else 'patients'} of {self.positive}, and there are "
                f"{count}. Ask for less, or add data."
            )
        if most_folds(y, groups) < 2:
            raise InputError("A threshold needs two training patients of every class. Add data.")

    def splits(self, train: Sample, seed: int) -> list[Split]:
        """Return the folds of the training rows, which divide no patient."""
        y, groups = np.asarray(train.y), train.known.get("groups")
        self.check(y, groups)
        return k_fold(y, groups, min(INNER_FOLDS, most_folds(y, groups)), 1, seed)

    def threshold(self, y: np.ndarray, held_out: list[tuple[np.ndarray, FoldFit]]) -> float:
        """Return the highest threshold whose expected sensitivity on new rows is enough.

        A new positive row falls below the k-th lowest of n held-out ones with probability
        k / (n + 1): Wilks, "Determination of Sample Sizes for Setting Tolerance Limits", 1941.
        """
        for _, fit in held_out:
            if fit.error:
                raise InputError(f"A fit that chooses the threshold failed. {fit.error}")
        scores = [fit.scores[y[rows] == self.positive, self.column] for rows, fit in held_out]
        ordered = np.sort(np.concatenate(scores))
        return float(ordered[math.floor((len(ordered) + 1) * (1 - self.sensitivity) + 1e-9) - 1])
