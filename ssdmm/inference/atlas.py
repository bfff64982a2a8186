"""The posterior's modes, and one standard space in which they lie on top of each other.

Mode ``m`` has a chart ``x_m(z) = centre + z @ root`` and claims a smooth share ``r_m(x)`` of every
position. The density ``q(z) = sum_m p(x_m(z)) r_m(x_m(z)) |root_m|`` has a single peak. Drawing
``z`` from it and then ``m`` in proportion to its terms gives an exact draw from ``p``, however
rough the charts are, so an ordinary sampler moves between modes and weighs them. This is the
Warp-U transformation of Wang, Jones and Meng. With one mode it is plain whitening.
"""

import math
from typing import NamedTuple

import numpy as np

from ssdmm.models import kernel
from ssdmm.models.compiled import inner, jit, normalise_logs
from ssdmm.models.rows import Rows
from ssdmm.models.target import Target


class Atlas(NamedTuple):
    """Charts of the modes. A ``root`` or ``inverse`` of one row stands for a diagonal matrix."""

    centre: np.ndarray  # (mode, size)
    root: np.ndarray  # (mode, size, size)
    inverse: np.ndarray
    log_det: np.ndarray  # (mode,)
    log_mass: np.ndarray  # (mode,); the estimated share of the posterior

    @classmethod
    def of(cls, centres: np.ndarray, roots: np.ndarray, log_mass: np.ndarray) -> "Atlas":
        """Charts from any roots of the modes' covariances."""
        if roots.shape[1] == 1:
            inverse, log_det = 1 / roots, np.log(roots).sum((1, 2))
        else:
            # The symmetric root keeps each axis close to one parameter, in every mode alike.
            sd = np.linalg.norm(roots, axis=1, keepdims=True)
            values, vectors = np.linalg.eigh((roots / sd).mT @ (roots / sd))
            values = np.sqrt(np.maximum(values, 1e-14))[:, None]
            roots = (vectors * values) @ vectors.mT * sd
            inverse = (vectors / values) @ vectors.mT / sd.mT
            log_det = np.log(values * sd).sum((1, 2))
        arrays = centres, roots, inverse, log_det, log_mass - np.logaddexp.reduce(log_mass)
        return cls(*map(np.ascontiguousarray, arrays))

    def place(self, z: np.ndarray, mode: int) -> np.ndarray:
        """Positions from standard coordinates."""
        root = self.root[mode]
        return self.centre[mode] + (z * root[0] if len(root) == 1 else z @ root)

    def standardise(self, positions: np.ndarray, mode: int) -> np.ndarray:
        """The inverse of ``place``."""
        offset, inverse = positions - self.centre[mode], self.inverse[mode]
        return offset * inverse[0] if len(inverse) == 1 else offset @ inverse

    def normal_terms(self, positions: np.ndarray) -> np.ndarray:
        """Each mode's term in the log density of the Gaussian mixture, ``(mode, position)``."""
        squares = [(self.standardise(positions, m) ** 2).sum(-1) for m in range(len(self.centre))]
        constant = self.log_mass - self.log_det - self.centre.shape[1] / 2 * math.log(2 * math.pi)
        return constant[:, None] - np.array(squares) / 2

    def normal_draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Positions from that Gaussian mixture."""
        modes = rng.choice(len(self.centre), count, p=np.exp(self.log_mass))
        positions = rng.normal(size=(count, self.centre.shape[1]))
        for m in np.unique(modes):
            positions[modes == m] = self.place(positions[modes == m], m)
        return positions

    def land(self, target: Target, z: np.ndarray, uniform: float) -> tuple[np.ndarray, int, float]:
        """Choose the mode for ``z``; return the position, the mode and the log posterior."""
        _, _, terms, heights = warped(target.spec, target.rows, target.concentration, self, z)
        mode = pick(terms, uniform)
        return self.place(z, mode), mode, heights[mode]

    def jump(self, target: Target, position: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A move to the matching point of any mode, which leaves the posterior as it is."""
        here = pick(claims(self, position)[0], rng.random())
        return self.land(target, self.standardise(position, here), rng.random())[0]


def pick(log_chances: np.ndarray, uniform: float) -> int:
    """The index that a uniform number selects."""
    edges = np.exp(log_chances).cumsum()
    return int(np.searchsorted(edges, uniform * edges[-1]))


@inner
def _times(vector: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """Add ``vector @ matrix`` to ``out``."""
    if len(matrix) == 1:
        for j in range(len(out)):
            out[j] += vector[j] * matrix[0, j]
        return
    for i in range(len(matrix)):
        scale = vector[i]
        for j in range(len(out)):
            out[j] += scale * matrix[i, j]


@inner
def _pull(matrix: np.ndarray, vector: np.ndarray, scale: float, out: np.ndarray) -> None:
    """Add ``scale * matrix @ vector`` to ``out``."""
    if len(matrix) == 1:
        for j in range(len(out)):
            out[j] += scale * vector[j] * matrix[0, j]
        return
    for i in range(len(out)):
        total = 0.0
        for j in range(len(vector)):
            total += matrix[i, j] * vector[j]
        out[i] += scale * total


@jit
def claims(atlas: Atlas, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """``log r_m(x)`` from Student densities, with ``x`` in each chart and the densities' slopes."""
    modes, size = atlas.centre.shape
    logs, slopes = np.empty(modes), np.empty(modes)
    standard, offset = np.zeros((modes, size)), np.empty(size)
    for m in range(modes):
        for j in range(size):
            offset[j] = x[j] - atlas.centre[m, j]
        _times(offset, atlas.inverse[m], standard[m])
        spread = float(size)
        for j in range(size):
            spread += standard[m, j] ** 2
        logs[m] = atlas.log_mass[m] - atlas.log_det[m] - size * math.log(spread)
        slopes[m] = -2.0 * size / spread
    normalise_logs(logs, modes)
    return logs, standard, slopes


@jit
def warped(
    spec: kernel.Spec, rows: Rows, concentration: np.ndarray, atlas: Atlas, z: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """``log q(z)``, its gradient, each mode's log chance, and the log posterior in each mode."""
    modes, size = atlas.centre.shape
    terms, heights, pulls = np.empty(modes), np.empty(modes), np.zeros((modes, size))
    top = -np.inf
    for m in range(modes):
        x = atlas.centre[m].copy()
        _times(z, atlas.root[m], x)
        heights[m], gradient = kernel.log_posterior(spec, rows, concentration, 1.0, x)
        terms[m] = heights[m] + atlas.log_det[m]
        if modes > 1:
            logs, standard, slopes = claims(atlas, x)
            terms[m] += logs[m]
            for other in range(modes):
                scale = ((other == m) - math.exp(logs[other])) * slopes[other]
                if abs(scale) > 1e-14:
                    _pull(atlas.inverse[other], standard[other], scale, gradient)
        _pull(atlas.root[m], gradient, 1.0, pulls[m])
        terms[m] = terms[m] if math.isfinite(terms[m]) else -np.inf
        top = max(top, terms[m])
    total, out = 0.0, np.zeros(size)
    for m in range(modes):
        total += math.exp(terms[m] - top)
    value = top + math.log(total)
    for m in range(modes):
        terms[m] -= value
        if terms[m] > -40.0:
            chance = math.exp(terms[m])
            for j in range(size):
                out[j] += chance * pulls[m, j]
    return value, out, terms, heights
