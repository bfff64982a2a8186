"""The posterior's modes, and one standard space in which they lie on top of each other.

Mode ``m`` has a chart ``x_m(z) = centre + z @ root`` and takes a smooth share ``r_m(x)`` of every
position. The density ``q(z) = sum_m p(x_m(z)) r_m(x_m(z)) |root_m|`` has a single peak. Drawing
``z`` from it and then ``m`` in proportion to its terms gives an exact draw from ``p``, however
rough the charts are, so an ordinary sampler moves between modes and weighs them. This is the
Warp-U transformation of Wang, Jones and Meng, "Warp bridge sampling: the next generation". With
one mode it is plain whitening.
"""

import copy
import math
from typing import NamedTuple

import numpy as np

from ssdmm.inference.modes.curvature import Root
from ssdmm.models.kernels.blocks import Blocks, add_left, add_right
from ssdmm.models.kernels.compiled import inner, jit, normalise_logs
from ssdmm.models.kernels.memory import (
    Cube,
    Handle,
    Integers,
    Matrix,
    SingleMatrix,
    Vector,
    call,
    view,
)
from ssdmm.models.target import Target

# The shares follow Student densities, so that far from every mode none takes all abruptly.
_DOF = 20.0


class Warped(NamedTuple):
    """A target and its charts, as compiled code reads them."""

    function: int
    data: int
    blocks: Blocks
    centre: Matrix  # (mode, coordinate)
    root: SingleMatrix  # (mode, entry of the blocks); half the bytes, for twice the speed
    log_det: Vector  # (mode,)
    axes: Cube  # (mode, axis, coordinate); the few that tell modes apart, in that mode's SDs
    log_height: Vector  # (mode,); its estimated mass over its volume on those axes
    only: int  # the one mode whose share of the posterior it stands for, or -1 for all
    recorded: Integers  # one count of draws, for a progress bar


class Atlas:
    """Charts of a target's modes, from any roots of their covariances that have the same blocks."""

    def __init__(
        self, target: Target, centres: np.ndarray, roots: list[Root], log_mass: np.ndarray
    ) -> None:
        self.target, self.centre = target, centres
        self.roots, self.inverses = map(list, zip(*map(_symmetric, roots), strict=True))
        self.log_det = np.array([root.log_det for root in self.roots])
        self.log_mass = log_mass - np.logaddexp.reduce(log_mass)
        flat, (axes, log_volume) = np.array([root.flat for root in self.roots]), self._separating()
        shares, recorded = (axes, self.log_mass - log_volume), np.zeros(1, np.int64)
        charts = centres, flat, self.log_det
        self.handle = Handle(Warped(*target.native, roots[0].shape, *charts, *shares, -1, recorded))

    def _separating(self) -> tuple[np.ndarray, np.ndarray]:
        """Fisher's discriminant axes between the modes, standardised for each, and their volumes.

        Any shares give exact draws. Those from a few axes cost little, and carry none of the noise
        of the hundreds of directions in which the modes do not differ.
        """
        gaps, size = self.centre[1:] - self.centre[0], self.centre.shape[1]
        if not len(gaps):
            return np.zeros((1, 0, size)), np.zeros(1)
        directions = np.empty(gaps.shape)
        for b, (places, block) in enumerate(self.roots[0].blocks):
            own = [root.blocks[b][1] for root in self.roots]
            if block.ndim == 1:
                directions[:, places] = gaps[:, places] / sum(root**2 for root in own)
            else:
                directions[:, places] = np.linalg.solve(
                    sum(r.T @ r for r in own), gaps[:, places].T
                ).T
        directions = np.linalg.qr(directions.T)[0].T
        spreads = [root.transposed().times(directions) for root in self.roots]
        lower = np.array([np.linalg.qr(spread.T, "r").T for spread in spreads])
        return np.linalg.solve(lower, directions), np.linalg.slogdet(lower)[1]

    def __len__(self) -> int:
        return len(self.centre)

    @property
    def seconds(self) -> float:
        """About how long a gradient of ``q`` takes."""
        modes = len(self) if self.handle.value.only < 0 else 1
        return modes * (self.target.seconds + len(self.roots[0].flat) / 4e9)

    def only(self, mode: int) -> "Atlas":
        """The atlas whose ``q`` is the term of one mode alone."""
        other = copy.copy(self)
        other.handle = Handle(self.handle.value._replace(only=mode))
        return other

    def widened(self, factor: float) -> "Atlas":
        """The atlas with a wider copy beside each chart (Hesterberg's defensive mixture)."""
        roots = self.roots + [root.scaled(factor) for root in self.roots]
        return Atlas(self.target, np.tile(self.centre, (2, 1)), roots, np.tile(self.log_mass, 2))

    def log_density(self, z: np.ndarray) -> np.ndarray:
        """``log q`` at each row of ``z``."""
        return _warped_at(self.handle.address, np.ascontiguousarray(z))[0]

    def place(self, z: np.ndarray, mode: int) -> np.ndarray:
        """Positions from standard coordinates."""
        return self.centre[mode] + self.roots[mode].times(z)

    def standardise(self, positions: np.ndarray, mode: int) -> np.ndarray:
        """The inverse of ``place``."""
        return self.inverses[mode].times(positions - self.centre[mode])

    def normal_terms(self, positions: np.ndarray) -> np.ndarray:
        """Each mode's term in the log density of the Gaussian mixture, ``(mode, position)``."""
        squares = [(self.standardise(positions, m) ** 2).sum(-1) for m in range(len(self))]
        constant = self.log_mass - self.log_det - self.centre.shape[1] / 2 * math.log(2 * math.pi)
        return constant[:, None] - np.array(squares) / 2

    def normal_draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Positions from that Gaussian mixture."""
        modes = rng.choice(len(self), count, p=np.exp(self.log_mass))
        positions = rng.normal(size=(count, self.centre.shape[1]))
        for m in np.unique(modes):
            positions[modes == m] = self.place(positions[modes == m], m)
        return positions

    def log_shares(self, positions: np.ndarray) -> np.ndarray:
        """``log r_m(x)``, ``(position, mode)``."""
        if len(self) == 1:
            return np.zeros((len(positions), 1))
        return _log_shares_at(self.handle.address, np.ascontiguousarray(positions))

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """``log q(z)`` and its gradient."""
        values, gradients, _, _ = _warped_at(self.handle.address, z[None])
        return values[0], gradients[0]

    def land(self, z: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw the mode for each row of ``z``; return the positions and their log posteriors."""
        _, _, terms, heights = _warped_at(self.handle.address, np.ascontiguousarray(z))
        modes, positions = pick(terms, rng), np.empty(z.shape)
        for m in np.unique(modes):
            positions[modes == m] = self.place(z[modes == m], m)
        return positions, heights[np.arange(len(z)), modes]

    def jump(self, position: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A move to the matching point of any mode, which leaves the posterior as it is."""
        here = pick(self.log_shares(position[None]), rng)[0]
        return self.land(self.standardise(position[None], here), rng)[0][0]


def pick(log_chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw an index of the last axis."""
    return (log_chances + rng.gumbel(size=log_chances.shape)).argmax(-1)


def _symmetric(root: Root) -> tuple[Root, Root]:
    """The root that keeps each axis close to one parameter in every mode alike, and its inverse."""
    roots, inverses = [], []
    for places, block in root.blocks:
        if block.ndim == 2:
            sd = np.linalg.norm(block, axis=0)
            values, vectors = np.linalg.eigh((block / sd).T @ (block / sd))
            block = vectors * np.sqrt(np.maximum(values, 1e-12)) @ vectors.T * sd
        block = block.astype(np.float32).astype(float)  # Exactly what compiled code reads.
        roots.append((places, block))
        inverses.append((places, np.linalg.inv(block) if block.ndim == 2 else 1 / block))
    return Root(roots), Root(inverses)


@inner
def _log_shares(atlas: Warped, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``log r_m(x)``, and the slopes of the log densities that they are the shares of."""
    modes, axes, size = atlas.axes.shape
    logs, slopes = np.empty(modes), np.zeros((modes, size))
    for m in range(modes):
        spread = _DOF
        for i in range(axes):
            along = 0.0
            for j in range(size):
                along += atlas.axes[m, i, j] * (x[j] - atlas.centre[m, j])
            spread += along * along
            for j in range(size):
                slopes[m, j] += along * atlas.axes[m, i, j]
        logs[m] = atlas.log_height[m] - 0.5 * (_DOF + axes) * math.log(spread)
        for j in range(size):
            slopes[m, j] *= -(_DOF + axes) / spread
    normalise_logs(logs, modes)
    return logs, slopes


@jit
def _log_shares_at(address: int, positions: np.ndarray) -> np.ndarray:
    atlas = view(address, Warped)
    out = np.empty((len(positions), len(atlas.centre)))
    for s in range(len(positions)):
        for m, value in enumerate(_log_shares(atlas, positions[s])[0]):
            out[s, m] = value
    return out


@inner
def warped(
    atlas: Warped, z: np.ndarray, out: np.ndarray, terms: np.ndarray, heights: np.ndarray
) -> float:
    """``log q(z)``; fills its gradient, each mode's log chance, and the log posterior in each."""
    modes, size = atlas.centre.shape
    pulls, gradient, top = np.zeros((modes, size)), np.empty(size), -np.inf
    for m in range(modes):
        if atlas.only >= 0 and m != atlas.only:
            terms[m] = -np.inf
            continue
        x = atlas.centre[m].copy()
        add_left(atlas.blocks, z, atlas.root[m], x)
        heights[m] = call(atlas.function, atlas.data, x, gradient)
        terms[m] = heights[m] + atlas.log_det[m]
        if modes > 1:
            logs, slopes = _log_shares(atlas, x)
            terms[m] += logs[m]
            for other in range(modes):
                scale = (other == m) - math.exp(logs[other])
                for j in range(size):
                    gradient[j] += scale * slopes[other, j]
        add_right(atlas.blocks, atlas.root[m], gradient, 1.0, pulls[m])
        terms[m] = terms[m] if math.isfinite(terms[m]) else -np.inf
        top = max(top, terms[m])
    total = 0.0
    for m in range(modes):
        total += math.exp(terms[m] - top)
    value = top + math.log(total)
    out.fill(0.0)
    for m in range(modes):
        terms[m] -= value
        if terms[m] > -40.0:
            chance = math.exp(terms[m])
            for j in range(size):
                out[j] += chance * pulls[m, j]
    return value


@jit
def _warped_at(address: int, z: np.ndarray) -> tuple[np.ndarray, ...]:
    atlas = view(address, Warped)
    values, gradients, by_mode = np.empty(len(z)), np.empty(z.shape), (len(z), len(atlas.centre))
    terms, heights = np.empty(by_mode), np.empty(by_mode)
    for s in range(len(z)):
        values[s] = warped(atlas, z[s], gradients[s], terms[s], heights[s])
    return values, gradients, terms, heights
