"""Simulations and reference densities that share no code with the package."""

import numpy as np
from scipy import special

from ssdmm.models.blueprint import Blueprint
from ssdmm.models.families import Structure
from ssdmm.models.priors import Priors
from ssdmm.models.sample import Sample

PAPER = {"correlation": "none", "tails": "light"}
QUICK = {"draws": 300, "chains": 2, "n_jobs": 1, "n_init": 4, "patience": 0}


def ssd_logpdf(y, alpha, lam, a):
    """Equation 3 of the paper, as it is printed."""
    total, parts = alpha.sum(-1), y.shape[-1]
    a = np.asarray(a, float)[..., None]
    return (
        special.gammaln(total)
        - special.gammaln(alpha).sum(-1)
        - (parts - 1) * np.log(a[..., 0])
        + (-alpha / a * np.log(lam) + (alpha / a - 1) * np.log(y)).sum(-1)
        - total * np.log(((y / lam) ** (1 / a)).sum(-1))
    )


def clusters(rows=300, parts=4, components=2, seed=0):
    """Separated compositions, their components and the true parameters."""
    rng = np.random.default_rng(seed)
    lam = np.ones((components, parts))
    for k in range(components):
        lam[k, k % parts] = 12.0 if k < parts else 1 / 12
    truth = {
        "weights": np.arange(2 * components, components, -1.0),
        "alpha": rng.uniform(6, 14, (components, parts)),
        "lam": lam / lam.sum(1, keepdims=True),
        "a": rng.uniform(0.7, 1.1, components),
    }
    truth["weights"] /= truth["weights"].sum()
    z = rng.choice(components, rows, p=truth["weights"])
    y = truth["lam"][z] * rng.gamma(truth["alpha"][z]) ** truth["a"][z, None]
    return y / y.sum(1, keepdims=True), z, truth


def target_of(name, values, components, priors=None, **structure):
    """The target for rows that are already in a family's space."""
    blueprint = Blueprint(name, Sample(values), {}, (priors or Priors()).stated())
    return blueprint.target(Structure(name, **structure), components)


def simplex_grid(step=0.1, reach=12):
    """Points of the three-part simplex, and the area that each stands for."""
    axis = np.arange(-reach, reach, step)
    ratios = np.stack(np.meshgrid(axis, axis, [0.0]), axis=-1).reshape(-1, 3)
    points = special.softmax(ratios, axis=1)
    return points, points.prod(1) * step**2
