"""Cropping and resizing of float images."""

import numpy as np
from PIL import Image

type Box = tuple[float, float, float, float]  # left, top, right, bottom, in pixels


def resize(image: np.ndarray, shape: tuple[int, ...], box: Box | None = None) -> np.ndarray:
    """Resample ``box`` of an image (by default all of it) to ``shape``, without aliasing."""
    picture = Image.fromarray(np.ascontiguousarray(image, dtype=np.float32))
    size = (shape[1], shape[0])
    return np.asarray(picture.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=4.0))


def bounds(mask: np.ndarray) -> tuple[slice, slice]:
    """Return the rows and columns of the smallest box around a mask that is not empty."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
