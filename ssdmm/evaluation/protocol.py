"""How a data set is divided: folds, a hold-out, site by site, or its manifest's own split."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ssdmm.data.observations import Observations
from ssdmm.errors import InputError
from ssdmm.evaluation.splits import Split, given_split, hold_out, k_fold, leave_site_out, most_folds

FOLDS = REPEATS = 10


@dataclass(frozen=True)
class Protocol:
    """Give ``folds``, the share to ``hold_out`` or ``leave_site_out``, or none for the default.

    The default is the data's own split where it has one, and otherwise 10 repeats of 10 folds, or
    of as many as the smallest class has patients. Shares may be given by class, and a hold-out
    can set aside a ``validation`` share that is never used.
    """

    folds: int | None = None
    repeats: int | None = None
    hold_out: float | dict | None = None
    validation: float | dict = 0.0
    seed: int = 0
    leave_site_out: bool = False

    def __post_init__(self) -> None:
        if self.folds is not None and self.hold_out is not None:
            raise InputError("Give --folds or --hold-out, not both.")
        if self.leave_site_out and self.is_random:
            raise InputError("With --leave-site-out the sites are the folds. Give no others.")

    def __str__(self) -> str:
        if self.folds is not None:
            return f"{self.repeats} x {self.folds}-fold stratified cross-validation"
        kind = "the data's own split" if self.hold_out is None else "a stratified hold-out"
        kind = "leaving out one site at a time" if self.leave_site_out else kind
        share = f" of {self.hold_out:.0%}" if isinstance(self.hold_out, float) else ""
        return kind + share + (f", run {self.repeats} times" if self.repeats != 1 else "")

    @property
    def is_random(self) -> bool:
        """Whether the rows are dealt at random, into folds or a hold-out."""
        return self.folds is not None or self.hold_out is not None

    def settled(self, data: Observations, groups: np.ndarray | None) -> Self:
        """Return the protocol with its defaults filled in for these data."""
        folds, fixed = self.folds, not self.is_random
        if fixed and data.split is None and not self.leave_site_out:
            folds, fixed = int(np.clip(most_folds(strata(data), groups), 2, FOLDS)), False
        repeats = (1 if fixed else REPEATS) if self.repeats is None else self.repeats
        return replace(self, folds=folds, repeats=repeats)

    def splits(self, data: Observations, groups: np.ndarray | None) -> list[Split]:
        """Divide the rows, keeping each group whole."""
        plan, y = self.settled(data, groups), strata(data)
        repeats = plan.repeats or 0
        if plan.leave_site_out:
            if data.sites is None:
                raise InputError(f"{data.source} has no sites. Name their column with --site.")
            return leave_site_out(data.sites, y, groups, repeats)
        if plan.folds is not None:
            return k_fold(y, groups, plan.folds, repeats, plan.seed)
        if plan.hold_out is not None:
            return hold_out(y, groups, plan.hold_out, repeats, plan.seed, plan.validation)
        return given_split(np.asarray(data.split), y, groups, repeats)


def strata(data: Observations) -> np.ndarray:
    """Return what the splits keep in balance: the labels, or one class where there are none."""
    return np.full(len(data), "(all rows)") if data.y is None else data.y
