"""Named sets of texture features, measured inside a mask."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ssdmm.errors import InputError
from ssdmm.features.cooccurrence import PAPER_STATISTICS, cooccurrence_features
from ssdmm.features.masks import label_sides, read_mask, split_sides
from ssdmm.features.readers import Source, Unusable, read_pixels, stretch
from ssdmm.features.resampling import bounds, resize


class Region(NamedTuple):
    """The box around a mask: brightness from 0 to 1 (0 outside), and the mask's sides."""

    values: np.ndarray
    sides: np.ndarray

    def resampled(self, size: int) -> "Region":
        """Return a square copy, in which each pixel averages only pixels inside the mask."""
        left, right = (resize(self.sides == side, (size, size)) for side in (1, 2))
        sides = label_sides([left, right])
        if np.count_nonzero(sides) < size:
            raise Unusable("its mask is too thin or scattered to measure texture in")
        total = resize(self.values, (size, size))
        return Region(np.where(sides, total / np.maximum(left + right, 0.5), 0), sides)


class FeatureSet(NamedTuple):
    """A way to measure a region. Raise ``revision`` whenever its values change."""

    measure: Callable[[Region], dict[str, float]]
    revision: int


def glcm_features(
    image: Source, mask: Source | None = None, feature_set: str = "default"
) -> dict[str, float]:
    """Return texture features of the pixels inside ``mask``, or of the whole image, by name.

    ``feature_set`` is ``"default"`` or the ``"paper"``'s nine. The region is resampled to a fixed
    size and quantised on its own range, so neither the image's size, its bit depth nor any pixel
    outside the mask matters.
    """
    measure = named_set(feature_set).measure
    pixels = read_pixels(image)
    whole = mask is None
    sides = split_sides(np.ones(pixels.shape, bool)) if whole else read_mask(mask, pixels.shape)
    return measure(_region(pixels, sides))


def named_set(name: str) -> FeatureSet:
    """Look a feature set up, or name the choices."""
    if name not in FEATURE_SETS:
        raise InputError(f"The feature set must be one of {list(FEATURE_SETS)}, not {name!r}.")
    return FEATURE_SETS[name]


@cache
def feature_names(feature_set: str) -> tuple[str, ...]:
    """Return a set's names, in order."""
    return tuple(glcm_features(np.random.default_rng(0).random((32, 32)), None, feature_set))


def _region(pixels: np.ndarray, sides: np.ndarray) -> Region:
    inside = sides > 0
    if np.count_nonzero(inside) < 16:
        raise Unusable("its mask covers too few pixels to measure texture in")
    box = bounds(inside)
    values = np.zeros(inside[box].shape, np.float32)
    try:
        values[inside[box]] = stretch(pixels[box][inside[box]])
    except Unusable as error:
        raise Unusable(f"{error.reason}, inside the mask") from None
    return Region(values, sides[box])


def _quantised(values: np.ndarray, low: float, high: float, n_levels: int) -> np.ndarray:
    scaled = (values - low) * (n_levels / max(high - low, 1e-6))
    return scaled.clip(0, n_levels - 1).astype(np.int32) + 1


def _paper(region: Region) -> dict[str, float]:
    values, sides = region.resampled(128)
    low, high = np.quantile(values[sides > 0], [0.005, 0.995])
    measured = cooccurrence_features(_quantised(values, low, high, 32) * (sides > 0), 32)
    return {name: measured[name] for name in PAPER_STATISTICS}


FEATURE_SETS = {"default": FeatureSet(_paper, 0), "paper": FeatureSet(_paper, 1)}
