"""Looking for a mixture's peaks, until the best is found again from independent starts.

Where starts disagree, each goes on by moves for as long as they lead higher. The paths do not
steer each other, so their agreement is evidence.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import count, takewhile

import numpy as np

from ssdmm.errors import InputError
from ssdmm.inference.modes.optimise import Peak, climb
from ssdmm.inference.modes.partitions import Partitions
from ssdmm.inference.relabel import best_order
from ssdmm.models.starts import start
from ssdmm.models.target import Target

# Larger data are searched on a sample of this many rows, and the best peaks then on all.
SEARCH_ROWS = 10_000
# The best peak counts as confirmed when this many paths end there; two will do if time runs out.
_AGREEING = 4
# A wide basin can draw all the first paths from a higher, narrower one. So where starts disagree,
# the search takes at least this many paths or this share of its time.
_PATHS, _PATIENCE = 40, 0.2
# Peaks are one answer if they differ in under this share of the rows (an adjusted Rand index
# of about 0.93), or in mass by so few nats that the draws will weigh both.
_SAME_ROWS, _SAME_MASS = 0.03, 3.0
# Beside its gradients, a climb takes about this many seconds for each component.
_OVERHEAD = 1e-3


@dataclass(frozen=True)
class Findings:
    """Distinct peaks, the best first, and whether independent starts agreed on that one."""

    peaks: list[Peak]
    confirmed: bool = True


class _Search:
    def __init__(self, target: Target, by_mass: bool, rng: np.random.Generator) -> None:
        self.target, self.by_mass = target, by_mass
        self.peaks: list[Peak] = []
        self.tried: dict[bytes, Peak | None] = {}
        self.seconds = 0.0
        self.partitions = Partitions(target, rng)

    def score(self, peak: Peak) -> float:
        return peak.log_mass if self.by_mass else peak.height

    def climb_from(self, labels: np.ndarray) -> Peak | None:
        first = np.unique(labels, return_index=True, return_inverse=True)[1:]
        key = first[0][first[1]].astype(np.int32).tobytes()  # The same under any labels.
        if key not in self.tried:
            peak = climb(self.target, start(self.target, labels))
            self.seconds += 2 * peak.cost * self.target.seconds + _OVERHEAD * len(peak.shares)
            self.tried[key] = add_peak(self.peaks, peak)
            self.peaks.sort(key=self.score, reverse=True)
        return self.tried[key]

    def follow(self, peak: Peak, budget: float, ends: list[Peak]) -> Peak:
        """Take the first move that leads higher, until none does or the best end is reached."""
        while not (peak is self.peaks[0] and peak in ends):
            moves = takewhile(
                lambda _: self.seconds < budget, self.partitions.moves(peak.shares, self.by_mass)
            )
            least = self.score(peak) + 0.5
            higher = next(
                (p for p in map(self.climb_from, moves) if p and self.score(p) > least), None
            )
            if higher is None:
                break
            peak = higher
        return peak

    def agreeing(self, ends: list[Peak]) -> int:
        best = self.peaks[0]
        return sum(
            self.score(end) > self.score(best) - _SAME_MASS
            or _moved(end, best) < 2 * _SAME_ROWS * best.shares.shape[1]
            for end in ends
        )


def searched(rows: int) -> np.ndarray | slice:
    """Which of so many rows a search looks at. It is the same for all, so they can share hints."""
    if rows <= SEARCH_ROWS:
        return slice(None)
    return np.random.default_rng(0).choice(rows, SEARCH_ROWS, replace=False)


def search(
    target: Target,
    restarts: int,
    by_mass: bool,
    budget: float,
    rng: np.random.Generator,
    hints: Sequence[np.ndarray] = (),
) -> Findings:
    """Find peaks, ranked by their posterior mass or by their height.

    Moves may take about ``budget`` seconds. ``hints`` are partitions of the ``searched`` rows, to
    try beside the restarts.
    """
    whole, rows = target, len(target.sample)
    if rows > SEARCH_ROWS:
        target = target.on(target.sample[searched(rows)])
    state = _Search(target, by_mass, rng)
    alone = target.components == 1
    starts = [*hints, *map(state.partitions.fresh, range(restarts))][: 1 if alone else None]
    reached = [peak for peak in map(state.climb_from, starts) if peak]
    if not reached:
        raise InputError(
            "No start gave these rows a finite likelihood. Look for extreme or repeated values, "
            "or priors that rule the data out."
        )
    patience = _PATIENCE * budget + state.seconds
    unanimous, budget = state.agreeing(reached) == len(reached), budget + state.seconds
    ends: list[Peak] = []
    reached.insert(0, reached.pop(reached.index(state.peaks[0])))
    for number in count(restarts):
        if unanimous or state.seconds >= budget:
            break
        if state.agreeing(ends) >= _AGREEING:
            if len(ends) >= _PATHS or state.seconds >= patience:
                break
            # Paths that only check the answer leave the sampler's random numbers as they were.
            state.partitions.rng = deepcopy(state.partitions.rng)
        state.seconds += _OVERHEAD
        if first := reached.pop(0) if reached else state.climb_from(state.partitions.fresh(number)):
            ends.append(state.follow(first, budget, ends))
    peaks, confirmed = state.peaks, unanimous or bool(state.agreeing(ends + reached) >= 2)
    if target is not whole:
        # A rival that trails by a nat in 200 rows of the sample cannot catch up on the rest.
        close = [peak for peak in peaks[:3] if state.score(peak) > state.score(peaks[0]) - 50]
        peaks = []
        for peak in close:
            root = peak.root.scaled(np.sqrt(SEARCH_ROWS / rows))
            add_peak(peaks, climb(whole, peak.position, known=root))
    return Findings(sorted(peaks, key=state.score, reverse=True), confirmed)


def extend(found: Findings, target: Target, starts: np.ndarray) -> Findings:
    """The findings with any new peaks that lie above these positions."""
    peaks = list(found.peaks)
    for position in starts:
        add_peak(peaks, climb(target, position))
    return replace(found, peaks=sorted(peaks, key=lambda peak: -peak.log_mass))


def add_peak(peaks: list[Peak], peak: Peak) -> Peak | None:
    """Add a peak unless it is one of those found, under any labels; return the one in the list."""
    if not np.isfinite(peak.height + peak.shares.sum()):
        return None
    for known in peaks:
        gap = abs(known.height - peak.height)
        if gap < 0.5 and _moved(peak, known) < 1 + 0.02 * peak.shares.shape[1] * (gap < 0.05):
            return known
    peaks.append(peak)
    return peak


def _moved(one: Peak, other: Peak) -> float:
    """Twice the number of rows on which two peaks disagree, under the best match of labels."""
    order = best_order(other.shares @ one.shares.T, np.ones(1, bool))
    return np.abs(one.shares[order] - other.shares).sum()
