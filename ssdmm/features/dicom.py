"""The pixels of a DICOM file as a viewer shows them. Nothing else in the header is kept."""

from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import pixels, uid

from ssdmm.features.readers import Unusable, check_size
from ssdmm.files import PathLike

_UNCOMPRESSED = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}

# The compressions that pydicom cannot undo with Pillow alone.
_CODECS: dict[str, Any] = {
    **dict.fromkeys(
        [uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1], imagecodecs.jpeg_decode
    ),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    **dict.fromkeys(
        [uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K], imagecodecs.jpeg2k_decode
    ),
}


def decode_dicom(path: PathLike) -> np.ndarray:
    """Rescale, apply the window or lookup table, and invert a MONOCHROME1 image once."""
    try:
        return _displayed(pydicom.dcmread(path, defer_size="1 MB", force=True))
    except Unusable:
        raise
    except Exception:  # Decoders raise many kinds, and their text may quote the header.
        raise Unusable("a DICOM file that is truncated or damaged") from None


def _displayed(dataset: pydicom.Dataset) -> np.ndarray:
    stored = _stored(dataset)
    photometric = dataset.PhotometricInterpretation
    if photometric == "PALETTE COLOR":
        return pixels.apply_color_lut(stored, dataset)
    if stored.ndim == 3:
        return stored
    if stored.dtype.kind == "f" or stored.itemsize > 2:
        return _grey_scale(stored, dataset)
    # Mapping each possible value once is much faster than mapping every pixel.
    low, high = int(stored.min()), int(stored.max())
    table = _grey_scale(np.arange(low, high + 1), dataset).astype(np.float32)
    return table[np.subtract(stored, low, dtype=np.int32)]


def _stored(dataset: pydicom.Dataset) -> np.ndarray:
    if not any(f"{kind}PixelData" in dataset for kind in ("", "Float", "DoubleFloat")):
        raise Unusable("a DICOM file with no image in it, or truncated")
    check_size((dataset.Rows, dataset.Columns))
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise Unusable(f"holds {frames} frames: save each as its own file")
    meta = dataset.file_meta
    if not meta.get("TransferSyntaxUID"):
        implicit, little = dataset.original_encoding
        meta.TransferSyntaxUID = _UNCOMPRESSED[bool(implicit), bool(little)]
    syntax = meta.TransferSyntaxUID
    try:
        return pixels.pixel_array(dataset, decoding_plugin="ssdmm" if syntax in _CODECS else "")
    except RuntimeError:
        raise Unusable(f"its DICOM pixels are damaged or unsupported ({syntax.name})") from None


def _grey_scale(values: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    if dataset.get("ModalityLUTSequence"):
        values = pixels.apply_modality_lut(values, dataset)
    else:
        slope, intercept = dataset.get("RescaleSlope"), dataset.get("RescaleIntercept")
        values = values * float(slope or 1) + float(intercept or 0)
    # pydicom would rescale the window's output too, and so invert it under a negative slope.
    dataset.pop("RescaleSlope", None)
    if dataset.get("VOILUTSequence"):
        values = pixels.apply_voi_lut(np.rint(values).astype(np.int64), dataset)
    elif np.ravel(dataset.get("WindowWidth") or 0)[0] > 0:
        values = pixels.apply_voi_lut(values, dataset)
    inverted = (
        dataset.PhotometricInterpretation == "MONOCHROME1"
        or dataset.get("PresentationLUTShape") == "INVERSE"
    )
    return -values.astype(float) if inverted else values


def is_available(syntax: str) -> bool:
    """Tell pydicom which compressions this module undoes, as one of its plugins."""
    return syntax in _CODECS


def _decode_frame(frame: bytes, runner: Any) -> bytes:
    decoded = _CODECS[runner.transfer_syntax](frame)
    runner.set_option("bits_allocated", 8 * decoded.itemsize)
    if decoded.ndim == 3:
        runner.set_option("planar_configuration", 0)
        if runner.transfer_syntax == uid.JPEGExtended12Bit:
            runner.set_option("photometric_interpretation", "RGB")  # libjpeg has converted it.
    return decoded.tobytes()


for _syntax in _CODECS:
    pixels.get_decoder(_syntax).add_plugin("ssdmm", (__name__, "_decode_frame"))
