"""The pixels of a DICOM file as a viewer shows them. No text from the header is kept."""

import re
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import pixels, uid

from ssdmm.features.dicom_display import grey_scale, numbers, tag
from ssdmm.features.sources import Picture, Unusable, check_size, pixel_aspect
from ssdmm.files import PathLike

_UNCOMPRESSED = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}

_SPACINGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")
_MODALITIES = {
    "CT": "a CT image",
    "MR": "an MR image",
    "US": "an ultrasound image",
    "PT": "a PET image",
    "NM": "a nuclear medicine image",
    "MG": "a mammogram",
}
_FRONTAL = {"PA", "AP", "FRONTAL", "POSTERO", "ANTERO", "POSTEROANTERIOR", "ANTEROPOSTERIOR"}
_LATERAL = {"LL", "RL", "LAT", "LATERAL", "LLAT", "RLAT"}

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


def decode_dicom(path: PathLike) -> Picture:
    """Return the one frame of a DICOM file, with its pixels' aspect and its view."""
    try:
        return _displayed(pydicom.dcmread(path, defer_size="1 MB", force=True))
    except Unusable:
        raise
    except Exception:  # Decoders raise many kinds, and their text may quote the header.
        raise Unusable("a DICOM file that is truncated or damaged") from None


def _displayed(dataset: pydicom.Dataset) -> Picture:
    stored = _stored(dataset)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        shown = pixels.apply_color_lut(stored, dataset)
    else:
        shown = stored if stored.ndim == 3 else grey_scale(stored, dataset)
    return Picture(shown, _aspect(dataset), _view(dataset))


def _stored(dataset: pydicom.Dataset) -> np.ndarray:
    if not any(f"{kind}PixelData" in dataset for kind in ("", "Float", "DoubleFloat")):
        raise Unusable("a DICOM file with no image in it, or truncated")
    check_size((dataset.Rows, dataset.Columns))
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise Unusable(f"holds {frames} frames: save each as its own file")
    if not dataset.get("PhotometricInterpretation") and dataset.SamplesPerPixel == 1:
        dataset.PhotometricInterpretation = "MONOCHROME2"
    meta = dataset.file_meta
    if not meta.get("TransferSyntaxUID"):
        implicit, little = dataset.original_encoding
        meta.TransferSyntaxUID = _UNCOMPRESSED[bool(implicit), bool(little)]
    syntax = meta.TransferSyntaxUID
    try:
        return pixels.pixel_array(dataset, decoding_plugin="ssdmm" if syntax in _CODECS else "")
    except RuntimeError:
        raise Unusable(f"its DICOM pixels are damaged or unsupported ({syntax.name})") from None


def _aspect(dataset: pydicom.Dataset) -> float:
    """Each of these tags gives the vertical size first (PS3.3 10.7.1.3 and C.7.6.3.1.7)."""
    for keyword in _SPACINGS:
        if len(sizes := numbers(dataset, keyword)) == 2 and (sizes > 0).all():
            return pixel_aspect(*sizes)
    return 1.0


def _view(dataset: pydicom.Dataset) -> str:
    """Say what the header shows this to be, in fixed words, unless it may be a frontal X-ray."""
    if other := _MODALITIES.get(str(tag(dataset, "Modality")).upper()):
        return other
    codes = tag(dataset, "ViewCodeSequence") or [pydicom.Dataset()]
    # The most reliable tag comes first. A description such as "PA and LAT" settles nothing.
    for text in (
        tag(dataset, "ViewPosition"),
        tag(codes[0], "CodeMeaning"),
        tag(dataset, "SeriesDescription"),
    ):
        words = set(re.findall("[A-Z]+", str(text).upper()))
        if words & _FRONTAL:
            return ""
        if words & _LATERAL:
            return "a lateral view"
    along_rows = str(np.ravel(tag(dataset, "PatientOrientation") or "")[0])
    return "a lateral view" if along_rows[:1] in ("A", "P") else ""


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
