"""Metropolis steps on all coordinates at once, with the allocations summed out.

They stand in for the Gibbs sweep where components share parameters or rows have fractional
weights. Proposals follow the gradient and keep part of their momentum (Horowitz, "A generalized
guided Monte Carlo algorithm"), in the standard space of the modes.
"""

import math

import numpy as np

from ssdmm.inference.modes.atlas import Atlas, Warped, warped
from ssdmm.models.kernels.compiled import jit
from ssdmm.models.kernels.memory import view

# A rejection reverses the momentum, so they must be rare.
_ACCEPTANCE = 0.93
# A sweep covers about this many SDs, in at most so many steps.
_DISTANCE, _MOST_STEPS = 4.0, 100


class Langevin:
    """One chain's sweeps. The step size adapts only while ``tune`` is set."""

    def __init__(self, atlas: Atlas) -> None:
        self.atlas, self.length, self.updates, self.gradients = atlas, 0.3, 0, 0

    def sweep(
        self, z: np.ndarray, tune: bool, rng: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """The next point, and the acceptance rate."""
        steps, z = min(math.ceil(_DISTANCE / self.length), _MOST_STEPS), z.copy()
        noise, allowances = rng.standard_normal((steps + 1, len(z))), rng.exponential(size=steps)
        length = self.length * rng.uniform(0.5, 1.2)  # Short steps get a chain out of corners.
        rate = _steps(self.atlas.handle.address, z, length, noise, allowances)
        self.gradients += steps
        if tune:
            self.updates += 1
            self.length *= math.exp(2 * (rate - _ACCEPTANCE) / self.updates**0.6)
        return z, rate


@jit
def _steps(
    address: int, z: np.ndarray, length: float, noise: np.ndarray, allowances: np.ndarray
) -> float:
    atlas, size, accepted = view(address, Warped), len(z), 0
    work, slope, fresh = np.empty((2, len(atlas.centre))), np.empty(size), np.empty(size)
    momentum, trial, moved = noise[-1], np.empty(size), np.empty(size)
    height, kept = warped(atlas, z, slope, work[0], work[1]), math.exp(-length / 2)
    for step in range(len(allowances)):
        change = 0.0
        for j in range(size):
            momentum[j] = kept * momentum[j] + math.sqrt(1 - kept * kept) * noise[step, j]
            moved[j] = momentum[j] + length / 2 * slope[j]
            trial[j] = z[j] + length * moved[j]
        value = warped(atlas, trial, fresh, work[0], work[1])
        for j in range(size):
            moved[j] += length / 2 * fresh[j]
            change += (momentum[j] ** 2 - moved[j] ** 2) / 2
        accept = value - height + change > -allowances[step]
        for j in range(size):
            momentum[j] = moved[j] if accept else -momentum[j]
            z[j], slope[j] = (trial[j], fresh[j]) if accept else (z[j], slope[j])
        height, accepted = value if accept else height, accepted + accept
    return accepted / len(allowances)
