"""One slice of labels from a NIfTI or NRRD file, laid out as its picture is displayed."""

import gzip
import struct
import zlib
from typing import Any

import numpy as np

from ssdmm.features.sources import Picture, Unusable, check_size, is_path, pixel_aspect

_GZIP, _NRRD = b"\x1f\x8b", b"NRRD"
# A NIfTI header begins with its own length, in either byte order; the values are the versions.
_NIFTI = {struct.pack(f"{order}i", n): v for order in "<>" for n, v in ((348, 1), (540, 2))}


def is_volume(source: Any) -> bool:
    """Tell from its first bytes whether a source is a NIfTI or NRRD file."""
    if not is_path(source):
        return False
    with open(source, "rb") as file:
        start = file.read(4)
    return start.startswith((_GZIP, _NRRD, *_NIFTI))


def decode_volume(path: Any) -> Picture:
    """Return the only slice, with the patient's left on the right and the head (or front) on top.

    A file that gives no orientation is read as ITK reads it: the first index runs across.
    """
    with open(path, "rb") as file:
        start = file.read(4)
        file.seek(0)
        if start == _NRRD:
            data, directions = _nrrd(file)
        else:
            data, directions = _nifti(
                gzip.GzipFile(fileobj=file) if start.startswith(_GZIP) else file
            )
    first, second = np.flatnonzero(np.array(data.shape) > 1)
    pixels = data.squeeze().T
    if directions is None or second >= len(directions):
        return Picture(pixels)
    across, down = directions[first], directions[second]
    if np.abs(across).argmax() > np.abs(down).argmax():
        pixels, across, down = pixels.T, down, across
    # Left and back are to the right or downwards on a screen, and the head is upwards.
    steps = [1 if (axis * (1, 1, -1))[np.abs(axis).argmax()] > 0 else -1 for axis in (down, across)]
    aspect = pixel_aspect(np.linalg.norm(down), np.linalg.norm(across))
    return Picture(pixels[:: steps[0], :: steps[1]], aspect)


def _nifti(file: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the voxels, and each index's step towards the patient's left, back and head."""
    import nibabel
    from nibabel.spatialimages import HeaderDataError
    from nibabel.wrapstruct import WrapStructError

    try:
        if not (version := _NIFTI.get(file.read(4))):
            raise Unusable("compressed, but not a NIfTI file")
        file.seek(0)
        image = (nibabel.Nifti1Image if version == 1 else nibabel.Nifti2Image).from_stream(file)
        _check_slice(image.shape)
        data = np.asanyarray(image.dataobj)
    except (HeaderDataError, WrapStructError, zlib.error):
        raise Unusable("a NIfTI file that is truncated or damaged") from None
    axes, origin = image.affine[:3, :3], image.affine[:3, 3]
    # Scripts with no geometry to give write the identity, perhaps scaled by the pixels' size.
    placeholder = np.array_equal(np.sign(axes), np.eye(3)) and not origin.any()
    if placeholder or not (image.header["sform_code"] or image.header["qform_code"]):
        return data, np.diag(np.linalg.norm(axes, axis=0) * (1, 1, -1))
    return data, axes.T * (-1, -1, 1)


def _nrrd(file: Any) -> tuple[np.ndarray, np.ndarray | None]:
    import nrrd

    try:
        header = nrrd.read_header(file)
        if "data file" in header or "datafile" in header:
            raise Unusable("a NRRD header apart from its data: save both as one .nrrd file")
        _check_slice(tuple(header["sizes"]))
        data = nrrd.read_data(header, file)
    except (nrrd.NRRDError, zlib.error, StopIteration):
        raise Unusable("a NRRD file that is truncated or damaged") from None
    if "space directions" not in header:
        return data, None
    given = np.nan_to_num(np.asarray(header["space directions"], float))[:, :3]
    directions = np.pad(given, ((0, 0), (0, 3 - given.shape[1])))
    space = header.get("space", "").lower()
    right = space.startswith(("right", "ras"))
    front = "anterior" in space or space.startswith(("ras", "las"))
    return data, directions * (-1 if right else 1, -1 if front else 1, 1)


def _check_slice(shape: tuple[int, ...]) -> None:
    sides = tuple(int(side) for side in shape if side > 1)
    if len(sides) != 2:
        size = " x ".join(map(str, shape))
        raise Unusable(f"holds {size} voxels, not one slice: save the image's own slice alone")
    check_size(sides)
