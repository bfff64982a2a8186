"""The class odds of Gaussian classes that share one shrunken covariance, with their posterior.

With the covariance ``S + strength * I``, the discriminant is a ridge regression on class codes
followed by a small correction (Hastie, Buja and Tibshirani 1995, "Penalized discriminant
analysis"), so one eigendecomposition serves every strength. Real features are not Gaussian, and
the rows of one patient are not independent. So the strength and the steepness of the odds are
learnt from held-out patients, and the weights are drawn from the sandwich posterior (Müller 2013,
"Risk of Bayesian inference in misspecified models"), which stays true to the spread between
retrainings when the model is wrong.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, sparse, special

DRAWS = 256  # The ends of a 90% interval are then good to a twelfth of its half-width.
STRENGTHS = np.logspace(-2.5, 2, 10)  # in units of a standardised feature's variance
# Prior SDs of the log odds' spread over the rows, and of each class's offset. Both are weak: they
# matter only where the held-out rows are few or are separated perfectly.
_STEEPNESS, _OFFSET = 5.0, 2.0


@dataclass(frozen=True)
class Discriminant:
    """Draws of a linear map from rows to the classes' log odds, in ``contrasts``."""

    weights: np.ndarray  # by draw, feature and contrast
    intercepts: np.ndarray  # by draw and contrast

    def mean(self, z: np.ndarray) -> np.ndarray:
        """Return the posterior mean, by row and contrast."""
        return z @ self.weights.mean(axis=0, dtype=float) + self.intercepts.mean(axis=0)

    def draws(self, z: np.ndarray) -> np.ndarray:
        """Return the log odds by draw, row and contrast."""
        return np.tensordot(z, self.weights, (1, 1)).swapaxes(0, 1) + self.intercepts[:, None]


@dataclass(frozen=True)
class Rows:
    """Standardised training rows. Labels, patients and sites count from 0.

    ``nuisance.T @ nuisance`` is covariance that the rows lack and new ones will have.
    """

    z: np.ndarray
    labels: np.ndarray
    patients: np.ndarray
    sites: np.ndarray
    nuisance: np.ndarray


def contrasts(classes: int) -> np.ndarray:
    """Return an orthonormal basis, by class and contrast, of log odds that sum to zero."""
    return linalg.helmert(classes).T


def fit_discriminant(
    rows: Rows, folds: list[np.ndarray], rng: np.random.Generator
) -> tuple[Discriminant, np.ndarray, float]:
    """Return the posterior, the held-out log odds (NaN outside the folds) and the strength."""
    shares = np.bincount(rows.labels) / len(rows.labels)
    centred = contrasts(len(shares)) - shares @ contrasts(len(shares))
    codes = centred @ linalg.inv(linalg.cholesky(centred.T * shares @ centred))  # white over rows
    z, nuisance, basis = _in_row_space(rows.z, rows.nuisance)
    y, fixed = codes[rows.labels], nuisance.T @ nuisance

    scores = np.full((len(STRENGTHS), *y.shape), np.nan)
    for held in folds:
        ridge = _Ridge(z[~held], y[~held], rows.sites[~held], fixed)
        turned = (z[held] - z[~held].mean(axis=0)) @ ridge.axes
        scores[:, held] = [turned @ ridge.weights(strength) for strength in STRENGTHS]
    scored = np.any(folds, axis=0)
    worth = len(np.unique(rows.patients[scored])) / scored.sum()
    links = [_Link.fit(s[scored], rows.labels[scored], codes, shares, worth) for s in scores]
    counts = _draws_for(np.array([link.loss for link in links]))

    ridge = _Ridge(z, y, rows.sites, fixed)
    turned, weights, intercepts = ridge.z @ ridge.axes, [], []
    held_out = np.zeros_like(y)
    for at in np.flatnonzero(counts):
        link, strength, count = links[at], STRENGTHS[at], counts[at]
        best = ridge.weights(strength)
        fitted = np.where(scored[:, None], _within(scores[at], rows.sites, scored), turned @ best)
        flips = _paired(rng.standard_normal((count // 2, rows.patients.max() + 1)))
        errors = flips[:, rows.patients, None] * (ridge.y - fitted) / len(y)
        noise = np.tensordot(errors, turned, (1, 0)).mT / (ridge.spread + strength)[:, None]
        steepness, offsets = link.draws(count, rng)
        # Adding the two sources of doubt, not multiplying them, keeps the mean at the estimate.
        weights.append((steepness[:, None, None] * best + link.estimate[0] * noise) @ link.turn)
        intercepts.append(offsets + steepness[:, None] * link.start)
        held_out += link.apply(scores[at]) * count / DRAWS
    lift = ridge.axes if basis is None else basis @ ridge.axes
    drawn = np.tensordot(np.concatenate(weights), lift, (1, 1)).mT
    offset = np.concatenate(intercepts) - rows.z.mean(axis=0) @ drawn
    strength = float(np.exp(counts @ np.log(STRENGTHS) / DRAWS))
    return Discriminant(drawn.astype(np.float32), offset), held_out, strength


class _Ridge:
    """The regression of class codes on rows within their sites, in its own principal axes."""

    def __init__(self, z: np.ndarray, y: np.ndarray, sites: np.ndarray, fixed: np.ndarray) -> None:
        self.z, self.y = _within(z, sites), _within(y, sites)
        gram = self.z.T @ self.z / len(z) + fixed
        if np.ptp(sites):
            # What sets the sites apart, beyond their mix of classes, is noise at the next site.
            effects = linalg.lstsq(self.y, self.z)[0]
            means, sizes = _site_means(z - z.mean(axis=0) - (y - y.mean(axis=0)) @ effects, sites)
            gram += means.T * (sizes / len(z)) @ means
        # Single precision halves the time, and its errors are far below the least strength.
        spread, self.axes = linalg.eigh(gram.astype(np.float32), driver="evd")
        self.spread = spread.clip(0)
        self.moment = self.axes.T @ (self.z.T @ self.y) / len(z)

    def weights(self, strength: float) -> np.ndarray:
        return self.moment / (self.spread + strength)[:, None]


@dataclass(frozen=True)
class _Link:
    """From regression scores to log odds: Bayes' rule, with a steepness and offsets of its own."""

    turn: np.ndarray
    start: np.ndarray
    estimate: np.ndarray  # the steepness, then the offsets
    covariance: np.ndarray
    loss: float

    @classmethod
    def fit(
        cls,
        scores: np.ndarray,
        labels: np.ndarray,
        codes: np.ndarray,
        shares: np.ndarray,
        worth: float,
    ) -> "_Link":
        """Fit to held-out scores, each of which counts for ``worth`` of a patient."""
        basis, explained = contrasts(len(codes)), codes[labels].T @ scores / len(labels)
        roots, axes = linalg.eigh(explained + explained.T)
        roots = (roots / 2).clip(0, 0.99)
        turn = axes / (1 - roots) @ axes.T @ codes.T @ basis
        start = -0.5 * ((codes @ axes) ** 2 @ (roots / (1 - roots))) @ basis
        size = max(float(np.sqrt(2 * (scores @ turn).var(axis=0).mean())), 1e-9)
        turn, start = turn / size, start / size
        design = np.dstack(
            [(scores @ turn + start) @ basis.T, np.tile(basis, (len(labels), 1, 1))]
        )  # by row, class and parameter
        centre = np.r_[0, np.log(shares) @ basis]
        precision = np.r_[_STEEPNESS, np.full(len(start), _OFFSET)] ** -2.0
        own = design[np.arange(len(labels)), labels].sum(axis=0)

        def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
            logits, pull = design @ theta, precision * (theta - centre)
            expected = np.einsum("nk,nkp->p", special.softmax(logits, axis=1), design)
            value = worth * (special.logsumexp(logits, axis=1).sum() - own @ theta)
            return value + pull @ (theta - centre) / 2, worth * (expected - own) + pull

        # A steepness below zero would turn the ranking over on the evidence of unlucky folds.
        bounds = [(0.01, None)] + [(None, None)] * len(start)
        best = optimize.minimize(loss, centre + np.eye(len(centre))[0], jac=True, bounds=bounds)
        chances = special.softmax(design @ best.x, axis=1)[..., None]
        spread = np.sqrt(chances) * (design - (chances * design).sum(axis=1, keepdims=True))
        curvature = worth * np.tensordot(spread, spread, ((0, 1), (0, 1))) + np.diag(precision)
        return cls(turn, start, best.x, linalg.inv(curvature), float(best.fun))

    def apply(self, scores: np.ndarray) -> np.ndarray:
        return self.estimate[0] * (scores @ self.turn + self.start) + self.estimate[1:]

    def draws(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        noise = _paired(rng.standard_normal((count // 2, len(self.estimate))))
        drawn = self.estimate + noise @ linalg.cholesky(self.covariance)
        return drawn[:, 0], drawn[:, 1:]


def _draws_for(losses: np.ndarray) -> np.ndarray:
    """Share out the draws, in pairs, by each strength's held-out likelihood."""
    pairs = np.rint(np.cumsum(special.softmax(-losses)) * (DRAWS // 2)).astype(int)
    return 2 * np.diff(pairs, prepend=0)


def _paired(noise: np.ndarray) -> np.ndarray:
    """Antithetic draws have a mean of exactly zero, so the seed cannot move the estimate."""
    return np.concatenate([noise, -noise])


def _in_row_space(
    z: np.ndarray, extra: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """With fewer rows than columns, work in the span of the rows; also return its basis."""
    if len(z) + len(extra) >= z.shape[1]:
        return z, extra, None
    basis, coordinates = linalg.qr(np.vstack([z, extra]).T, mode="economic")
    return coordinates.T[: len(z)], coordinates.T[len(z) :], basis


def _within(values: np.ndarray, sites: np.ndarray, used: np.ndarray | None = None) -> np.ndarray:
    """Take out each site's intercept, under a prior as wide as the spread within a site.

    This is the random-effects transform (Fuller and Battese 1973): a large site loses its whole
    mean, and a site of a few rows only a part.
    """
    if used is not None:
        result = np.full_like(values, np.nan)
        result[used] = _within(values[used], sites[used])
        return result
    centred = values - values.mean(axis=0)
    if np.ptp(sites):
        means, sizes = _site_means(centred, sites)
        centred -= (means * (1 - (1 + sizes) ** -0.5)[:, None])[sites]
    return centred


def _site_means(values: np.ndarray, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sizes = np.bincount(sites)
    members = sparse.csr_array((1 / sizes[sites], (sites, np.arange(len(sites)))))
    return members @ values, sizes
