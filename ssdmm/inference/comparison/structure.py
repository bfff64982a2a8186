"""Choosing the simplest structure that the rows support, by the evidence at its best mode."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ssdmm.inference.comparison.evidence import at_peak
from ssdmm.inference.fit import find, is_degenerate
from ssdmm.inference.settings import Settings
from ssdmm.models.families import Structure
from ssdmm.models.target import Target

# A richer structure must lead by this many nats: a Bayes factor of 20, which Kass and Raftery,
# "Bayes factors", call strong evidence.
MARGIN = 3.0
_RESTARTS = 3  # For each correlation; every structure also starts where the others ended.
# Numbers of components are tried until so many in a row have not raised the evidence.
_PAST_THE_PEAK = 2


@dataclass(frozen=True)
class Choice:
    """The chosen structure, each one's best score, and good partitions by number of components."""

    structure: Structure
    scores: dict[Structure, float]
    hints: dict[int, list[np.ndarray]]


def choose(
    target_for: Callable[[Structure, int], Target],
    candidates: Sequence[Structure],
    sizes: Sequence[int],
    may_shrink: bool,
    settings: Settings,
    rng: np.random.Generator,
) -> Choice:
    """Compare ``candidates``, simplest first, each at its best of so many components.

    Fewer components are tried too if they ``may_shrink``. The score is Laplace's log evidence,
    or for maximum likelihood minus half of BIC.
    """
    if len(candidates) == 1:
        return Choice(candidates[0], {}, {})
    scores: dict[Structure, float] = {}
    hints: dict[int, list[np.ndarray]] = {}

    def compare(size: int) -> bool:
        """Add the scores at one size; return whether the best score rose."""
        before = max(scores.values(), default=-np.inf)
        found = _compare(lambda structure: target_for(structure, size), candidates, settings, rng)
        for structure, (score, _) in found.items():
            scores[structure] = max(score, scores.get(structure, -np.inf))
        hints[size] = [labels for _, labels in sorted(found.values(), key=lambda own: -own[0])]
        return max(scores.values()) > before

    peak_at = sizes[0]
    for size in sizes:
        if size <= peak_at + _PAST_THE_PEAK and compare(size):
            peak_at = size
    # Spare components cost some structures less than others, by up to about log(rows) each. A
    # lead that small must hold with fewer components too.
    spare = math.log(target_for(candidates[0], sizes[0]).rows)
    for size in range(sizes[0] - 1, 0, -1) if may_shrink else ():
        lead = max(scores.values()) - scores[candidates[0]]
        if MARGIN < lead < MARGIN + 3 * spare * size:
            compare(size)
    scores = {structure: scores[structure] for structure in candidates if structure in scores}
    best = max(scores.values())
    return Choice(next(s for s in scores if scores[s] >= best - MARGIN), scores, hints)


def _compare(
    target_for: Callable[[Structure], Target],
    candidates: Sequence[Structure],
    settings: Settings,
    rng: np.random.Generator,
) -> dict[Structure, tuple[float, np.ndarray]]:
    """Each structure's score and partition. All start from each other's partitions too."""
    found: dict[Structure, tuple[float, np.ndarray]] = {}
    targets: dict[Structure, Target] = {}

    def attempt(structure: Structure, restarts: int, hints: list[np.ndarray]) -> None:
        target = targets[structure] = targets.get(structure) or target_for(structure)
        # ``laplace`` stands for any Bayesian method: only they keep small components sound.
        brief = replace(settings, method="laplace", restarts=restarts, search_seconds=0.0)
        peak = find(target, brief, rng, hints).peaks[0]
        if settings.method == "ml":
            score = target.log_likelihood(peak.position) - target.size * math.log(target.rows) / 2
            # With too few rows, a richer structure has no sound maximum of its likelihood.
            score = -np.inf if found and is_degenerate(target, peak.shares) else score
        else:
            score = at_peak(target, peak)
        if structure not in found or score > found[structure][0]:
            found[structure] = score, peak.shares.argmax(0)

    def leader() -> Structure:
        return max(found, key=lambda structure: found[structure][0])

    # Mixing the paper's density over scales is the costliest, so it waits for a sign of tails.
    late = [s for s in candidates[1:] if (s.correlation, s.tails) == ("none", "heavy")]
    for structure in (s for s in candidates if s not in late):
        same = [
            own[1] for other, own in found.items() if other.correlation == structure.correlation
        ]
        restarts = 0 if same else min(_RESTARTS, settings.restarts)
        attempt(structure, restarts, [*same, found[leader()][1]] if found else [])
    best = leader()
    for structure in [s for s in found if s != best and (found[s][1] != found[best][1]).any()]:
        attempt(structure, 0, [found[best][1]])
    correlated = [s for s in found if s.correlation != "none"]
    if late and (not correlated or max(correlated, key=lambda s: found[s][0]).tails == "heavy"):
        attempt(late[0], 0, [found[leader()][1], found[candidates[0]][1]])
    return found
