"""Intercepts of a new group given a row of counts, for ``new_groups`` to weigh by importance."""

import numpy as np
from scipy import special, stats

from ssdmm.models.maps import Counts
from ssdmm.models.priors import Linked

# Newton's steps are at most one nat long, so these reach any intercept that the prior allows.
_STEPS = 20


def propose(
    own: Linked,
    counts: np.ndarray,
    values: np.ndarray,
    sd: np.ndarray,
    draws: int,
    dof: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The ``values`` less so many intercepts each, and the log importance weights of those.

    They come from Student's law about the joint peak of the intercepts and the row's log depth,
    under one component's ``own`` parameters. Given the depth, the parts are independent.
    """
    if not sd.any():
        return values[:, None], np.zeros((len(values), 1))
    seen = np.isfinite(values[0])
    base = (own.get("lam", 0.0) + Counts().forward(counts)[0] - values)[:, seen]
    counts, alpha, prior = counts[:, seen], np.exp(own["alpha"][seen]), sd[seen] ** -2
    depth = np.log(counts.sum(1) / (np.exp(base) @ alpha))[:, None]
    peak = np.zeros(base.shape)
    for _ in range(_STEPS):
        p = special.expit(base + depth + peak)
        slope, bend = counts * (1 - p) - alpha * p, (counts + alpha) * p * (1 - p)
        pull, follows = slope - prior * peak, bend / (bend + prior)
        depth_bend = (follows @ prior)[:, None]
        step = (slope - follows * pull).sum(1, keepdims=True) / depth_bend
        peak += np.clip((pull - bend * np.clip(step, -1, 1)) / (bend + prior), -1, 1)
        depth += np.clip(step, -1, 1)
    law = stats.multivariate_t(np.zeros(len(prior)), df=dof)
    z = law.rvs(draws, rng).reshape(draws, -1)
    # The covariance is diagonal but for the depth's direction, which this stretches.
    scale = (bend + prior) ** -0.5
    axis = follows / scale
    length = np.linalg.norm(axis, axis=1, keepdims=True)
    axis, stretch = axis / length, np.sqrt(1 + length**2 / depth_bend)
    along = ((stretch - 1) * (axis @ z.T))[..., None] * axis[:, None]
    effects = peak[:, None] + scale[:, None] * (z + along)
    moved = np.repeat(values[:, None], draws, axis=1)
    moved[..., seen] -= effects
    volume = np.log(scale).sum(1, keepdims=True) + np.log(stretch)
    return moved, stats.norm.logpdf(effects, 0, sd[seen]).sum(-1) - law.logpdf(z) + volume
