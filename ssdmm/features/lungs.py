"""Finding the lungs: a small learned model, or the paper's filter and threshold."""

import warnings
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.filters import threshold_otsu

from ssdmm.errors import InputError
from ssdmm.features import unet
from ssdmm.features.masks import label_sides, largest_piece, mask_problem
from ssdmm.features.readers import read_image
from ssdmm.features.resampling import bounds, resize
from ssdmm.features.sources import Source

_FINEST = 1024
_MARGIN = 0.12  # around the lungs in the closer view, as a share of their extent
_MOST_DOUBT = 0.16  # Real films stay under 0.12, and other pictures exceed 0.2.
_UPRIGHT = 2.0  # log odds, below which other turns are tried
CHEST = 6.0  # log odds; upright films exceed 8, and most CT slices stay under 6
_VIEW = (unet.SIZE, unet.SIZE)


class MaskWarning(UserWarning):
    """A lung mask that should be looked at before it is trusted."""


class Lungs(NamedTuple):
    """A mask, why it is implausible (if it is), and the ``np.rot90`` turns to stand it upright.

    ``chest`` is the lung model's log odds that this is a frontal chest X-ray.
    """

    mask: np.ndarray
    problem: str
    turns: int = 0
    chest: float = -np.inf


def segment_lungs(image: Source, method: str = "learned") -> np.ndarray:
    """Return the lungs of a frontal chest X-ray, as ``uint8`` in the image's shape.

    0 is outside, 1 the lung on the left of the picture (the patient's right), and 2 the other.
    The heart is left out. ``method`` is ``"learned"`` or the paper's ``"threshold"``. An
    implausible mask is returned as found, with a ``MaskWarning``.
    """
    mask, problem, *_ = find_lungs(read_image(image), method)
    if problem:
        warnings.warn(f"Implausible lung mask: {problem}.", MaskWarning, stacklevel=2)
    return mask


def find_lungs(image: np.ndarray, method: str) -> Lungs:
    """Segment an image from ``read_image``, and judge the result."""
    if method == "learned":
        return learned_lungs(image)
    if method == "threshold":
        mask = _enlarged(_threshold(resize(image, (128, 128))), image.shape)
        return Lungs(mask, mask_problem(mask))
    raise InputError(f"The method must be 'learned' or 'threshold', not {method!r}.")


def learned_lungs(image: np.ndarray, weights: unet.Weights | None = None) -> Lungs:
    """Look at the whole film, then again at the lungs alone, without borders and labels."""
    turns, rough = _first_look(resize(image, _VIEW), weights)
    mask = np.zeros(image.shape, np.uint8)
    if not (found := _tidied(rough).max(axis=0) > 0.5).any():
        return Lungs(mask, mask_problem(mask))
    image = np.rot90(image, turns)
    closer = tuple(
        _widened(span, length / len(found), length)
        for span, length in zip(bounds(found), image.shape, strict=True)
    )
    chances, upright = unet.predict(resize(image[closer], _VIEW), weights)
    doubt = (chances * (1 - chances)).sum() / max(chances.sum(), 1)  # 1 - the expected Dice
    np.rot90(mask, turns)[closer] = _enlarged(_tidied(chances), image[closer].shape)
    problem = mask_problem(mask)
    if not problem and upright < CHEST:
        problem = "it does not look like a frontal chest X-ray with bright bones"
    if not problem and doubt > _MOST_DOUBT:
        problem = "the outline of the lungs is unclear"
    return Lungs(mask, problem, turns, upright)


def _first_look(view: np.ndarray, weights: unet.Weights | None) -> tuple[int, np.ndarray]:
    """Return the quarter turns that stand a film upright, and its lungs' chances once it is."""
    chances, upright = unet.predict(view, weights)
    if upright < _UPRIGHT:
        looks = {turns: unet.predict(np.rot90(view, turns), weights) for turns in (1, 2, 3)}
        turns = max(looks, key=lambda turns: looks[turns][1])
        if looks[turns][1] > max(upright + _UPRIGHT, _UPRIGHT):
            return turns, looks[turns][0]
    return 0, chances


def _tidied(chances: np.ndarray) -> np.ndarray:
    """Keep each lung's largest piece, without holes."""
    for side in chances:
        piece = largest_piece(side > 0.5)
        side[ndimage.binary_erosion(piece)] = 1
        side[~ndimage.binary_dilation(piece)] = 0
    return chances


def _widened(span: slice, scale: float, length: int) -> slice:
    margin = max(_MARGIN * (span.stop - span.start), 2)
    start, stop = (span.start - margin) * scale, (span.stop + margin) * scale
    return slice(max(int(start), 0), min(int(stop) + 1, length))


def _enlarged(shares: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return labels in ``shape``, with the outline drawn on a grid of at most ``_FINEST``."""
    grid = tuple(min(length, _FINEST) for length in shape)
    labels = Image.fromarray(label_sides([resize(side, grid) for side in shares]))
    return np.array(labels.resize((shape[1], shape[0]), Image.Resampling.NEAREST))


def _threshold(small: np.ndarray) -> np.ndarray:
    """Smooth, and keep the largest dark region inside the body on each side of the spine."""
    smooth = ndimage.gaussian_filter(small, 1.5)
    centre = smooth[16:-16, 16:-16]
    lit = centre[centre > centre.min()]
    if not lit.size:
        return np.zeros((2, *small.shape), bool)
    level = threshold_otsu(lit)
    # Air beside the body is as dark as lung, but has no chest wall on its outer side.
    walls = np.minimum(
        np.maximum.accumulate(smooth, axis=1),
        np.maximum.accumulate(smooth[:, ::-1], axis=1)[:, ::-1],
    )
    dark = (smooth < level) & (smooth < walls - 0.2 * lit.std())
    dark = ndimage.binary_opening(dark, iterations=2)
    spine = 40 + np.argmax(smooth[20:70, 40:88].mean(axis=0))
    left = np.arange(len(small)) < spine
    pieces = [largest_piece(dark & half) for half in (left, ~left)]
    return np.stack([ndimage.binary_closing(piece, iterations=3) | piece for piece in pieces])
