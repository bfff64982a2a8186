"""The pixels inside a mask, cut free of everything outside it."""

from typing import NamedTuple

import numpy as np

from ssdmm.features.masks import label_sides
from ssdmm.features.readers import stretch
from ssdmm.features.resampling import bounds, resize
from ssdmm.features.sources import Unusable


class Region(NamedTuple):
    """The box around a mask: its brightness, and its sides (0 outside the mask, 1 and 2)."""

    values: np.ndarray
    sides: np.ndarray

    @classmethod
    def cut(cls, pixels: np.ndarray, sides: np.ndarray) -> "Region":
        """Return the masked part of an image, scaled from 0 to 1 on its own range."""
        if np.count_nonzero(sides) < 16:
            raise Unusable("its mask covers too few pixels to measure texture in")
        box = bounds(sides)
        inside = sides[box] > 0
        values = np.zeros(inside.shape, np.float32)
        try:
            values[inside] = stretch(pixels[box][inside])
        except Unusable as error:
            raise Unusable(f"{error.reason}, inside the mask") from None
        return cls(values, sides[box])

    def resampled(self, size: int) -> "Region":
        """Return a square copy, in which each pixel averages only pixels inside the mask."""
        shape = size, size
        if self.values.shape == shape:
            return self
        left, right = (resize(self.sides == side, shape) for side in (1, 2))
        sides = label_sides([left, right])
        if np.count_nonzero(sides) < size:
            raise Unusable("its mask is too thin or scattered to measure texture in")
        total = resize(self.values * (self.sides > 0), shape)
        return Region(np.where(sides, total / np.maximum(left + right, 0.5), 0), sides)
