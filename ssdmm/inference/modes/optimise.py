"""Climbing to the nearest peak of a target."""

from dataclasses import dataclass

import numpy as np

from ssdmm.inference.modes.curvature import Root, block_root
from ssdmm.models.kernels.blocks import Blocks, add_left, add_right
from ssdmm.models.kernels.compiled import inner, jit
from ssdmm.models.kernels.memory import call
from ssdmm.models.target import Target

# Optimisers' penalties: the weight of the prior, and the variance floor (see Target.penalised).
FOR_MODES, FOR_LIKELIHOOD = (1.0, 1e-2), (1e-6, 1e-6)
_MEMORY = 15  # Steps that L-BFGS remembers.


@dataclass(frozen=True, eq=False)
class Peak:
    """A local maximum, with its rows' memberships and the gradients spent on reaching it."""

    position: np.ndarray
    height: float
    shares: np.ndarray
    root: Root
    converged: bool
    cost: int = 0

    @property
    def log_mass(self) -> float:
        """Laplace's approximation from the blocks, up to a constant."""
        return self.height + self.root.log_det


def climb(
    target: Target,
    position: np.ndarray,
    rounds: int = 8,
    tolerance: float = 1e-2,
    known: Root | None = None,
) -> Peak:
    """L-BFGS in coordinates whitened by the curvature, which is measured anew every few steps.

    It stops where a Newton step would gain less than about ``tolerance``. A ``known`` root, from
    near the peak, spares the first measurement.
    """
    root, height, cost = known or block_root(target, position, None), -np.inf, 0
    for attempt in range(rounds):
        # Curvature from far away soon misleads, so the first legs are short.
        before, steps = height, 12 + 20 * (attempt + bool(known))
        position, height, gain, calls = _ascend(
            *target.native, root.shape, root.flat, position, steps, tolerance / 20
        )
        cost += calls + root.cost
        # Only curvature from near the peak can tell that the slope is small.
        near = height - before < 100 * tolerance if attempt else bool(known)
        converged = near and gain < tolerance
        if converged or not np.isfinite(height):
            break
        root = block_root(target, position, root)
    return Peak(position, height, target.memberships(position), root, converged, cost)


@inner
def _dot(one: np.ndarray, other: np.ndarray) -> float:
    total = 0.0
    for j in range(len(one)):
        total += one[j] * other[j]
    return total


@inner
def _direction(
    slope: np.ndarray, moves: np.ndarray, changes: np.ndarray, count: int, out: np.ndarray
) -> None:
    """The two-loop recursion of Nocedal, "Updating quasi-Newton matrices with limited storage"."""
    kept, alphas = min(count, _MEMORY), np.empty(_MEMORY)
    for j in range(len(out)):
        out[j] = slope[j]
    for back in range(kept):
        i = (count - 1 - back) % _MEMORY
        alphas[i] = _dot(moves[i], out)
        for j in range(len(out)):
            out[j] -= alphas[i] * changes[i, j]
    if kept:
        last = changes[(count - 1) % _MEMORY]
        scale = 1.0 / _dot(last, last)
        for j in range(len(out)):
            out[j] *= scale
    for back in range(kept - 1, -1, -1):
        i = (count - 1 - back) % _MEMORY
        beta = alphas[i] - _dot(changes[i], out)
        for j in range(len(out)):
            out[j] += beta * moves[i, j]


@jit
def _ascend(
    function: int,
    data: int,
    blocks: Blocks,
    root: np.ndarray,
    start: np.ndarray,
    steps: int,
    tolerance: float,
) -> tuple[np.ndarray, float, float, int]:
    """The last position, its height, what a Newton step would gain, and the gradients spent."""
    size, count, calls = len(start), 0, 1
    x, trial, gradient = start.copy(), start.copy(), np.empty(size)
    slope, fresh, direction, line = np.zeros(size), np.zeros(size), np.empty(size), np.empty(size)
    # Each pair is scaled so that its product is one.
    moves, changes = np.empty((_MEMORY, size)), np.empty((_MEMORY, size))
    height = call(function, data, x, gradient)
    add_right(blocks, root, gradient, 1.0, slope)
    if not np.isfinite(height + _dot(slope, slope)):
        return x, -np.inf, np.inf, calls
    for _ in range(steps):
        _direction(slope, moves, changes, count, direction)
        rise = _dot(direction, slope)
        if max(rise, _dot(slope, slope)) < 2 * tolerance:
            break
        line.fill(0.0)
        add_left(blocks, direction, root, line)
        length, found = 1.0, False
        while length > 1e-9 and not found:  # Armijo's backtracking, on a parabola where it can.
            for j in range(size):
                trial[j] = x[j] + length * line[j]
            gained, calls = call(function, data, trial, gradient) - height, calls + 1
            found = gained >= 1e-4 * length * rise and np.isfinite(
                gained + _dot(gradient, gradient)
            )
            if not found:
                shrink = 0.5 * length * rise / (length * rise - gained)
                length *= min(shrink, 0.5) if shrink > 0.1 else 0.1
        if not found:
            break
        fresh.fill(0.0)
        add_right(blocks, root, gradient, 1.0, fresh)
        curvature = length * (rise - _dot(direction, fresh))
        if curvature > 1e-10 * length * rise:
            at, scale, count = count % _MEMORY, curvature**-0.5, count + 1
            for j in range(size):
                moves[at, j] = scale * length * direction[j]
                changes[at, j] = scale * (slope[j] - fresh[j])
        else:
            count = 0
        x, trial, slope, fresh, height = trial, x, fresh, slope, height + gained
    return x, height, _dot(slope, slope) / 2, calls
