"""Images as the networks see them: small squares of bytes, each decoded once."""

import functools
import itertools
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ssdmm.features.cache import content_key
from ssdmm.features.readers import read_image
from ssdmm.features.resampling import resize
from ssdmm.features.sources import Source, Unusable, is_path
from ssdmm.tasks import in_threads

REMEMBERED = 16384
_BATCH, _MOST_THREADS = 64, 8


def square(image: np.ndarray, side: int) -> np.ndarray:
    """Squash an image to a square, and stretch all but its extreme 1% of pixels over 0..255."""
    small = resize(image, (side, side))
    ordered = np.sort(small, axis=None)
    tail = len(ordered) // 200
    low, high = ordered[tail], ordered[-1 - tail]
    if low == high:
        low, high = ordered[0], ordered[-1]
    return np.rint(np.clip((small - low) / (high - low or 1), 0, 1) * 255).astype(np.uint8)


@dataclass(frozen=True)
class _File:
    """A file that equals any other with the same content."""

    digest: str
    path: Source = field(compare=False)


@functools.lru_cache(maxsize=REMEMBERED)
def _decode(file: _File, side: int) -> np.ndarray:
    return square(read_image(file.path), side)


def read_square(image: Source, side: int) -> np.ndarray:
    """Return a path's or an array's pixels. Files are remembered, so folds share the decoding."""
    if is_path(image):
        with suppress(OSError):  # read_image says why a file cannot be opened.
            return _decode(_File(content_key("pixels", image), image), side)
    return square(read_image(image), side)


def read_squares(
    images: Iterable[Source], side: int, skipped: dict[int, str], threads: int
) -> Iterator[np.ndarray]:
    """Yield the usable images, and note in ``skipped`` the position and fault of each other."""

    def attempt(image: Source) -> np.ndarray | str:
        try:
            return read_square(image, side)
        except Unusable as error:
            return error.reason

    for number, batch in enumerate(itertools.batched(images, _BATCH)):
        # The readers silence warnings, which threads would undo in the wrong order.
        with warnings.catch_warnings(action="ignore"):
            results = in_threads(attempt, batch, min(threads, _MOST_THREADS))
        for position, result in enumerate(results, number * _BATCH):
            if isinstance(result, str):
                skipped[position] = result
            else:
                yield result
