"""PNG, JPEG, TIFF and their kin: by Pillow, but for the sample types that it cuts or misreads."""

from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ssdmm.features.sources import Picture, Unusable, check_size, oversized, pixel_aspect

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "JPEG2000", "PPM")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Tags and their values, from TIFF 6.0; EXIF shares the first.
_ORIENTATION, _X_RESOLUTION, _Y_RESOLUTION = 274, 282, 283
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE = range(4)


def decode_bitmap(file: BinaryIO, keep_colour: bool = False) -> Picture:
    """Return a file's one picture, upright. 8-bit colour becomes grey unless it is to be kept."""
    is_tiff = file.read(4) in _TIFF_STARTS
    file.seek(0)
    if is_tiff and (picture := _scientific_tiff(file)):
        return picture
    try:
        return _by_pillow(Image.open(file, formats=_FORMATS), file, keep_colour)
    except UnidentifiedImageError:
        raise Unusable("not a PNG, JPEG, TIFF or DICOM image, or truncated") from None
    except Image.DecompressionBombError:
        raise oversized() from None


def _by_pillow(image: Any, file: BinaryIO, keep_colour: bool) -> Picture:
    check_size(image.size)
    if image.format not in ("MPO", "TIFF") and getattr(image, "n_frames", 1) > 1:
        raise _several(image.n_frames)
    aspect, lossy = _aspect(image), image.format in ("JPEG", "MPO", "WEBP")
    deep = image.format == "PNG" and ";16" in str(image.tile)
    orientation = image.getexif().get(_ORIENTATION, 1)
    if deep:
        return _upright(_deep_png(file, image.info.get("transparency")), aspect, orientation)
    ImageOps.exif_transpose(image, in_place=True)
    aspect = 1 / aspect if orientation in (5, 6, 7, 8) else aspect
    if image.mode.startswith(("I", "F")):
        return Picture(np.asarray(image), aspect)
    plain = "RGB" if keep_colour and image.mode not in ("1", "L", "LA") else "L"
    plain += "A" if image.has_transparency_data else ""
    pixels = np.asarray(image if image.mode == plain else image.convert(plain))
    indices = np.asarray(image) if image.mode == "P" else None
    return Picture(pixels, aspect, indices=indices, lossy=lossy)


def _aspect(image: Any) -> float:
    if image.format == "TIFF":  # Pillow would take a missing resolution for 1.
        return pixel_aspect(image.tag_v2.get(_X_RESOLUTION), image.tag_v2.get(_Y_RESOLUTION))
    densities = (image.info[key] for key in ("jfif_density", "dpi", "aspect") if key in image.info)
    return pixel_aspect(*next(densities, (1, 1)))


def _deep_png(file: BinaryIO, transparent: Any) -> np.ndarray:
    """Pillow keeps only the top 8 of 16 bits where there is colour or an alpha channel."""
    import imagecodecs

    file.seek(0)
    pixels = imagecodecs.png_decode(file.read())
    if transparent is None:
        return pixels
    colours = np.atleast_3d(pixels)[..., : np.size(transparent)]
    return np.dstack([colours, (colours != transparent).any(axis=-1)])


def _scientific_tiff(file: BinaryIO) -> Picture | None:
    """Read a TIFF, or return None for the kinds of 8 bits or fewer that Pillow reads rightly."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        pages: list[Any] = list(tiff.pages)
        page = max(pages, key=lambda page: page.size)  # A smaller page is a thumbnail.
        if (frames := page.imagedepth * sum(other.shape == page.shape for other in pages)) > 1:
            raise _several(frames)
        check_size((page.imagelength, page.imagewidth))
        kind, samples = page.photometric, 3 if page.photometric == _RGB else 1
        plain = np.max(page.bitspersample) <= 8 and page.sampleformat == 1
        if kind > _PALETTE or (plain and page.samplesperpixel == samples and page is pages[0]):
            return None
        # The normalised shape is (planes, depth, rows, columns, interleaved samples).
        pixels = np.concatenate(page.asarray().reshape(page.shaped)[:, 0], axis=-1)
        colours, alpha = pixels[..., :samples], pixels[..., samples : samples + 1]
        if not any(page.extrasamples[:1]):  # An extra sample of kind 0 is not transparency.
            if kind != _RGB and pixels.shape[-1] not in (1, 3):
                raise _several(pixels.shape[-1])
            colours, alpha = pixels[..., :3], alpha[..., :0]
        if kind == _PALETTE:
            colours = page.colormap.T[colours[..., 0]]
        elif kind == _WHITE_IS_ZERO:
            colours = float(colours.max()) - colours.astype(float)
        across, down = (page.tags.valueof(tag, (0, 1)) for tag in (_X_RESOLUTION, _Y_RESOLUTION))
        aspect = pixel_aspect(across[0] * down[1], down[0] * across[1])
        return _upright(np.dstack([colours, alpha]), aspect, page.tags.valueof(_ORIENTATION, 1))


def _upright(pixels: np.ndarray, aspect: float, orientation: int) -> Picture:
    if orientation in (5, 6, 7, 8):
        pixels, aspect = pixels.swapaxes(0, 1), 1 / aspect
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return Picture(pixels[::down, ::across], aspect)


def _several(frames: int) -> Unusable:
    return Unusable(f"holds {frames} frames: save each as its own file")
