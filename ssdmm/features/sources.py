"""What stands for an image, what a decoder gives back, and how either is refused."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ssdmm.errors import InputError
from ssdmm.files import PathLike

type Source = PathLike | np.ndarray

MAX_PIXELS = 80_000_000


class Picture(NamedTuple):
    """Decoded pixels on their stored grid, with what the file says about them.

    ``aspect`` is a pixel's height over its width. ``view`` says what the picture is, if its header
    shows that it is not a frontal X-ray. ``indices`` are the places in a palette, if it has one.
    """

    pixels: np.ndarray
    aspect: float = 1.0
    view: str = ""
    indices: np.ndarray | None = None
    lossy: bool = False


class Unusable(InputError):
    """An image that cannot be used, with the reason apart from its name."""

    def __init__(self, reason: str, source: Source | None = None) -> None:
        self.reason = reason
        super().__init__(reason if source is None else f"{name_of(source)}: {reason}")


def name_of(source: Source, position: int | None = None) -> str:
    """Return what to call an image in a message."""
    if is_path(source):
        return str(source)
    return "the image" if position is None else f"image {position}"


def is_path(source: object) -> bool:
    """Tell a file's name from pixels."""
    return isinstance(source, str | os.PathLike)


def as_sources(images: Iterable[Any]) -> list[Any]:
    """Return a sequence of paths or arrays as a list, refusing a lone image."""
    if getattr(images, "shape", ())[1:] == (1,):  # One column of file names.
        return list(np.asarray(images)[:, 0])
    if is_path(images) or getattr(images, "ndim", 1) == 2:
        raise InputError(
            "Give a sequence of images, each a path or a 2-D array; put a single image in a list. "
            "ssdmm.evaluation.load_dataset lists the images of a folder."
        )
    return list(images)


def dimensions(shape: tuple[int, ...]) -> str:
    """Return an array's shape as people write an image's size."""
    return f"{shape[1]} x {shape[0]} pixels"


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse an image above ``MAX_PIXELS``."""
    if shape[0] * shape[1] > MAX_PIXELS:
        raise oversized()


def oversized() -> Unusable:
    """Return the error for an image above ``MAX_PIXELS``."""
    return Unusable(f"oversized: the limit is {MAX_PIXELS // 10**6} megapixels, so scale it down")


def pixel_aspect(height: Any, width: Any) -> float:
    """Return a pixel's height over its width, or 1 if the sizes are missing or absurd.

    Under 1% is rounding. No detector's pixels are over 8 times as long as they are wide.
    """
    try:
        aspect = float(height) / float(width)
    except (TypeError, ValueError, ZeroDivisionError):
        return 1.0
    return aspect if 1 / 8 <= aspect <= 8 and abs(aspect - 1) > 0.01 else 1.0
