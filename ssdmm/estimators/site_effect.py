"""What a new site does to a classifier's log odds, and how common each class is there.

At home, the held-out log odds of each class are about Gaussian, with one covariance. A new site
moves them all, stretches them, and draws the classes together. The size of the shift in the
features says how much of each to expect. A batch's mean cannot tell a move from a change of
prevalence, so the posterior keeps both, and their doubt widens every interval. Labels, or a known
prevalence, settle it. This is the label-shift model of Saerens, Latinne and Decaestecker (2002),
with the scores' own shift added.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from ssdmm.estimators.discriminant import DRAWS, contrasts

_STEPS = 600  # Chains start from the prior, and settle within 200 steps even with 1000 labels.
# Each chain gives this many draws, from its second half. With one, the noise in the mean prevalence
# moved one label in twenty.
_KEPT = 12
_FARTHEST = 5.0  # SDs between two classes; more would be luck, or scores of rows learnt by heart
# The priors, as a part that holds at home too and a part for each SD of shift in the features.
_MOVE = (0.1, 3.0)  # the scale of the move, in SDs of one class; Student's t with 3 degrees
_STRETCH = (0.05, 0.6)  # the SD of the stretch's logarithm
_LOSS = (0.0, 0.6)  # the mean of minus the logarithm of the separation that is kept
_LOSS_DOUBT = (0.08, 0.5)  # and its SD
_NEW_WEIGHTS = 1.5  # the SD of what a site's own weights explain, over that of what none can


@dataclass(frozen=True)
class Separation:
    """The classes' held-out log odds: ``(odds - centre) @ whitening`` is N(``means``, 1)."""

    centre: np.ndarray
    whitening: np.ndarray
    means: np.ndarray

    @classmethod
    def of(cls, odds: np.ndarray, labels: np.ndarray) -> "Separation":
        """Summarise log odds, by row and contrast; every class must be present."""
        means = np.array([odds[labels == c].mean(axis=0) for c in range(odds.shape[1] + 1)])
        errors, centre = odds - means[labels], means.mean(axis=0)
        spread = errors.T @ errors / max(len(odds) - len(means), 1)
        floor = (2 / _FARTHEST) ** 2 * (means - centre).T @ (means - centre) / len(means)
        roots, axes = linalg.eigh(spread)
        roots = np.maximum(roots, np.diag(axes.T @ floor @ axes)).clip(1e-12)
        whitening = axes / np.sqrt(roots)
        return cls(centre, whitening, (means - centre) @ whitening)


@dataclass(frozen=True)
class SiteEffect:
    """Draws of a linear map from home log odds to each class's log likelihood at a site.

    ``shares`` are the draws of the classes' prevalence there. ``errors`` says how far each of a
    classifier's own draws moves the site's mean log odds; the site's move already covers that.
    """

    slopes: np.ndarray  # by draw, contrast and class
    intercepts: np.ndarray  # by draw and class
    shares: np.ndarray
    errors: np.ndarray

    def centred(self, errors: np.ndarray | None) -> "SiteEffect":
        """Return the effect with a classifier's ``errors``, if it has draws."""
        return self if errors is None else replace(self, errors=errors)

    def chances(self, odds: np.ndarray, shares: np.ndarray | None = None) -> np.ndarray:
        """Return probabilities by draw, row and class; ``odds`` may have draws of their own."""
        prior = np.log(self.shares if shares is None else shares)
        if odds.ndim == 3:
            odds = np.tile(odds, (len(self.slopes) // len(odds), 1, 1))
        return special.softmax(odds @ self.slopes + (self.intercepts + prior)[:, None], axis=-1)


def infer_site(
    separation: Separation,
    odds: np.ndarray,
    labels: np.ndarray,
    shift: float,
    shares: np.ndarray,
    known: bool = False,
) -> SiteEffect:
    """Return the posterior, given a batch's log odds and its labels (-1 where there is none).

    ``shift`` is ``Shift.size``. ``shares`` is the prevalence if it is ``known``, and otherwise its
    prior mean.
    """
    scores = (odds - separation.centre) @ separation.whitening
    site = _Site(separation.means, scores, labels, shift, shares, known)
    rng = np.random.default_rng(0)  # The same batch always gets the same answer.
    centres, spread, prevalence = site.unpack(_sample(site, rng))
    slopes = separation.whitening @ centres.mT / spread[:, None, None] ** 2
    intercepts = -0.5 * np.sum(centres**2, axis=-1) / spread[:, None] ** 2
    intercepts -= separation.centre @ slopes
    return SiteEffect(slopes, intercepts, prevalence, np.zeros((DRAWS, odds.shape[1])))


def learn_weights(
    separation: Separation, z: np.ndarray, odds: np.ndarray, labels: np.ndarray, shift: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a site's own weights on centred features, to add to the log odds, and the new odds.

    They are the posterior mean of a linear regression on what the home odds leave unexplained in
    the labelled rows. Those rows get their leave-one-out odds (Rasmussen and Williams 2006,
    section 5.4.2), so that the weights do not flatter the site's separation.
    """
    known, shift = labels >= 0, min(shift, 1.0)
    if len(np.unique(labels[known])) < 2:
        return np.zeros((z.shape[1], odds.shape[1])), odds
    scores, targets = odds @ separation.whitening, separation.means[labels[known]]
    between = np.mean(separation.means**2) * np.exp(-2 * _LOSS[1] * shift)
    # What a score of one SD says about the class, if the site keeps the expected separation.
    slope = np.sqrt(
        between / (1 + between) * targets.var(axis=0).sum() / max(scores.var(axis=0).sum(), 1e-12)
    )
    left = targets - slope * scores[known]
    prior = (_NEW_WEIGHTS * shift) ** 2 / max(np.mean(np.sum(z**2, axis=1)), 1e-12)
    # The added constant is a free intercept.
    inverse = linalg.inv(prior * z[known] @ z[known].T + np.eye(len(left)) + 100)
    dual = inverse @ (left := left - left.mean(axis=0))
    to_odds = linalg.inv(separation.whitening) / max(slope, 1e-3)
    weights = prior * z[known].T @ dual @ to_odds
    own = prior * np.sum(z[known] * (z[known].T @ inverse).T, axis=1) / np.diag(inverse)
    updated = odds + z @ weights
    updated[known] -= own[:, None] * dual @ to_odds
    return weights, updated


class _Site:
    """The posterior density of the stretch, the separation kept, the move and the prevalence."""

    def __init__(
        self,
        means: np.ndarray,
        scores: np.ndarray,
        labels: np.ndarray,
        shift: float,
        shares: np.ndarray,
        known: bool,
    ) -> None:
        self.means, self.shares, self.known = means, shares, known
        self.size, self.basis = means.shape[1], contrasts(len(means))
        # Past one SD the batch is simply another kind of data, and a larger shift says no more.
        self.move, self.stretch, self.loss, self.loss_doubt = (
            base + rise * min(shift, 1.0) for base, rise in (_MOVE, _STRETCH, _LOSS, _LOSS_DOUBT)
        )
        # As flat as a Dirichlet with this mean can be, without piling up at zero.
        self.concentration = shares * max(len(shares), 0.5 / shares.min())
        groups = [scores[labels == c] for c in (*range(len(means)), -1)]
        self.counts = np.array([len(group) for group in groups])
        self.averages = np.array([group.sum(axis=0) / max(len(group), 1) for group in groups])
        self.scatter = [(g - m).T @ (g - m) for g, m in zip(groups, self.averages, strict=True)]
        self.middle = scores.mean(axis=0)

    def start(self, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal((DRAWS, 2 + self.size))
        shares = np.log(rng.dirichlet(self.concentration + 1, DRAWS)) @ self.basis
        columns = [self.stretch * noise[:, 0], self.loss_doubt * noise[:, 1] - self.loss]
        columns.append(self.middle + 0.3 * noise[:, 2:])
        return np.column_stack(columns if self.known else [*columns, shares])

    def unpack(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the classes' means, their SD and their shares.

        A point holds the site's overall mean, not its move: a batch pins that down whatever the
        prevalence, so the posterior has no narrow ridge.
        """
        spread, kept = np.exp(points[:, :2].T)
        shares = np.tile(self.shares, (len(points), 1))
        if not self.known:
            shares = special.softmax(points[:, 2 + self.size :] @ self.basis.T, axis=1)
        apart = (spread * kept)[:, None, None] * (self.means - (shares @ self.means)[:, None])
        return points[:, None, 2 : 2 + self.size] + apart, spread, shares.clip(1e-300)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        centres, spread, shares = self.unpack(points)
        move = np.sum(centres.mean(axis=1) ** 2, axis=1) / self.move**2
        density = -(3 + self.size) / 2 * np.log1p(move / 3) + np.log(shares) @ self.concentration
        density -= (points[:, 0] / self.stretch) ** 2 / 2
        density -= ((points[:, 1] + self.loss) / self.loss_doubt) ** 2 / 2

        counts, unlabelled = self.counts[:-1], self.counts[-1]
        squares = np.sum((centres - self.averages[:-1]) ** 2, axis=-1) @ counts
        squares += sum(np.trace(scatter) for scatter in self.scatter[:-1])
        density -= squares / (2 * spread**2) + counts.sum() * self.size * points[:, 0]
        # Labelled rows show the prevalence if they were picked at random, and not if they were
        # picked by class, when any counts are as likely as any others. Each gets even odds.
        by_class = special.gammaln(counts + 1).sum() + special.gammaln(len(counts))
        by_class -= special.gammaln(counts.sum() + len(counts))
        density += np.logaddexp(np.log(shares) @ counts, by_class if unlabelled else -np.inf)

        # Only the mean and covariance of unlabelled scores are used. Their shape would seem to
        # reveal the classes, but real scores are skewed, and it would do so with false precision.
        middle = points[:, 2 : 2 + self.size]
        apart, gap = centres - middle[:, None], middle - self.averages[-1]
        covariance = apart.mT * shares[:, None] @ apart
        covariance += spread[:, None, None] ** 2 * np.eye(self.size)
        scatter = self.scatter[-1] + unlabelled * gap[:, :, None] * gap[:, None]
        misfit = np.trace(np.linalg.solve(covariance, scatter), axis1=1, axis2=2)
        return density - (misfit + unlabelled * np.linalg.slogdet(covariance)[1]) / 2


def _sample(site: _Site, rng: np.random.Generator) -> np.ndarray:
    """Run ``DRAWS`` chains side by side, by differential evolution (ter Braak 2006)."""
    points = site.start(rng)
    densities, half = site(points), DRAWS // 2
    steps, kept = _STEPS * site.size, []
    for step in range(steps):
        # Each half moves along differences in the other, which keeps the chains reversible.
        moving = np.arange(half) + half * (step % 2)
        pairs = points[rng.integers(half, size=(2, half)) + half * (1 - step % 2)]
        length = 2.38 / np.sqrt(2 * points.shape[1]) * rng.uniform(0.2, 1.2, (half, 1))
        proposed = points[moving] + length * (pairs[0] - pairs[1])
        proposed[:, :2] = proposed[:, :2].clip(-8, 8)
        found = site(proposed)
        taken = np.log(rng.random(half)) < found - densities[moving]
        points[moving[taken]], densities[moving[taken]] = proposed[taken], found[taken]
        if step >= steps // 2 and (step + 1) % (steps // 2 // _KEPT) == 0:
            kept.append(points.copy())
    return np.concatenate(kept)
