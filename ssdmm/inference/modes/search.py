"""Looking for a mixture's peaks, until the best is found again from independent starts.

A start is a k-means partition. Where starts disagree, each goes on by moves that empty, merge
and split components (after Ueda et al., "SMEM algorithm for mixture models") for as long as they
lead higher. The paths do not steer each other, so their agreement is evidence.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, permutations

import numpy as np

from ssdmm.errors import InputError
from ssdmm.inference.modes.optimise import Peak, climb
from ssdmm.inference.relabel import best_order
from ssdmm.models.pilot import k_means
from ssdmm.models.starts import start, without_effects
from ssdmm.models.target import Target

# Larger data are searched on a sample of this many rows, and the best peaks then on all.
SEARCH_ROWS = 10_000
# The best peak counts as confirmed when this many paths end there; two will do if time runs out.
_AGREEING = 3
# Peaks are one answer if they differ in under this share of the rows (an adjusted Rand index
# of about 0.93), or in mass by so few nats that the draws will weigh both.
_SAME_ROWS, _SAME_MASS = 0.03, 3.0
# Beside its gradients, a climb takes about this many seconds for each component.
_OVERHEAD = 6e-4


@dataclass(frozen=True)
class Findings:
    """Distinct peaks, the best first, and whether independent starts agreed on that one."""

    peaks: list[Peak]
    confirmed: bool = True


class _Search:
    def __init__(self, target: Target, by_mass: bool, rng: np.random.Generator) -> None:
        self.target, self.by_mass, self.rng = target, by_mass, rng
        self.peaks: list[Peak] = []
        self.tried: dict[bytes, Peak | None] = {}
        self.seconds = 0.0
        model, sample = target.model, target.sample
        values = without_effects(model, sample, np.zeros(len(sample), int))[1]
        raw = model.family.points(values)
        scaled = raw / (raw.std(0) + 1e-9)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(scaled.T)))
        white = scaled @ axes / np.sqrt(np.abs(variances) + 1e-6)
        # Clusters side by side show along the direction of least kurtosis, however thin they are
        # (Cardoso, "Source separation using higher order moments").
        flattest = np.linalg.eigh(np.atleast_2d(np.cov(white.T * np.linalg.norm(white, axis=1))))
        turned = white @ flattest[1]
        kurtosis = (turned**4).mean(0) / (turned.var(0) ** 2 + 1e-12) + 9 * (turned.var(0) < 0.5)
        flat = turned * np.minimum(1, np.exp(-3 * (kurtosis - kurtosis.min())))
        # Which distance shows the clusters is not known in advance, so starts take turns.
        self.views = [raw, scaled, scaled @ axes / np.sqrt(np.abs(variances) + 0.1), flat]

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

    def partition(self, number: int) -> np.ndarray:
        """A k-means partition; rows of a known class are divided among its components."""
        view, model = self.views[number % len(self.views)], self.target.model
        if model.classes is None:
            return k_means(view, model.components, self.rng)
        labels = np.full(len(view), -1)
        for name in np.unique(model.classes):
            own, rows = np.flatnonzero(model.classes == name), self.target.sample.known == name
            labels[rows] = own[k_means(view[rows], len(own), self.rng)]
        return labels

    def moves(self, peak: Peak) -> Iterator[np.ndarray]:
        """Partitions near a peak's: a component gives up its rows, and may take half another's."""
        classes = self.target.model.classes
        everyone = permutations(range(self.target.components), 2)
        pairs = [(i, j) for i, j in everyone if classes is None or classes[i] == classes[j]]
        self.rng.shuffle(pairs)
        lightest = min((i for i, _ in pairs), key=lambda i: peak.shares[i].sum(), default=0)
        for emptied, split in [(lightest, lightest)] * (self.by_mass and bool(pairs)) + pairs:
            shares = peak.shares.copy()
            shares[emptied] = -1
            shares[shares.sum(1) < 0.5] -= 1  # A component that is empty already stays so.
            labels = shares.argmax(0)
            members = np.flatnonzero(labels == split)
            if split != emptied and len(members) > 3:
                view = self.views[self.rng.integers(len(self.views))]
                labels[members[k_means(view[members], 2, self.rng) == 1]] = emptied
            yield labels

    def follow(self, peak: Peak, budget: float, ends: list[Peak]) -> Peak:
        """Take the first move that leads higher, until none does or a known end is reached."""
        while self.seconds < budget and not (ends and peak is self.peaks[0] in ends):
            for labels in self.moves(peak):
                found = self.climb_from(labels)
                if found and self.score(found) > self.score(peak) + 0.5:
                    peak = found
                    break
                if self.seconds >= budget:
                    break
            else:
                break
        return peak

    def agreeing(self, ends: list[Peak]) -> int:
        best = self.peaks[0]
        return sum(
            self.score(end) > self.score(best) - _SAME_MASS
            or _moved(end, best) < 2 * _SAME_ROWS * best.shares.shape[1]
            for end in ends
        )


def search(
    target: Target,
    restarts: int,
    by_mass: bool,
    budget: float,
    rng: np.random.Generator,
    hints: Sequence[np.ndarray] = (),
) -> Findings:
    """Find peaks, ranked by their posterior mass or by their height.

    Moves may take about ``budget`` seconds. ``hints`` are partitions to try beside the restarts.
    """
    whole, rows = target, len(target.sample)
    if rows > SEARCH_ROWS:
        chosen = rng.choice(rows, SEARCH_ROWS, replace=False)
        target, hints = target.on(target.sample[chosen]), [labels[chosen] for labels in hints]
    state = _Search(target, by_mass, rng)
    starts = [*hints, *map(state.partition, range(restarts))]
    starts = starts[: None if target.components > 1 else 1]
    reached = [peak for peak in map(state.climb_from, starts) if peak]
    if not reached:
        raise InputError(
            "No start gave these rows a finite likelihood. Look for extreme or repeated values, "
            "or priors that rule the data out."
        )
    ends: list[Peak] = []
    if state.agreeing(reached) == len(reached):
        ends = reached * _AGREEING
    reached.sort(key=state.score)
    budget += state.seconds
    for number in count(len(starts)):
        if state.agreeing(ends) >= _AGREEING or state.seconds >= budget:
            break
        state.seconds += _OVERHEAD
        if first := reached.pop() if reached else state.climb_from(state.partition(number)):
            ends.append(state.follow(first, budget, ends))
    peaks, confirmed = state.peaks, state.agreeing(ends + reached) >= 2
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
