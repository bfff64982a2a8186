"""What the training rows were like: how strange one new row is, and whether a batch differs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats
from sklearn.utils.extmath import randomized_svd

CLIP = 4.0  # standard deviations; one wild feature must not decide anything
NOVEL = 0.99

_AXES = 24  # of large variance, which would drown out the others; at most one for 5 patients
_MOST_ROWS = 1500  # More would change the reference by less than its own noise.
_FOLDS = 5
_FEWEST = 5  # rows of a class at a site, for a mean of their own that reveals no single row
_TAIL = 0.9  # Beyond this quantile the distances are too few to rank, and a tail is fitted.
_ALARM = 0.002  # the nominal rate of false alarms; heavy tails raise it to about 1%
_NEGLIGIBLE = 0.1  # SDs of a feature; a large batch would reveal even a harmless shift


class Shift(NamedTuple):
    """Whether a batch differs by more than chance and prevalence explain, and by how many SDs."""

    noticed: bool
    size: float


@dataclass(frozen=True)
class Scaling:
    """Standardises columns, and ignores those that are constant."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Scaling":
        """Return the scaling of some rows."""
        mean, spread = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
        return cls(mean, np.where(spread > 1e-6 * np.abs(mean) + 1e-12, spread, np.inf))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        z = values - self.mean
        z /= self.scale
        return z.clip(-CLIP, CLIP, out=z)


@dataclass(frozen=True)
class Reference:
    """The means of each class at each site, and how far held-out rows fall from them.

    Distances are taken after shrinking the leading ``axes`` to the spread of the next.
    """

    scaling: Scaling
    axes: np.ndarray  # scaled so that ``z - z @ axes @ axes.T`` shrinks them
    means: np.ndarray
    classes: np.ndarray  # the mean of each class over all sites
    patients: np.ndarray  # behind each mean
    distances: np.ndarray  # sorted logarithms of held-out squared distances to the nearest mean
    variance: float  # a held-out row's mean squared distance from its own mean
    dimensions: float  # the degrees of freedom of that distance
    clustering: float  # how many times the variance of a mean exceeds that of independent rows

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        labels: np.ndarray,
        patients: np.ndarray,
        sites: np.ndarray,
        fresh: np.ndarray,
    ) -> "Reference":
        """Describe some rows, whose labels, patients and sites count from 0.

        Features that were trained on a row make it look typical, so only the ``fresh`` rows are
        used, unless they are too few.
        """
        if not fresh.all() and np.bincount(labels[fresh]).min() >= _FEWEST:
            values, labels, patients, sites = (a[fresh] for a in (values, labels, patients, sites))
        rng = np.random.default_rng(0)
        scaling, cells = Scaling.of(values), _cells(labels, sites)
        z = scaling(values)
        means = _means(z, cells)
        behind = np.array([_effective(patients[cells == cell]) for cell in range(len(means))])
        order = rng.permutation(patients.max() + 1)[patients]
        kept = np.argsort(order, kind="stable")[:_MOST_ROWS]
        z, cells, patients = z[kept], cells[kept], patients[kept]
        count = min(_AXES, len(np.unique(patients)) // 5, z.shape[1] - 1)
        fold = np.unique(order[kept], return_inverse=True)[1] % _FOLDS
        errors, nearest = np.empty_like(z), np.empty(len(z))
        for held in (fold == number for number in np.unique(fold)):
            centres = _means(z[~held], cells[~held], means)
            axes = _shrinking_axes(z[~held] - centres[cells[~held]], count)
            rows, centres = _shrunk(z[held], axes), _shrunk(centres, axes)
            errors[held], nearest[held] = rows - centres[cells[held]], _nearest(rows, centres)
        products, same = errors @ errors.T, patients[:, None] == patients
        variance = max(float(np.trace(products)) / len(z), 1e-12)
        apart = float(np.mean(products[~same] ** 2)) if not same.all() else variance**2
        return cls(
            scaling,
            _shrinking_axes(z - means[cells], count).astype(np.float32),
            means,
            _means(scaling(values), labels),
            behind,
            np.sort(np.log(nearest + 1e-12)),
            variance,
            float(np.clip(variance**2 / max(apart, 1e-30), 1, z.shape[1])),
            max(float(products[same].sum()) / len(z) / variance, 1.0),
        )

    def novelty(self, values: np.ndarray) -> np.ndarray:
        """Return the share of held-out training rows that were less strange than each row."""
        rows = _shrunk(self.scaling(values), self.axes)
        found = np.log(_nearest(rows, _shrunk(self.means, self.axes)) + 1e-12)
        ranks = np.arange(1, len(self.distances) + 1) / (len(self.distances) + 1)
        knee = np.interp(_TAIL, ranks, self.distances)
        excess = max(
            np.mean(self.distances[self.distances >= knee] - knee), self.distances.std() / 4
        )
        tail = 1 - (1 - _TAIL) * np.exp(-(found - knee).clip(0) / max(excess, 1e-6))
        return np.where(found > knee, tail, np.interp(found, self.distances, ranks, left=0))

    def compare(self, values: np.ndarray) -> Shift:
        """Test a batch's mean against the nearest mix of the training means.

        The statistic is Bai and Saranadasa's (1996), with Box's chi-square approximation. A batch
        also differs if too many of its rows are novel, which is all that one row can show.
        """
        rows, means = _shrunk(self.scaling(values), self.axes), _shrunk(self.means, self.axes)
        count, centre = len(rows), rows.mean(axis=0)
        # The last, heavy equation makes the shares sum to one.
        weight = 1e3 * (np.abs(means).max() + 1) * np.sqrt(means.shape[1])
        equations = np.vstack([means.T, np.full(len(means), weight)])
        shares = optimize.nnls(equations, np.r_[centre, weight])[0]
        gap = float(np.sum((centre - shares @ means) ** 2))
        spread = max(self.variance, rows.var(axis=0, ddof=1).sum() if count > 1 else 0)
        chance = spread * min(self.clustering / count, 1)
        chance += self.variance * float(shares**2 @ (1 / self.patients))
        size = float(np.sqrt(max(gap - chance, 0) / self.variance))
        limit = stats.chi2.isf(_ALARM, self.dimensions) / self.dimensions
        novel = int(np.sum(self.novelty(values) > NOVEL))
        if count == 1:
            return Shift(bool(novel), size)
        # A 99th percentile learnt from a hundred rows may be the 96th.
        many = stats.binom.sf(novel - 1, count, 0.04) < _ALARM
        return Shift(bool(many or (gap > limit * chance and size > _NEGLIGIBLE)), size)

    def moved(self, values: np.ndarray, shares: np.ndarray) -> "Reference":
        """Return the reference of a new site, from its rows and its prevalence.

        The differences between the classes are kept, since a batch says little about them.
        """
        z, count = self.scaling(values), len(values)
        means = self.classes + z.mean(axis=0) - shares @ self.classes
        nearest = _nearest(_shrunk(z, self.axes), _shrunk(means, self.axes))
        # Each row drew the mean towards itself; a new row does not.
        found = np.log(nearest * (count + 1) / max(count - 1, 1) + 1e-12)
        rise = float(np.mean(found) - np.mean(self.distances))
        return replace(
            self,
            means=means,
            patients=np.full(len(means), count / self.clustering / len(means)),
            distances=self.distances + rise,
            variance=self.variance * float(np.exp(rise)),
        )


def _cells(labels: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Number each class at each site, pooling the sites where it has few rows."""
    _, cells, sizes = np.unique(
        np.c_[labels, sites], axis=0, return_inverse=True, return_counts=True
    )
    own = np.where(sizes[cells] >= _FEWEST, sites, -1)
    _, cells, sizes = np.unique(np.c_[labels, own], axis=0, return_inverse=True, return_counts=True)
    largest = np.array([np.bincount(cells[labels == c]).argmax() for c in range(labels.max() + 1)])
    return np.unique(
        np.where(sizes[cells] >= _FEWEST, cells, largest[labels]), return_inverse=True
    )[1]


def _means(z: np.ndarray, cells: np.ndarray, fallback: np.ndarray | None = None) -> np.ndarray:
    means = np.zeros((cells.max() + 1, z.shape[1])) if fallback is None else fallback.copy()
    for cell in np.unique(cells):
        means[cell] = z[cells == cell].mean(axis=0)
    return means


def _effective(patients: np.ndarray) -> float:
    """Return how many independent rows these are worth, if a patient's rows were all alike."""
    return len(patients) ** 2 / float(np.sum(np.bincount(patients) ** 2))


def _shrinking_axes(errors: np.ndarray, count: int) -> np.ndarray:
    if not 0 < count < len(errors):
        return np.zeros((errors.shape[1], 0))
    _, sizes, axes = randomized_svd(errors, count + 1, n_iter=3, random_state=0)
    sizes = sizes + 0.01 * sizes[0] + 1e-12  # Columns that repeat others leave no spread to match.
    return axes[:-1].T * np.sqrt(1 - sizes[-1] / sizes[:-1])


def _shrunk(z: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return z - z @ axes @ axes.T


def _nearest(rows: np.ndarray, means: np.ndarray) -> np.ndarray:
    return np.min([np.sum((rows - mean) ** 2, axis=1) for mean in means], axis=0)
