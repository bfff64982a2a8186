"""Masks: telling the two sides apart, comparing two, and judging plausibility."""

import numpy as np
from scipy import ndimage

from ssdmm.features.resampling import bounds


def whole_image(shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask of everything, whose sides are the two halves."""
    return split_sides(np.ones(shape, bool))


def split_sides(inside: np.ndarray) -> np.ndarray:
    """Label a region 1 and 2 on either side of the emptiest column near its middle."""
    _, columns = bounds(inside)
    place = np.linspace(-1, 1, columns.stop - columns.start)
    crossed = np.count_nonzero(inside[:, columns], axis=0) + np.abs(place)
    divide = columns.start + np.argmin(np.where(np.abs(place) <= 0.5, crossed, np.inf))
    sides = inside.astype(np.uint8)
    sides[:, divide:] *= 2
    return sides


def label_sides(shares: list[np.ndarray]) -> np.ndarray:
    """Turn each side's share of every pixel into labels."""
    left, right = shares
    return (left + right >= 0.5) * ((right > left) + np.uint8(1))


def largest_piece(region: np.ndarray) -> np.ndarray:
    """Return the largest connected part of a region, with its holes filled."""
    pieces, count = ndimage.label(region)
    if not count:
        return region
    piece = pieces == np.argmax(np.bincount(pieces.ravel())[1:]) + 1
    around, _ = ndimage.label(np.pad(~piece, 1, constant_values=True))
    return (around != around[0, 0])[1:-1, 1:-1]


def dice(first: np.ndarray, second: np.ndarray) -> float:
    """Return the overlap of two masks, from 0 to 1."""
    both = np.count_nonzero((first > 0) & (second > 0))
    return float(2 * both) / max(int(np.count_nonzero(first) + np.count_nonzero(second)), 1)


def mask_problem(mask: np.ndarray) -> str:
    """Say why a mask does not look like a pair of lungs, or return an empty string."""
    step = max(1, int(min(mask.shape)) // 128)
    coarse = mask[::step, ::step]
    smaller, larger = sorted(float(np.mean(coarse == side)) for side in (1, 2))
    if not larger:
        return "no lungs were found"
    if not smaller:
        return "only one lung was found"
    if not 0.04 < smaller + larger < 0.7:
        return f"the lungs cover {smaller + larger:.0%} of the image"
    if smaller < 0.25 * larger:
        return f"one lung is {larger / smaller:.0f} times the size of the other"
    return ""
