"""Which pictures are the same picture, turned, flipped, shifted, scaled or noised.

SIFT keypoints, looked up in one approximate index, propose a few partners for each picture and a
map between them. A partner is accepted only if the fine detail agrees once the two are aligned:
two chests share their anatomy, but not that.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

type Keypoints = tuple[np.ndarray, np.ndarray]

SIDE = 128
AGREEMENT = 0.4  # Of ``agreement``; docs/benchmarking.md has the measurements behind it.
CLOSE_AGREEMENT = 0.65
_KEYPOINTS = 64
_NEIGHBOURS = 6  # Looked up for each keypoint.
_PARTNERS = 6  # Tried for each picture.
_VOTES = 4  # The fewest keypoints that can both fix an affine map and check it.
_DIMENSIONS = 32

# A SIFT descriptor is 4 x 4 cells of 8 directions; a mirror reverses the rows and the directions.
_MIRROR = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()


def thumbnail(image: np.ndarray) -> np.ndarray:
    """Return an image from ``read_image`` as ``SIDE`` x ``SIDE`` bytes.

    A film that lies tilted on black is straightened to fill the square, as its original does.
    """
    side = 2 * SIDE
    picture: np.ndarray = (
        255 * cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
    ).astype(np.uint8)
    if (lit := cv2.findNonZero(_content(picture))) is not None:
        box = cv2.minAreaRect(lit)
        if 5 < box[2] % 90 < 85 and 0.1 < np.prod(box[1]) / side**2 < 0.7:
            corners = np.array([[0, side], [0, 0], [side, 0]], np.float32)
            warp = cv2.getAffineTransform(cv2.boxPoints(box)[:3], corners)
            picture = cv2.warpAffine(picture, warp, (side, side))
    return cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def keypoints(picture: np.ndarray) -> Keypoints:
    """Return the places and descriptors of a thumbnail's keypoints, which a mirror leaves alike."""
    even = (128 + 45 * _detail(picture, 0.5, 6)).clip(0, 255).astype(np.uint8)
    found, descriptors = cv2.SIFT.create(sigma=2.0).detectAndCompute(even, _content(picture))
    if not found:
        return np.empty((0, 2), np.float32), np.empty((0, 128), np.uint8)
    best = np.argsort([-point.response * point.size**0.5 for point in found])[:_KEYPOINTS]
    descriptors = descriptors[best]
    mirrored = descriptors[:, :64].sum(axis=1) < descriptors[:, 64:].sum(axis=1)
    descriptors[mirrored] = descriptors[mirrored][:, _MIRROR]
    return np.array([found[i].pt for i in best], np.float32), descriptors.astype(np.uint8)


def link_copies(
    pictures: Any, points: Sequence[Keypoints], among: np.ndarray, least: float = AGREEMENT
) -> np.ndarray:
    """Return a number for each thumbnail's family, comparing those at the positions ``among``."""
    families = DisjointSet(range(len(points)))
    for a, b, here, there in _proposals([points[position] for position in among]):
        first, second = among[a], among[b]
        if not families.connected(first, second):
            warp = _affine(here, there)
            if warp is not None and agreement(pictures[first], pictures[second], warp) > least:
                families.merge(first, second)
    return np.array([families[position] for position in range(len(points))], int)


def agreement(first: np.ndarray, second: np.ndarray, warp: np.ndarray) -> float:
    """Return how far the correlation of aligned detail stands above that at any other shift.

    Ribs, stripes and borders correlate at many shifts, so they count for little.
    """
    size, backward = (SIDE, SIDE), cv2.WARP_INVERSE_MAP
    detail = _detail(first, 0.8, 2.5)
    try:
        stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.01)
        warp = cv2.findTransformECC(
            detail, _detail(second, 0.8, 2.5), warp, cv2.MOTION_AFFINE, stop, _content(second), 3
        )[1]
    except cv2.error:  # How OpenCV says that the two do not correlate.
        return 0.0
    moved = cv2.warpAffine(second, warp, size, flags=cv2.INTER_LINEAR | backward)
    both = _content(first) & _content(moved)
    if both.sum() < 0.3 * max(_content(first).sum(), _content(second).sum(), 1):
        return 0.0
    a, b = detail * both, _detail(moved, 0.8, 2.5) * both
    spectrum = cv2.mulSpectrums(cv2.dft(a), cv2.dft(b), 0, conjB=True)
    by_shift = cv2.idft(spectrum, flags=cv2.DFT_SCALE | cv2.DFT_REAL_OUTPUT)
    aligned = by_shift[0, 0]
    by_shift[np.ix_(range(-4, 5), range(-4, 5))] = 0
    return float((aligned - by_shift.max()) / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-9))


def _detail(picture: np.ndarray, fine: float, coarse: float) -> np.ndarray:
    """Return what lies between two blurs, at one contrast everywhere so that no edge dominates."""
    pixels = picture.astype(np.float32)
    band = cv2.GaussianBlur(pixels, (0, 0), fine) - cv2.GaussianBlur(pixels, (0, 0), coarse)
    return band / np.sqrt(cv2.GaussianBlur(band * band, (0, 0), 1.5 * coarse) + 0.1)


def _content(picture: np.ndarray) -> np.ndarray:
    """Return 1 away from the black that fills the corners of a turned or shifted copy."""
    lit = cv2.medianBlur((picture > 2).astype(np.uint8), 5)
    return cv2.erode(lit, np.ones((5, 5), np.uint8))


def _proposals(points: Sequence[Keypoints]) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
    """Yield pairs of pictures with the places of the keypoints that they seem to share."""
    counts = [len(places) for places, _ in points]
    if sum(counts) <= max(_NEIGHBOURS, _DIMENSIONS):
        return
    owner = np.repeat(np.arange(len(points)), counts)
    places = np.concatenate([places for places, _ in points])
    described = [found for _, found in points if len(found)]
    sample = np.sqrt(np.concatenate(described[:: 1 + len(described) // 500]), dtype=float)
    axes = np.linalg.eigh(np.cov(sample.T))[1][:, -_DIMENSIONS:].astype(np.float32)
    vectors = np.concatenate([np.sqrt(found, dtype=np.float32) @ axes for found in described])
    cv2.setRNGSeed(0)
    index = cv2.flann.Index(vectors, {"algorithm": 1, "trees": 2})
    for first, (count, end) in enumerate(zip(counts, np.cumsum(counts), strict=True)):
        if not count:
            continue
        near: np.ndarray = index.knnSearch(
            vectors[end - count : end], _NEIGHBOURS + 1, params={"checks": 64}
        )[0]
        partners, votes = np.unique(owner[near][owner[near] != first], return_counts=True)
        for rank in np.argsort(-votes, kind="stable")[:_PARTNERS]:
            if votes[rank] >= _VOTES:
                mine, which = np.nonzero(owner[near] == partners[rank])
                here, there = places[end - count + mine], places[near[mine, which]]
                yield first, int(partners[rank]), here, there


def _affine(here: np.ndarray, there: np.ndarray) -> np.ndarray | None:
    """Return the map that enough keypoints agree on, if it could have made a copy."""
    warp, inliers = cv2.estimateAffine2D(here, there, ransacReprojThreshold=2, maxIters=200)
    if warp is None or inliers.sum() < _VOTES or not np.isfinite(warp).all():
        return None
    most, least = np.linalg.svd(warp[:, :2], compute_uv=False)
    return warp.astype(np.float32) if 0.4 < least <= most < min(2.5, 2.3 * least) else None
