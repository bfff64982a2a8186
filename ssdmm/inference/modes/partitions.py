"""Partitions of the rows for the search to climb from: fresh ones, and moves from a peak's."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np

from ssdmm.models.pilot import k_means
from ssdmm.models.starts import without_effects
from ssdmm.models.target import Target

# How many neighbourhoods a peak's moves try to hand over, for each component.
_HANDOVERS = 3


class Partitions:
    """Labels for a target's rows; -1 leaves a row out of the first estimates."""

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        model, sample, self.rng = target.model, target.sample, rng
        # Rows of a known class, and the components that they may be divided among.
        self.strata = [(np.arange(len(sample)), np.arange(model.components))]
        if (barred := model.barred(sample)) is not None:
            allowed = np.unique(~barred[barred.any(1)], axis=0)
            self.strata = [
                (np.flatnonzero((barred != own).all(1)), np.flatnonzero(own)) for own in allowed
            ]
        values = without_effects(model, sample, np.zeros(len(sample), int))[1]
        self.views = _views(model.family.points(values))

    def fresh(self, number: int) -> np.ndarray:
        """The ``number``-th start. They take turns: k-means in each view, then two by chance."""
        turn, labels = number % (len(self.views) + 2), np.full(len(self.views[0]), -1)
        for rows, own in self.strata:
            if turn < len(self.views):
                labels[rows] = own[k_means(self.views[turn][rows], len(own), self.rng)]
            elif turn == len(self.views):  # Components that begin alike part by their shapes.
                labels[rows] = self.rng.choice(own, len(rows))
            else:
                for k in own:
                    labels[self._neighbourhood(rows, len(rows) / len(own) / 3)] = k
        return labels

    def moves(self, shares: np.ndarray, may_empty: bool) -> Iterator[np.ndarray]:
        """Partitions near a peak's.

        A component gives up its rows, and may take half another's (after Ueda et al., "SMEM
        algorithm for mixture models"); or a neighbourhood of rows goes to another component.
        """
        pairs = [pair for _, own in self.strata for pair in permutations(own.tolist(), 2)]
        self.rng.shuffle(pairs)
        lightest = min((i for i, _ in pairs), key=lambda i: shares[i].sum(), default=0)
        for emptied, split in [(lightest, lightest)] * (may_empty and bool(pairs)) + pairs:
            others = shares - (shares.sum(1, keepdims=True) < 0.5)  # An empty component stays so.
            others[emptied] = -2
            labels = others.argmax(0)
            members = np.flatnonzero(labels == split)
            if split != emptied and len(members) > 3:
                labels[members[k_means(self._view()[members], 2, self.rng) == 1]] = emptied
            yield labels
        for giver, taker in (2 * pairs)[: _HANDOVERS * len(shares)]:
            labels = shares.argmax(0)
            if len(members := np.flatnonzero(labels == giver)):
                labels[self._neighbourhood(members, len(members) * self.rng.uniform(0.05, 0.4))] = (
                    taker
                )
                yield labels

    def _view(self) -> np.ndarray:
        return self.views[self.rng.integers(len(self.views))]

    def _neighbourhood(self, rows: np.ndarray, size: float) -> np.ndarray:
        points = self._view()[rows]
        distances = ((points - self.rng.choice(points)) ** 2).sum(1)
        return rows[np.argsort(distances)[: 1 + int(size)]]


def _views(raw: np.ndarray) -> list[np.ndarray]:
    """The points under several distances, since which one shows the clusters is not known."""
    scaled = raw / (raw.std(0) + 1e-9)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(scaled.T)))
    turned = (scaled - scaled.mean(0)) @ axes
    white = turned / np.sqrt(np.abs(variances) + 1e-9)
    # Clusters side by side show along the direction of least kurtosis, however thin they are
    # (Cardoso, "Source separation using higher order moments").
    white = white @ np.linalg.eigh((white.T * (white**2).sum(1)) @ white)[1]
    kurtosis = np.where(white.var(0) > 0.5, (white**4).mean(0), len(raw))
    flattest = white * np.exp(-3 * (kurtosis - kurtosis.min()))
    return [raw, flattest, scaled, turned / np.sqrt(np.abs(variances) + 0.1)]
