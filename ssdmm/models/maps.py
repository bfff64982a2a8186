"""Single maps between spaces of rows. Compositions and positive numbers travel as logarithms.

``forward`` also returns each row's log Jacobian, taken between densities of the numbers
themselves; on the simplex, of all parts but one.
"""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from scipy import linalg, special

from ssdmm.models.pilot import TIGHTEST, cluster_centres

type Mapped = tuple[np.ndarray, np.ndarray | float]

# Whitened features have this standard deviation, which puts them well inside the simplex.
SPREAD = 0.5


class Map(Protocol):
    """One step of an embedding."""

    def forward(self, rows: np.ndarray) -> Mapped: ...

    def inverse(self, rows: np.ndarray) -> np.ndarray: ...


def close_logs(logs: np.ndarray) -> np.ndarray:
    """Shift each row so that its exponentials sum to one, passing over NaN."""
    logs = logs - np.fmax.reduce(logs, axis=-1, keepdims=True)
    return logs - np.log(np.nansum(np.exp(logs), axis=-1, keepdims=True))


@dataclass(frozen=True)
class Closure:
    """From amounts to log shares."""

    def forward(self, rows: np.ndarray) -> Mapped:
        with np.errstate(divide="ignore"):
            return close_logs(np.log(rows)), 0.0

    def inverse(self, rows: np.ndarray) -> np.ndarray:
        return np.exp(rows)


@dataclass(frozen=True)
class Counts(Closure):
    """From counts to rough log shares, for starts and checks; the model reads the counts."""

    # All parts together get this much more. Half a count each would make depth look like a cluster.
    added: float = 0.02

    def forward(self, rows: np.ndarray) -> Mapped:
        shares = rows / np.nansum(rows, axis=1, keepdims=True)
        return np.log(shares + self.added / rows.shape[1]), 0.0

    def shares(self, values: np.ndarray) -> np.ndarray:
        """The shares that gave these values."""
        return np.maximum(np.exp(values) - self.added / values.shape[1], 0)


@dataclass(frozen=True)
class MinMax:
    """Scales each feature into (0, 1), clipping new rows to the range seen in training."""

    low: np.ndarray
    high: np.ndarray
    margin: float = 0.01

    def forward(self, rows: np.ndarray) -> Mapped:
        unit = np.clip((rows - self.low) / (self.high - self.low), 0, 1)
        return self.margin + (1 - 2 * self.margin) * unit, 0.0

    def inverse(self, rows: np.ndarray) -> np.ndarray:
        return rows  # Closure has lost each row's total, so rows stay shares.


@dataclass(frozen=True)
class LogRatios:
    """From log shares to isometric log-ratios in the Helmert basis."""

    def forward(self, rows: np.ndarray) -> Mapped:
        parts = rows.shape[1]
        return rows @ linalg.helmert(parts).T, -rows.sum(1) - np.log(parts) / 2

    def inverse(self, rows: np.ndarray) -> np.ndarray:
        return close_logs(rows @ linalg.helmert(rows.shape[1] + 1))


@dataclass(frozen=True)
class Softmax:
    """From real numbers to log shares of one more part: the inverse of ``LogRatios``."""

    def forward(self, rows: np.ndarray) -> Mapped:
        logs = LogRatios().inverse(rows)
        return logs, logs.sum(1) + np.log(logs.shape[1]) / 2

    def inverse(self, rows: np.ndarray) -> np.ndarray:
        return LogRatios().forward(rows)[0]


@dataclass(frozen=True)
class Whiten:
    """Centres and decorrelates, with the correlations shrunk by Ledoit and Wolf's rule."""

    mean: np.ndarray
    matrix: np.ndarray

    @classmethod
    def standardising(cls, rows: np.ndarray) -> Self:
        """Centre and scale each column on its own."""
        return cls(rows.mean(0), np.diag(SPREAD / rows.std(0)))

    @classmethod
    def fit(cls, rows: np.ndarray, most_clusters: int = 1) -> Self:
        """Whiten the spread within up to ``most_clusters`` clusters.

        Whitening all rows together would squash each cluster along the line that separates them,
        into a shape that a component with independent parts cannot take.
        """
        mean, sd = rows.mean(0), np.maximum(rows.std(0), np.finfo(float).tiny ** 0.25)
        z = (rows - mean) / sd
        if (centres := cluster_centres(z, most_clusters)) is None:
            root = _decorrelating(z)
        else:
            spread = z - centres
            own = np.sqrt(spread.var(0) + TIGHTEST)
            root = _decorrelating(spread / own) / own[:, None]
            root /= np.sqrt((z @ root).var(0).mean())
        return cls(mean, SPREAD * root / sd[:, None])

    def forward(self, rows: np.ndarray) -> Mapped:
        return (rows - self.mean) @ self.matrix, float(np.linalg.slogdet(self.matrix)[1])

    def inverse(self, rows: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.matrix.T, rows.T).T + self.mean


def _decorrelating(z: np.ndarray) -> np.ndarray:
    """The inverse square root of the shrunk covariance of standardised rows."""
    from sklearn.covariance import ledoit_wolf

    values, vectors = np.linalg.eigh(ledoit_wolf(z, assume_centered=True)[0])
    return (vectors / np.sqrt(np.maximum(values, 1e-8))) @ vectors.T


@dataclass(frozen=True)
class Softplus:
    """From whitened to positive numbers: a shift of four deviations, bent to stay above zero."""

    shift: float = 4.0

    def forward(self, rows: np.ndarray) -> Mapped:
        x = rows / SPREAD + self.shift
        logs = np.where(x < -30, x, np.log(np.logaddexp(0, np.maximum(x, -30))))
        return logs, (special.log_expit(x) - np.log(SPREAD)).sum(1)

    def inverse(self, rows: np.ndarray) -> np.ndarray:
        positive = np.exp(rows)
        return (rows + positive + np.log(special.exprel(-positive)) - self.shift) * SPREAD


@dataclass(frozen=True)
class Ratios:
    """From log shares to the logarithms of their ratios to one part."""

    reference: int

    def forward(self, rows: np.ndarray) -> Mapped:
        below = rows[:, self.reference]
        return np.delete(rows, self.reference, axis=1) - below[:, None], -rows.shape[1] * below

    def inverse(self, rows: np.ndarray) -> np.ndarray:
        return close_logs(np.insert(rows, self.reference, 0.0, axis=1))


@dataclass(frozen=True)
class SoftShares:
    """From log shares to real numbers that are linear in the shares, except near zero.

    Each share becomes ``y + knee * log y``, less the same for the reference part. A Gaussian on
    the shares themselves would put mass outside the simplex.
    """

    reference: int
    knee: np.ndarray

    def forward(self, rows: np.ndarray) -> Mapped:
        soft = np.exp(rows) + self.knee * rows
        log_slope = np.logaddexp(0, np.log(self.knee) - rows)
        jacobian = log_slope.sum(1) + np.logaddexp.reduce(-log_slope, axis=1)
        return np.delete(soft - soft[:, [self.reference]], self.reference, axis=1), jacobian

    def inverse(self, rows: np.ndarray) -> np.ndarray:
        soft = np.insert(rows, self.reference, 0.0, axis=1)
        # Newton's method finds the shift at which the shares sum to one. Their sum is convex in
        # it, and this start has the largest share at one, so the steps only descend.
        soft += 1 - soft.max(1, keepdims=True)
        for _ in range(100):
            omega = special.wrightomega(soft / self.knee - np.log(self.knee))
            excess = (self.knee * omega).sum(1, keepdims=True) - 1
            if np.abs(excess).max(initial=0) < 1e-13:
                break
            soft -= excess / (omega / (1 + omega)).sum(1, keepdims=True)
        return close_logs(soft / self.knee - omega)
