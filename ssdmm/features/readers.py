"""Files and arrays into 2-D floats, with dense tissue bright."""

import os
import struct
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ssdmm.errors import InputError
from ssdmm.files import PathLike

type Source = PathLike | np.ndarray

MAX_PIXELS = 80_000_000
MIN_SIDE = 8

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "JPEG2000", "PPM")
_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)
_PHOTOMETRIC = 262  # The TIFF tag; 0 means that zero is white.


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


def read_image(source: Source) -> np.ndarray:
    """Read a PNG, JPEG, TIFF or DICOM file, or an array, as it would be displayed.

    Returns 2-D ``float32`` from 0 (the darkest pixel) to 1 (the brightest, the densest tissue).
    The format is told from the content, whatever the file is called. An image that is damaged,
    flat, or larger than ``MAX_PIXELS`` raises ``InputError``.
    """
    pixels = read_pixels(source)
    if min(pixels.shape) < MIN_SIDE:
        raise Unusable(f"too small to hold any texture, at {dimensions(pixels.shape)}", source)
    try:
        return stretch(pixels)
    except Unusable as error:
        raise Unusable(error.reason, source) from None


def read_pixels(source: Source) -> np.ndarray:
    """Return the grey values of a file or array on their own scale."""
    try:
        return _grey(_decode(source) if is_path(source) else np.asarray(source))
    except Unusable as error:
        raise Unusable(error.reason, source) from error.__cause__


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


def dimensions(shape: tuple[int, ...]) -> str:
    """Return an array's shape as people write an image's size."""
    return f"{shape[1]} x {shape[0]} pixels"


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse an image above ``MAX_PIXELS``."""
    if shape[0] * shape[1] > MAX_PIXELS:
        raise _oversized()


def _oversized() -> Unusable:
    return Unusable(f"oversized: the limit is {MAX_PIXELS // 10**6} megapixels, so scale it down")


def _grey(pixels: np.ndarray) -> np.ndarray:
    colour = pixels.ndim == 3 and pixels.shape[2] <= 4
    if pixels.dtype.kind not in "buif" or not (pixels.ndim == 2 or colour) or not pixels.size:
        raise Unusable(
            f"not one image: expected numbers in rows and columns, with at most 4 channels last, "
            f"but got {pixels.dtype} of shape {pixels.shape}"
        )
    check_size(pixels.shape)
    if not colour:
        return pixels
    grey = pixels[..., 0]
    if pixels.shape[2] > 2 and not all(np.array_equal(grey, pixels[..., n]) for n in (1, 2)):
        grey = pixels[..., :3] @ _LUMA
    if pixels.shape[2] in (2, 4) and not (shown := pixels[..., -1] > 0).all() and shown.any():
        return np.where(shown, grey, min(grey.min(), 0))
    return np.ascontiguousarray(grey)


def _decode(path: Any) -> np.ndarray:
    try:
        # Warnings about metadata say nothing of the pixels, and may quote a patient's details.
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            start = file.read(132)
            # Old archives leave out the preamble, and begin with group 2 or 8.
            if start[128:] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00", b"\x00\x08"):
                from ssdmm.features.dicom import decode_dicom

                return decode_dicom(path)
            try:
                picture = Image.open(file, formats=_FORMATS)
            except UnidentifiedImageError:
                if start[:2] in (b"II", b"MM"):
                    return _scientific_tiff(path)
                raise Unusable("not a PNG, JPEG, TIFF or DICOM image, or truncated") from None
            return _displayed(picture, path)
    except Unusable:
        raise
    except Image.DecompressionBombError:
        raise _oversized() from None
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise Unusable(f"cannot be opened ({error.strerror})") from None
    except (
        OSError,
        SyntaxError,
        ValueError,
        TypeError,
        EOFError,
        IndexError,
        struct.error,
    ) as error:
        raise Unusable(f"truncated or damaged ({error})") from error


def _scientific_tiff(path: PathLike) -> np.ndarray:
    """Read sample types that Pillow lacks, such as 64-bit floats."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        if len(tiff.pages) > 1 or page.photometric == 0 or page.tags.valueof(274, 1) != 1:
            raise Unusable("an unusual kind of TIFF: save it as one upright 16-bit image")
        check_size((page.imagelength, page.imagewidth))
        return page.asarray()


def _displayed(picture: Any, path: PathLike) -> np.ndarray:
    check_size(picture.size)
    if picture.format != "MPO" and getattr(picture, "n_frames", 1) > 1:
        size = picture.size
        picture.seek(1)
        if picture.size == size:  # A smaller second page is a thumbnail.
            raise Unusable(f"holds {picture.n_frames} frames: save each as its own file")
        picture.seek(0)
    if picture.mode in ("RGB", "RGBA") and ";16" in str(picture.tile):
        import cv2  # Pillow would keep only the top 8 bits of 16-bit colour.

        deep = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH)
        if deep is None:
            raise Unusable("truncated or damaged")
        return deep
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith(("I", "F")):
        pixels = np.asarray(picture)
        inverted = picture.format == "TIFF" and picture.tag_v2.get(_PHOTOMETRIC) == 0
        return pixels.max() - pixels if inverted else pixels
    plain = "LA" if picture.has_transparency_data else "L"
    return np.asarray(picture if picture.mode == plain else picture.convert(plain))
