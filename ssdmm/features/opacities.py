"""How much denser each part of the lungs is than clear lung would be there."""

import numpy as np
from scipy import ndimage

from ssdmm.features.resampling import bounds, resize

_SIDE = 96  # The lungs' box is resampled to this; the sizes below are in its pixels.
_RIBS = 2.0  # a blur that flattens ribs and vessels, and keeps a lesion of 2 cm
_WIDEST = 15  # the radius of the largest opacity that the lung around it can reveal
_RIM = 5  # This near the outline, the chest wall's own shadow cannot be told from an opacity.
_USUAL = 0.14  # of the contrast between lung and chest wall: collar bones and hila reach this


def opacities(pixels: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return the brightness to take from an upright film to clear its lungs; 0 where they are.

    Clear lung is the darker of two guesses: the lung around (a grey-scale opening), and the same
    place in the other lung. Only the smooth excess is returned, so ribs and vessels remain.
    """
    box, square, result = bounds(sides), (_SIDE, _SIDE), np.zeros(pixels.shape, np.float32)
    values = resize(pixels[box], square)
    left, right = lungs = [resize(sides[box] == side, square) > 0.5 for side in (1, 2)]
    if (inside := left | right).all() or not (left.any() and right.any()):
        return result
    smooth = _inside_blur(values, inside, _RIBS)
    contrast = max(np.quantile(values[~inside], 0.75) - np.quantile(values[inside], 0.25), 1e-3)
    across = smooth - _mirrored(smooth, lungs)
    # A patient who stands a little turned makes one whole lung brighter.
    across -= (np.median(across[left]) - np.median(across[right])) / 2 * np.where(left, 1, -1)
    depth = ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1]
    excess = np.maximum(smooth - _opened(smooth, inside), across) * (depth / _RIM).clip(0, 1)
    excess = _inside_blur(excess.clip(0), inside, _RIBS * 0.75) * inside
    # A faint excess is left alone, and a clear one is taken whole, with its faint rim.
    clear = (excess / (_USUAL * contrast) - 1).clip(0, 1)
    excess *= ndimage.gaussian_filter(ndimage.maximum_filter(clear, 2 * _RIM + 1), 1.5 * _RIBS)
    result[box] = resize(_inside_blur(excess, inside, 1.0), sides[box].shape) * (sides[box] > 0)
    return result


def _inside_blur(values: np.ndarray, inside: np.ndarray, scale: float) -> np.ndarray:
    total, weight = ndimage.gaussian_filter([values * inside, inside], (0, scale, scale))
    return total / np.maximum(weight, 1e-3)


def _opened(values: np.ndarray, inside: np.ndarray) -> np.ndarray:
    disc = np.hypot(*np.ogrid[-_WIDEST : _WIDEST + 1, -_WIDEST : _WIDEST + 1]) <= _WIDEST
    top = values[inside].max()
    walled = np.pad(np.where(inside, values, top), _WIDEST, constant_values=top)
    return ndimage.grey_opening(walled, footprint=disc)[_WIDEST:-_WIDEST, _WIDEST:-_WIDEST]


def _mirrored(values: np.ndarray, lungs: list[np.ndarray]) -> np.ndarray:
    """Return the other lung's values at the same height and distance from the outer wall."""
    mirrored = values.copy()
    for row in range(len(values)):
        left, right = (np.flatnonzero(lung[row]) for lung in lungs)
        count = min(len(left), len(right))
        left, right = left[:count], right[::-1][:count]
        mirrored[row, left], mirrored[row, right] = values[row, right], values[row, left]
    return mirrored
