"""Files and arrays into 2-D floats, with dense tissue bright."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ssdmm.features.bitmaps import decode_bitmap
from ssdmm.features.resampling import resize
from ssdmm.features.sources import Picture, Source, Unusable, check_size, dimensions, is_path

MIN_SIDE = 8
REVISION = 3  # Raise it when a file, a mask or a view is read differently, to renew the cache.

_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)
# What decoders raise on a damaged file.
_DAMAGE = (OSError, SyntaxError, ValueError, TypeError, EOFError, LookupError, RuntimeError)


def read_image(source: Source) -> np.ndarray:
    """Read a PNG, JPEG, TIFF or DICOM file, or an array, as it would be displayed.

    Returns 2-D ``float32`` from 0 (the darkest pixel) to 1 (the brightest, the densest tissue),
    with square pixels. The format is told from the content, whatever the file is called. An image
    that is damaged, flat, or larger than ``MAX_PIXELS`` raises ``InputError``.
    """
    return read_film(source).pixels


def read_film(source: Source) -> Picture:
    """Return ``read_image``'s pixels, with the stored pixels' aspect and the header's view."""
    picture = read_picture(source)
    with reading(source):
        pixels = grey(picture.pixels)
        if min(pixels.shape) < MIN_SIDE:
            raise Unusable(f"too small to hold any texture, at {dimensions(pixels.shape)}")
        pixels = stretch(pixels)
        if picture.aspect != 1:  # The coarser direction is enlarged, so no detail is lost.
            scales = max(picture.aspect, 1), max(1 / picture.aspect, 1)
            shape = tuple(round(n * scale) for n, scale in zip(pixels.shape, scales, strict=True))
            check_size(shape)
            pixels = stretch(resize(pixels, shape))
    return Picture(pixels, picture.aspect, picture.view)


def read_picture(source: Source, keep_colour: bool = False) -> Picture:
    """Return a file's or an array's pixels on their own scale and grid, with any channels last."""
    with reading(source):
        picture = _decode(source, keep_colour) if is_path(source) else Picture(np.asarray(source))
        pixels = picture.pixels
        colour = pixels.ndim == 3 and pixels.shape[2] <= 4
        if pixels.dtype.kind not in "buif" or not (pixels.ndim == 2 or colour) or not pixels.size:
            raise Unusable(
                "not one image: expected numbers in rows and columns, with at most 4 channels "
                f"last, but got {pixels.dtype} of shape {pixels.shape}"
            )
        check_size(pixels.shape)
        return picture


@contextmanager
def reading(source: Source) -> Iterator[None]:
    """Turn whatever goes wrong with an image into an error that names it."""
    try:
        yield
    except Unusable as error:
        raise Unusable(error.reason, source) from error.__cause__
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise Unusable(f"cannot be opened ({error.strerror})", source) from None
    except (*_DAMAGE, struct.error) as error:
        raise Unusable(f"truncated or damaged ({error})", source) from error


def stretch(pixels: np.ndarray) -> np.ndarray:
    """Scale values to run from 0 to 1."""
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite(high - low):
        raise Unusable("holds NaN or infinite values")
    if low == high:
        raise Unusable("flat: every pixel has the same value")
    scaled = np.subtract(pixels, low, dtype=np.result_type(pixels.dtype, np.float32))
    scaled /= high - low
    return scaled.astype(np.float32, copy=False)


def grey(pixels: np.ndarray) -> np.ndarray:
    """Return the brightness of pixels that may have channels; fully transparent ones are black."""
    if pixels.ndim == 2:
        return pixels
    values = pixels[..., 0]
    if is_coloured(pixels):
        values = pixels[..., :3] @ _LUMA
    if pixels.shape[2] in (2, 4) and not (shown := pixels[..., -1] > 0).all() and shown.any():
        return np.where(shown, values, min(values.min(), 0))
    return np.ascontiguousarray(values)


def is_coloured(pixels: np.ndarray) -> bool:
    """Tell whether a picture has red, green and blue channels that differ."""
    if pixels.ndim == 2 or pixels.shape[2] < 3:
        return False
    return not all(np.array_equal(pixels[..., 0], pixels[..., n]) for n in (1, 2))


def _decode(path: Any, keep_colour: bool) -> Picture:
    # Warnings about metadata say nothing of the pixels, and may quote a patient's details.
    with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
        start = file.read(132)
        # Old archives leave out the preamble, and begin with group 2 or 8.
        if start[128:] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00", b"\x00\x08"):
            from ssdmm.features.dicom import decode_dicom  # pydicom is slow to import.

            return decode_dicom(path)
        file.seek(0)
        return decode_bitmap(file, keep_colour)
