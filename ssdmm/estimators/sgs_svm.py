"""The classifier of SGS: min-max scaling, a kernel SVM, and calibrated probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.svm import SVC

from ssdmm.errors import InputError
from ssdmm.estimators.discriminant import contrasts
from ssdmm.estimators.site_effect import Separation
from ssdmm.features.networks.base import TrainingSet
from ssdmm.folds import inner_folds

KERNELS = ("gaussian", "linear")
WIDTHS = ("density", "median", "grid")
GRID = 2.0 ** np.arange(-2, 2.5, 0.5)
NEAR_COPY = 0.1
# Past this many rows no square matrix is held: widths use a sample, and libsvm its own kernel.
MATRIX_ROWS = 6000


@dataclass(frozen=True)
class KernelMachine:
    """A fitted SVM: one decision function for two classes, otherwise one for each class."""

    kernel: str
    sigma: float
    centre: np.ndarray
    span: np.ndarray
    vectors: np.ndarray
    coefficients: np.ndarray
    intercepts: np.ndarray
    slope: float
    offsets: np.ndarray
    separation: Separation | None = None  # of the held-out rows, if they hold every class

    def logits(self, features: np.ndarray) -> np.ndarray:
        """Return calibrated log probabilities by row and class, up to a constant in each row."""
        similarity = _gram(
            (features - self.centre) / self.span, self.vectors, self.kernel, self.sigma
        )
        return (
            self.slope * _by_class(similarity @ self.coefficients + self.intercepts) + self.offsets
        )


def density_width(squared: np.ndarray, dimensions: int) -> float:
    """Return the kernel width from local density, given squared distances between all samples.

    This is our reading of section 3.2 of the SGS paper; ``docs/sgs.md`` gives the formulas.
    """
    c = median_width(squared) ** 2
    density = np.exp(-squared / c).sum(axis=1)
    from_sparsest = squared[density.argmin()]
    nearest = np.min(from_sparsest, where=from_sparsest > NEAR_COPY * c, initial=np.inf)
    widths = np.sqrt(nearest if np.isfinite(nearest) else c) * (density.min() / density) ** (
        1 / dimensions
    )
    return float(widths.mean())


def median_width(squared: np.ndarray) -> float:
    """Return the median distance between samples that differ."""
    apart = squared[np.triu(squared > 1e-9, 1)]
    return float(np.sqrt(np.median(apart))) if apart.size else 1.0


def check_settings(kernel: str, width: str | float, cost: float) -> None:
    """Refuse settings that ``fit_machine`` cannot use, before any network is trained."""
    if kernel not in KERNELS:
        raise InputError(f"kernel must be {' or '.join(KERNELS)}, not {kernel!r}.")
    if not (width in WIDTHS if isinstance(width, str) else 0 < width < np.inf):
        raise InputError(f"width must be {', '.join(WIDTHS)} or a number above 0, not {width!r}.")
    if not 0 < cost < np.inf:
        raise InputError(f"C must be above 0, not {cost!r}.")


def fit_machine(
    data: TrainingSet, kernel: str, width: str | float, cost: float, seed: int
) -> KernelMachine:
    """Fit the SVM to all rows, and its calibration to decisions on rows that were held out.

    A trained network has learnt its training rows, so then only its validation rows tell the
    truth about new patients. Otherwise every row takes a turn.
    """
    features, labels = data.features.astype(float), data.labels
    centre, span = features.mean(axis=0), np.ptp(features, axis=0)
    span[span < 1e-9] = np.inf
    # Centring moves the unit cube of min-max scaling, which changes no distance.
    x = (features - centre) / span
    folds = [data.held_out] if data.held_out.any() else inner_folds(labels, data.groups, 5, seed)
    held = np.concatenate([np.flatnonzero(fold) for fold in folds] or [np.zeros(0, int)])
    prior = np.log(np.bincount(labels) / len(labels))

    def attempt(sigma: float) -> tuple[float, KernelMachine]:
        gram = _gram(x, x, kernel, sigma) if len(x) <= MATRIX_ROWS else None
        decisions = [np.zeros((0, len(prior)))]
        for fold in [*folds, np.zeros(len(x), bool)]:
            support, coefficients, intercepts = _solve(x, gram, labels, ~fold, kernel, sigma, cost)
            if fold.any():
                similarity = _gram(x[fold], x[support], kernel, sigma)
                decisions.append(_by_class(similarity @ coefficients + intercepts))
        loss, slope, offsets = _calibrate(
            np.vstack(decisions), labels[held], len(np.unique(data.groups[held])), prior
        )
        odds = (slope * np.vstack(decisions) + offsets) @ contrasts(len(prior))
        every = len(np.unique(labels[held])) == len(prior)
        separation = Separation.of(odds, labels[held]) if every else None
        return loss, KernelMachine(
            kernel,
            sigma,
            centre,
            span,
            x[support],
            coefficients,
            intercepts,
            slope,
            offsets,
            separation,
        )

    sample = x[np.random.default_rng(seed).permutation(len(x))[:MATRIX_ROWS]]
    squared = euclidean_distances(sample, squared=True)
    if kernel == "linear" or width == "median":
        sigmas = [median_width(squared)]
    elif width == "density":
        sigmas = [density_width(squared, x.shape[1])]
    elif width == "grid":
        sigmas = list(median_width(squared) * (GRID if folds else np.ones(1)))
    else:
        sigmas = [float(width)]
    del sample, squared
    return min(map(attempt, sigmas), key=lambda result: result[0])[1]


def _gram(a: np.ndarray, b: np.ndarray, kernel: str, sigma: float) -> np.ndarray:
    """Return the kernel; the linear one is scaled as the Gaussian's limit, so one C suits both."""
    if kernel == "linear":
        return a @ b.T / sigma**2
    return np.exp(euclidean_distances(a, b, squared=True) / (-2 * sigma**2))


def _solve(
    x: np.ndarray,
    gram: np.ndarray | None,
    labels: np.ndarray,
    use: np.ndarray,
    kernel: str,
    sigma: float,
    cost: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the support rows, and each decision function's coefficients and intercept."""
    rows = np.flatnonzero(use)
    options: dict[str, Any]
    if gram is not None:
        inputs, options = gram[np.ix_(rows, rows)], {"kernel": "precomputed"}
    else:
        name = "linear" if kernel == "linear" else "rbf"
        inputs, options = x[rows] / sigma, {"kernel": name, "gamma": 0.5, "cache_size": 1000}
    classes = [1] if labels.max() == 1 else range(labels.max() + 1)
    coefficients, intercepts = np.zeros((len(x), len(classes))), np.zeros(len(classes))
    for column, label in enumerate(classes):
        svm = SVC(C=cost, class_weight="balanced", **options).fit(inputs, labels[rows] == label)
        coefficients[rows[svm.support_], column] = svm.dual_coef_[0]
        intercepts[column] = svm.intercept_[0]
    support = np.flatnonzero(coefficients.any(axis=1))
    return support, coefficients[support], intercepts


def _by_class(decisions: np.ndarray) -> np.ndarray:
    return decisions * [-0.5, 0.5] if decisions.shape[1] == 1 else decisions


def _calibrate(
    decisions: np.ndarray, labels: np.ndarray, patients: int, prior: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """Return the loss, slope and class offsets of Platt scaling.

    The evidence counts patients, not images, against weak priors: a positive slope near 2 and
    offsets near the log class shares. So a few unlucky patients cannot turn the ranking over.
    """
    truth = np.eye(len(prior))[labels]
    weight = patients / max(len(labels), 1)

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = 2 * np.exp(theta[0]) * decisions
        log_p = special.log_softmax(scaled + prior + theta[1:] / 2, axis=1)
        error = weight * (np.exp(log_p) - truth)
        gradient = np.r_[(error * scaled).sum(), error.sum(axis=0) / 2] + theta
        return theta @ theta / 2 - weight * (truth * log_p).sum(), gradient

    start = np.zeros(len(prior) + 1)
    best = optimize.minimize(loss, start, jac=True, bounds=[(-10, 10)] * len(start))
    return float(best.fun), float(2 * np.exp(best.x[0])), prior + best.x[1:] / 2
