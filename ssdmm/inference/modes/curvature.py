"""The posterior's shape near a point, as a block-diagonal root of its covariance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssdmm.models.kernels.blocks import Blocks
from ssdmm.models.part import Block, Round
from ssdmm.models.target import Target
from ssdmm.tasks import in_threads

# No direction is taken to be wider than this: a flat one would send samplers far astray.
_WIDEST = 5.0
# Before anything is measured, a coordinate's SD is taken to be this.
_GUESS = 0.1
# Gradients are differenced over this many SDs, and one measurement widens an SD at most tenfold.
_STEP, _FLATTEST = 1e-3, 1e-2
_AVERAGINGS = 2  # A third gains under a tenth of a nat.


@dataclass(frozen=True)
class Root:
    """A matrix whose rows are directions of one SD, and whose blocks cover every coordinate."""

    blocks: list[Block]
    cost: int = 0  # The gradients spent on measuring it.

    @cached_property
    def shape(self) -> Blocks:
        """Which coordinates each block joins."""
        sizes = [[len(root)] if root.ndim == 2 else [1] * len(root) for _, root in self.blocks]
        order = np.concatenate([places for places, _ in self.blocks])
        return Blocks(order, np.cumsum([0, *(size for own in sizes for size in own)]))

    @cached_property
    def flat(self) -> np.ndarray:
        """The blocks' entries, end to end."""
        return np.concatenate([root.ravel() for _, root in self.blocks])

    @cached_property
    def log_det(self) -> float:
        """The logarithm of the volume that it spans."""
        return sum(
            np.linalg.slogdet(root)[1] if root.ndim == 2 else np.log(root).sum()
            for _, root in self.blocks
        )

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """``vectors @ matrix``, over any leading axes."""
        out = np.empty(vectors.shape)
        for places, root in self.blocks:
            own = vectors[..., places]
            out[..., places] = own @ root if root.ndim == 2 else own * root
        return out

    def transposed(self) -> "Root":
        """Its transpose."""
        return Root([(places, root.T) for places, root in self.blocks])

    def scaled(self, factor: float) -> "Root":
        """The root with every SD multiplied."""
        return Root([(places, factor * root) for places, root in self.blocks])

    def dense(self) -> np.ndarray:
        """The whole matrix."""
        return self.times(np.eye(len(self.shape.order)))


def block_root(target: Target, position: np.ndarray, previous: Root | None) -> Root:
    """The root by blocks, with the rows' memberships held fixed as in EM."""
    shares = target.memberships(position)
    blocks, rounds = target.blocks(position, shares)
    held = target.given(shares) if rounds else target
    rough = {int(places[0]): root for places, root in previous.blocks} if previous else {}
    for each in rounds:
        guesses = [(own, rough.get(int(own[0]), _GUESS * np.eye(len(own)))) for own in each]
        blocks += refine(held, position, guesses)
    return Root(blocks, sum(len(each[0]) + 1 for each in rounds))


def full_root(target: Target, position: np.ndarray, rough: Root, cores: int) -> Root:
    """The root of the whole inverse Hessian."""
    return Root(refine(target, position, [(np.arange(target.size), rough.dense())], cores))


def refine(target: Target, point: np.ndarray, rough: list[Block], cores: int = 1) -> list[Block]:
    """Roots of equal blocks that do not interact, by differences of gradients along rough ones."""
    each: Round = [places for places, _ in rough]
    places, roots = np.array(each), np.array([root for _, root in rough])
    points = np.tile(point, (places.shape[1] + 1, 1))
    points[1:, places] += _STEP * roots.swapaxes(0, 1)
    found = in_threads(lambda some: target.at(some)[1], np.array_split(points, cores), cores)
    slopes = np.concatenate(found)[:, places]
    hessian = (slopes[0] - slopes[1:]).swapaxes(0, 1) @ roots.mT / _STEP
    if not np.isfinite(hessian).all():
        return rough
    values, vectors = np.linalg.eigh((hessian + hessian.mT) / 2 + roots @ roots.mT / _WIDEST**2)
    scales = np.sqrt(np.maximum(np.abs(values), _FLATTEST))[:, None]
    return list(zip(each, (vectors / scales).mT @ roots, strict=True))


def averaged(
    target: Target, centre: np.ndarray, root: Root, rng: np.random.Generator
) -> tuple[np.ndarray, Root, float]:
    """The centre and whole root of the normal that fits a mode's bulk, and its mean log density.

    Rows that are torn between components make the Hessian at the very peak erratic. These are
    Newton steps on the gradient and Hessian averaged over the normal itself (Opper and
    Archambeau, "The variational Gaussian approximation revisited"). Opposite pairs of points on
    orthogonal axes cancel most of the noise.
    """
    size, matrix, best = len(centre), root.dense(), (centre, root, -np.inf)
    z = np.linalg.qr(rng.normal(size=(size, size)))[0] * np.sqrt(size)
    for step in range(_AVERAGINGS + 1):
        heights, gradients = target.at(centre + np.vstack([z, -z]) @ matrix)
        root, level = Root([(np.arange(size), matrix)]), float(heights.mean())
        if not level + root.log_det > best[2] + best[1].log_det:  # The evidence's lower bound.
            break
        best = centre, root, level
        if step < _AVERAGINGS:
            forth, back = np.split(gradients @ matrix.T, 2)
            hessian = z.T @ (back - forth) / (2 * size)
            values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
            turned = (vectors / np.sqrt(np.maximum(values, 0.3))).T  # No step doubles an SD.
            centre = centre + turned @ (forth + back).mean(0) / 2 @ turned @ matrix
            matrix = turned @ matrix
    return best
