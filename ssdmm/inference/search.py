"""Looking for a mixture's peaks: restarts from k-means, then moves that split and merge."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy.optimize import linear_sum_assignment

from ssdmm.errors import InputError
from ssdmm.inference.optimise import Peak, climb
from ssdmm.models.families.base import k_means
from ssdmm.models.target import Target

# Larger data are searched on a sample of this many rows, and the best peaks then on all.
SEARCH_ROWS = 10_000
# Moves for each restart asked for, on data of up to ``_CHEAP`` entries; fewer beyond.
_MOVES, _CHEAP = 8, 50_000


@dataclass
class Findings:
    """Distinct peaks, the best first, and how many climbs it took to find them."""

    peaks: list[Peak]
    climbs: int


class _Search:
    def __init__(self, target: Target, by_mass: bool, rng: np.random.Generator) -> None:
        self.target, self.by_mass, self.rng = target, by_mass, rng
        self.peaks: list[Peak] = []
        self.tried: set[bytes] = set()
        raw = target.family.points(target.values)
        scaled = raw / (raw.std(0) + 1e-9)
        values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(scaled.T)))
        # Which distance shows the clusters is not known in advance, so starts take turns.
        self.views = [raw, scaled, scaled @ vectors / np.sqrt(np.abs(values) + 0.1)]

    def score(self, peak: Peak) -> float:
        return peak.log_mass if self.by_mass else peak.height

    def climb_from(self, labels: np.ndarray) -> None:
        first = np.unique(labels, return_index=True, return_inverse=True)[1:]
        key = first[0][first[1]].tobytes()  # The same for every naming of the clusters.
        if key not in self.tried:
            self.tried.add(key)
            add_peak(self.peaks, climb(self.target, start(self.target, labels)))
            self.peaks.sort(key=self.score, reverse=True)

    def restart(self, number: int) -> None:
        view = self.views[number % len(self.views)]
        self.climb_from(k_means(view, self.target.components, self.rng))

    def moves(self, peak: Peak) -> Iterator[np.ndarray]:
        """Partitions near a peak's: a component gives up its rows, and may take half another's."""
        pairs = list(permutations(range(self.target.components), 2))
        self.rng.shuffle(pairs)
        lone = [(j, j) for j in np.argsort(peak.shares.sum(1))] if self.by_mass else []
        for emptied, split in lone + pairs:
            shares = peak.shares.copy()
            shares[emptied] = -1
            shares[shares.sum(1) < 0.5] -= 1  # A component that is empty already stays so.
            labels = shares.argmax(0)
            members = np.flatnonzero(labels == split)
            if split != emptied and len(members) > 3:
                view = self.views[self.rng.integers(len(self.views))]
                labels[members[k_means(view[members], 2, self.rng) == 1]] = emptied
            yield labels


def search(target: Target, restarts: int, by_mass: bool, rng: np.random.Generator) -> Findings:
    """Find peaks, ranked by their posterior mass or by their height."""
    whole, rows = target, len(target.values)
    if rows > SEARCH_ROWS:
        target = target.on(target.values[rng.choice(rows, SEARCH_ROWS, replace=False)])
    state = _Search(target, by_mass, rng)
    for number in range(restarts if target.components > 1 else 1):
        state.restart(number)
    if not state.peaks:
        raise InputError(
            "No start gave these rows a finite likelihood. Look for extreme or repeated values, "
            "or priors that rule the data out."
        )
    budget = int(restarts * _MOVES * min(1.0, (_CHEAP / target.values.size) ** 0.75))
    # Restarts that all agree need no more search. Otherwise move on from the best few peaks.
    explored: list[Peak] = []
    while budget > 0 and len(state.peaks) > 1:
        best = state.score(state.peaks[0])
        near = [peak for peak in state.peaks[:4] if state.score(peak) > best - 25]
        fresh = [peak for peak in near if all(peak is not seen for seen in explored)]
        if not fresh:
            break
        explored.append(fresh[0])
        for labels in state.moves(fresh[0]):
            state.climb_from(labels)
            budget -= 1
            if budget == 0 or state.score(state.peaks[0]) > best + 1:
                break
    peaks = state.peaks
    if target is not whole:
        close = [peak for peak in peaks[:3] if state.score(peak) > state.score(peaks[0]) - 50]
        peaks = []
        for peak in close:
            roots = [root * np.sqrt(SEARCH_ROWS / rows) for root in peak.roots]
            add_peak(peaks, climb(whole, peak.position, known=roots))
    return Findings(sorted(peaks, key=state.score, reverse=True), len(state.tried))


def add_peak(peaks: list[Peak], peak: Peak) -> bool:
    """Add a peak unless it is one of those already found, under any labels."""
    if not np.isfinite(peak.log_mass):
        return False
    for known in peaks:
        if abs(known.height - peak.height) < 0.5:
            moved = np.abs(peak.shares[matching(peak.shares, known.shares)] - known.shares).sum()
            if moved < 1 + 0.02 * peak.shares.shape[1] * (abs(known.height - peak.height) < 0.05):
                return False
    peaks.append(peak)
    return True


def matching(shares: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The order of components that brings their memberships closest to the reference's."""
    return linear_sum_assignment(reference @ shares.T, maximize=True)[1]


def start(target: Target, labels: np.ndarray) -> np.ndarray:
    """A position from a partition of the rows; an empty component starts at its prior's centre."""
    family, theta = target.family, target.prior_centre.copy()
    counts = np.bincount(labels, minlength=target.components)
    for k in np.flatnonzero(counts).tolist():
        rows = target.values[labels == k]
        theta[k] = family.pack(family.start(rows, target.variance, target.priors_of(k)))
    if not target.exchangeable:
        # Each cluster goes to the component whose priors suit it best.
        alone = [target.component(k, np.zeros(0)) for k in range(target.components)]
        suits = np.array([[prior(point)[0] for point in theta] for prior in alone])
        suits += np.outer(target.concentration, np.log(counts + 1.0))
        order = linear_sum_assignment(np.nan_to_num(suits, neginf=-1e300), maximize=True)[1]
        theta, counts = theta[order], counts[order]
    return target.join(np.log(counts + target.concentration), theta)
