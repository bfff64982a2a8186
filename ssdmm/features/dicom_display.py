"""DICOM's grey-scale pipeline (PS3.3 C.11): from stored values to the brightness on a screen.

pydicom's own functions wrap the index of an 8-bit table, refuse other depths and narrow windows,
and do not look in functional groups. Here a step whose tags make no sense is left out, because a
bad display tag must not cost the pixels.
"""

from typing import Any

import numpy as np
from pydicom import Dataset
from scipy.special import expit

# Where an enhanced DICOM keeps the tags that others have at the top level (PS3.3 C.7.6.16).
_GROUPS = ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence")
_MACROS = (
    "FrameVOILUTSequence",
    "PixelValueTransformationSequence",
    "PixelMeasuresSequence",
    "FramePixelDataPropertiesSequence",
)
_PADDINGS = ("PixelPadding", "FloatPixelPadding", "DoubleFloatPixelPadding")
_WORD = 2**16
# A LINEAR window takes values to be whole, and is one unit narrower than it says. On fractions,
# that would cut over 6% off a window below this width.
_NARROW = 16


def grey_scale(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Return each pixel's brightness. Padding is as dark as the darkest part of the picture."""
    if stored.dtype.kind == "f" or stored.itemsize > 2:
        values, places = np.unique(stored, return_inverse=True)
        return _brightness(values, dataset)[places].reshape(stored.shape)
    # Mapping each value once is much faster than mapping every pixel.
    low = int(stored.min())
    places = np.subtract(stored, low, dtype=np.intp)
    counts = np.bincount(places.ravel())
    table = np.zeros(len(counts), np.float32)
    table[counts > 0] = _brightness(np.flatnonzero(counts) + low, dataset)
    return table[places]


def tag(dataset: Dataset, keyword: str) -> Any:
    """Return the first frame's value of a tag, or None if it is absent, blank or unreadable."""
    groups = [group for name in _GROUPS for group in (_own(dataset, name) or [])[:1]]
    macros = [item for group in groups for name in _MACROS for item in _own(group, name) or []]
    found = (_own(holder, keyword) for holder in (*macros, dataset))
    return next((value for value in found if value is not None), None)


def numbers(dataset: Dataset, keyword: str) -> np.ndarray:
    """Return a tag's values, or none unless they are all finite numbers."""
    try:
        values = np.array(tag(dataset, keyword), float).ravel()
    except (TypeError, ValueError):
        return np.empty(0)
    return values if np.isfinite(values).all() else np.empty(0)


def _own(dataset: Dataset, keyword: str) -> Any:
    try:
        return None if dataset[keyword].is_empty else dataset[keyword].value
    except Exception:  # Values are parsed on first use, and a bad one raises any kind of error.
        return None


def _brightness(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Map the distinct stored values of a picture."""
    real = ~_is_padding(stored, dataset)
    if not real.any():
        return np.zeros(len(stored))
    values = _displayed(stored[real].astype(float), dataset)
    if (
        dataset.PhotometricInterpretation == "MONOCHROME1"
        or tag(dataset, "PresentationLUTShape") == "INVERSE"
    ):
        values = values.max() - values
    brightness = np.full(len(stored), values.min())
    brightness[real] = values
    return brightness


def _is_padding(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    for name in _PADDINGS:
        if len(value := numbers(dataset, f"{name}Value")):
            ends = np.append(value, numbers(dataset, f"{name}RangeLimit"))
            if name == "PixelPadding":  # Writers mix up the signed and the unsigned type.
                half = _WORD // 2 if tag(dataset, "PixelRepresentation") else 0
                ends = (ends + half) % _WORD - half
            return (stored >= ends.min()) & (stored <= ends.max())
    return np.zeros(len(stored), bool)


def _displayed(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    if tables := tag(dataset, "ModalityLUTSequence"):
        values = _looked_up(stored, tables[0], dataset)
        if values is None or not _keeps_shades(values, stored):
            return stored  # A window is in the units that the table would have given.
    else:
        slope, intercept = (numbers(dataset, f"Rescale{name}") for name in ("Slope", "Intercept"))
        values = stored * (slope[:1].sum() or 1) + intercept[:1].sum()
    choices = [_looked_up(values, item, dataset) for item in tag(dataset, "VOILUTSequence") or []]
    for shown in (*choices, _windowed(values, dataset)):
        if shown is not None and _keeps_shades(shown, values):
            return shown
    return values


def _keeps_shades(after: np.ndarray, before: np.ndarray) -> bool:
    """A step that leaves only black and white was not meant for these values."""
    return len(np.unique(after)) >= min(len(before), 3)


def _looked_up(values: np.ndarray, table: Dataset, dataset: Dataset) -> np.ndarray | None:
    descriptor, data = numbers(table, "LUTDescriptor"), tag(table, "LUTData")
    if len(descriptor) != 3 or data is None:
        return None
    count, first = int(descriptor[0]) % _WORD or _WORD, int(descriptor[1])
    if first >= _WORD // 2 and first > values.max():
        first -= _WORD  # A negative start, written as unsigned.
    if isinstance(data, bytes):
        order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
        entries = np.frombuffer(data, f"{order}u2", len(data) // 2)
    else:
        entries = numbers(table, "LUTData").astype(np.int64) % _WORD
    if descriptor[2] <= 8 and len(entries) == (count + 1) // 2:
        entries = entries.astype("<u2").view(np.uint8)  # Two entries are packed in each word.
    if len(entries) < count:
        return None
    return entries[np.rint(values - first).clip(0, count - 1).astype(np.intp)].astype(float)


def _windowed(values: np.ndarray, dataset: Dataset) -> np.ndarray | None:
    centres, widths = numbers(dataset, "WindowCenter"), numbers(dataset, "WindowWidth")
    if not (len(centres) and len(widths) and widths[0] > 0):
        return None
    centre, width = centres[0], widths[0]
    function = str(tag(dataset, "VOILUTFunction")).upper()
    if function == "SIGMOID":
        return expit(4 * (values - centre) / width)
    if function != "LINEAR_EXACT" and width > (_NARROW if (values % 1).any() else 1):
        centre, width = centre - 0.5, width - 1
    return ((values - centre) / width + 0.5).clip(0, 1)
