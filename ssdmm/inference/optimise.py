"""Climbing to the nearest peak of a target, and measuring the curvature there."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from ssdmm.models.families.base import Conjugate
from ssdmm.models.target import Target
from ssdmm.tasks import in_threads

type Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

# No direction is taken to be wider than this: a flat one would send samplers far astray.
_WIDEST = 5.0


@dataclass
class Peak:
    """A local maximum.

    ``roots`` are square roots of rough covariances, for the weights and then each component: a
    root's rows are directions of one standard deviation.
    """

    position: np.ndarray
    height: float
    log_mass: float
    shares: np.ndarray
    roots: list[np.ndarray]
    converged: bool
    joined: bool = False  # Whether it is a shoulder of a heavier peak.


def refine_root(
    objective: Objective, point: np.ndarray, root: np.ndarray, cores: int = 1
) -> np.ndarray:
    """A root of the inverse Hessian, by differences of gradients along a rough root's rows."""
    step, base = 1e-3, objective(point)[1]
    slopes = in_threads(lambda row: objective(point + step * row)[1], root, cores)
    hessian = (base - np.reshape(slopes, root.shape)) @ root.T / step
    if not np.isfinite(hessian).all():
        return root
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2 + root @ root.T / _WIDEST**2)
    return (vectors / np.sqrt(np.maximum(np.abs(values), 1e-2))).T @ root


def block_roots(
    target: Target, position: np.ndarray, previous: list[np.ndarray] | None
) -> list[np.ndarray]:
    """Roots for the weights and each component, with the rows' memberships held fixed."""
    head = target.components - 1
    theta, shares = target.split(position)[1], target.memberships(position)
    previous = previous or [0.1 * np.eye(size) for size in (head, *map(len, theta))]

    def of_weights(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = target(np.concatenate([x, position[head:]]))
        return value, gradient[:head]

    return [refine_root(of_weights, position[:head], previous[0]) if head else previous[0]] + [
        refine_root(target.component(k, shares[k]), theta[k], previous[k + 1])
        for k in range(target.components)
    ]


def climb(
    target: Target,
    position: np.ndarray,
    rounds: int = 8,
    tolerance: float = 1e-2,
    known: list[np.ndarray] | None = None,
) -> Peak:
    """L-BFGS in coordinates whitened by the curvature, which is measured anew every few steps.

    It stops where a Newton step would gain less than about ``tolerance``. ``known`` roots, from
    near the peak, spare the first measurement.
    """
    if isinstance(target.family, Conjugate):
        return _climb_by_em(target, target.family, position, 25 * rounds, tolerance)
    roots, height = known or block_roots(target, position, None), -np.inf
    for attempt in range(rounds):
        before = height
        position, height, slope = _leg(target, position, roots, attempt + bool(known), tolerance)
        # Only curvature from near the peak can tell that the slope is small.
        near = height - before < 100 * tolerance if attempt else bool(known)
        converged = near and slope < tolerance
        if converged or not np.isfinite(height):
            break
        roots = block_roots(target, position, roots)
    log_volume = sum(np.linalg.slogdet(root)[1] for root in roots)
    shares = target.memberships(position)
    return Peak(position, height, height + log_volume, shares, roots, converged)


def _leg(
    target: Target, start: np.ndarray, roots: list[np.ndarray], attempt: int, tolerance: float
) -> tuple[np.ndarray, float, float]:
    head, first, rest = len(roots[0]), roots[0], np.stack(roots[1:])
    by_component = (len(rest), 1, -1)
    level = target(start)[0]

    def place(z: np.ndarray) -> np.ndarray:
        moves = z[head:].reshape(by_component) @ rest
        return start + np.concatenate([z[:head] @ first, moves.ravel()])

    def descent(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = target(place(z))
        if not np.isfinite(value + gradient.sum()):
            return 1e12, np.zeros_like(z)
        pulls = gradient[head:].reshape(by_component) @ rest.mT
        return level - value, -np.concatenate([first @ gradient[:head], pulls.ravel()])

    if not np.isfinite(level):
        return start, -np.inf, np.inf
    gtol = 0.5 * np.sqrt(tolerance / len(start))
    options = {"maxiter": 12 + 20 * attempt, "gtol": gtol, "ftol": 1e-14, "maxcor": 15}
    found = optimize.minimize(
        descent, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options
    )
    return place(found.x), level - found.fun, found.jac @ found.jac / 2


def _climb_by_em(
    target: Target, family: Conjugate, position: np.ndarray, steps: int, tolerance: float
) -> Peak:
    height, converged = -np.inf, False
    priors = [target.priors_of(k) for k in range(target.components)]
    for _ in range(steps):
        shares = target.memberships(position)
        counts = shares.sum(1) + target.concentration
        theta = [
            family.pack(family.maximise(target.values, share, prior))
            for share, prior in zip(shares, priors, strict=True)
        ]
        position = target.join(np.log(counts), np.array(theta))
        before, height = height, target(position)[0]
        if converged := height - before < tolerance / 10:
            break
    # Curvature is costly to measure over so many parameters, so the volume is that of BIC.
    log_volume = -len(theta[0]) / 2 * np.log(counts + family.columns).sum()
    return Peak(position, height, height + log_volume, shares, [], converged)
