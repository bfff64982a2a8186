"""Reading the user's own masks, however they were drawn and saved."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ssdmm.errors import InputError, listing
from ssdmm.features.masks import dice, label_sides, split_sides
from ssdmm.features.readers import grey, is_coloured, read_picture, reading
from ssdmm.features.resampling import resize
from ssdmm.features.sources import Picture, Source, Unusable, dimensions, is_path
from ssdmm.features.volumes import decode_volume, is_volume

type Label = int | Sequence[int] | None

_MOST_LABELS = 8  # More shades than this are chances, a soft outline, or a picture cut out.
_FAINT = 0.1  # of the brightest value; JPEG's ringing and the foot of a soft outline stay below


def read_mask(
    source: Source, shape: tuple[int, ...], label: Label = None, *, aspect: float = 1.0
) -> np.ndarray:
    """Return a mask for an image of ``shape``: 0 outside, 1 on the picture's left, 2 on its right.

    The mask is an array, a picture, or one slice in a NIfTI or NRRD file, and may be a scaled copy
    of the image. It may be black and white, coloured, labelled, a map of chances, or the image
    with all else blacked out. ``label`` is the value, or values, to keep where it outlines other
    things too. If the image's stored pixels are not square, ``aspect`` is their height over their
    width, and the mask may be on either grid.
    """
    wanted = check_label(label)
    name = f"its mask {source}" if is_path(source) else "its mask"
    try:
        with reading(source):
            volume = is_volume(source)
            picture = decode_volume(source) if volume else read_picture(source, keep_colour=True)
    except Unusable as error:
        raise Unusable(f"{name}: {error.reason}") from None
    drawn = picture.pixels.shape[:2]
    ratio = drawn[0] * shape[1] / (drawn[1] * shape[0])
    if np.abs(np.log(ratio * np.array([1, aspect, picture.aspect]))).min() > 0.02:
        raise Unusable(f"{name} has {dimensions(drawn)}, but it has {dimensions(shape)}")
    try:
        sides = _sides(picture, wanted, volume)
        _check_neighbours(sides > 0)
    except Unusable as error:
        raise Unusable(f"{name} {error.reason}") from None
    if sides.shape == shape:
        return sides
    return label_sides([resize(sides == side, shape) for side in (1, 2)])


def check_label(label: Label) -> list[int]:
    """Return a choice of labels as a list, which is empty if there is no choice."""
    if label is None:
        return []
    values = np.ravel(label)
    if values.dtype.kind not in "ui" or not values.size:
        raise InputError(f"A mask's label must be a whole number, or several, not {label!r}.")
    return values.tolist()


def check_upright(mask: np.ndarray, lungs: np.ndarray) -> None:
    """Refuse a mask that fits the ``lungs`` found in its image clearly better when turned over.

    Scripts often save NIfTI and NRRD files with a geometry that is not the picture's.
    """
    drawn, found = (resize(region > 0, (64, 64)) > 0.5 for region in (mask, lungs))
    fits = [dice(np.rot90(side, turns), found) for side in (drawn, drawn.T) for turns in range(4)]
    # A mirrored pair of lungs loses about 0.1 of Dice; two outlines of one pair exceed 0.8.
    if max(fits) > max(fits[0] + 0.05, 0.8):
        raise Unusable(
            "its mask lies turned or mirrored on the lungs: correct the orientation in the mask's "
            "header, or save it as a PNG"
        )


def _sides(picture: Picture, wanted: list[int], volume: bool) -> np.ndarray:
    values = grey(picture.pixels)
    if not np.isfinite(values).all():
        raise Unusable("is empty, or holds NaN")
    if wanted:
        return _chosen(values if picture.indices is None else picture.indices, wanted)
    coloured = is_coloured(picture.pixels) or picture.indices is not None
    values = _from_background(picture.pixels if coloured else values, picture.pixels)
    if not (top := values.max()) > 0:
        raise Unusable("is empty, or holds NaN")
    if volume and not (values % 1).any():
        return _only_lungs(values)
    if not coloured and top == 2 and (values == 1).any():
        return values.astype(np.uint8, copy=False)
    if len(np.unique(values[:: max(1, len(values) // 64)])) <= _MOST_LABELS:
        return split_sides(values > 0)
    return split_sides(_shaded_region(values, picture.lossy))


def _from_background(values: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return how far each pixel is from the background, which need not be black."""
    if pixels.ndim == 3 and pixels.shape[2] in (2, 4):
        alpha = pixels[..., -1]
        if alpha.any() and not alpha.all() and not np.ptp(pixels[alpha > 0][:, :-1], axis=0).any():
            return alpha  # One colour, painted on a clear layer.
        if values.ndim == 3 and alpha.any():
            values = values * (alpha > 0)[..., None]
    if values.ndim == 2:
        low, high = values.min(), values.max()
        # Ones alone, or ones and twos, cover the whole image.
        lifted = 0 < low < high and (low, high) != (1, 2) and np.mean(_rim(values) == low) > 0.5
        return values - low if lifted else values
    colours, counts = np.unique(_rim(values[..., :3]), axis=0, return_counts=True)
    black = not colours[0].any() and counts[0] > 0.1 * counts.sum()
    background = colours[0 if black else counts.argmax()]
    distance = np.abs(values[..., :3] - background.astype(np.float32)).max(axis=-1)
    return distance if distance.any() else values[..., :3].max(axis=-1)


def _rim(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def _chosen(labels: np.ndarray, wanted: list[int]) -> np.ndarray:
    present = np.unique(labels)
    if missing := [label for label in wanted if label not in present]:
        raise Unusable(f"has no label {listing(missing)}, only {_listed(present)}")
    inside = np.isin(labels, wanted)
    pair = _pair(labels, wanted)
    return split_sides(inside) if pair is None else pair


def _only_lungs(labels: np.ndarray) -> np.ndarray:
    """Segmentation tools number every organ, so anything but one label or a pair needs a choice."""
    present = np.unique(labels[labels > 0])
    sides = split_sides(labels > 0) if len(present) == 1 else _pair(labels, present.tolist())
    if sides is None:
        raise Unusable(
            f"has the labels {_listed(present)}: say which are the lungs with mask_label, or "
            "--mask-label"
        )
    return sides


def _pair(labels: np.ndarray, names: list) -> np.ndarray | None:
    """Return two labels as the sides, if one lies left of the other, bar a tenth of each."""
    if len(names) != 2:
        return None
    spans = {name: np.quantile(np.nonzero(labels == name)[1], [0.1, 0.9]) for name in names}
    left, right = sorted(names, key=lambda name: spans[name][0])
    if spans[left][1] >= spans[right][0]:
        return None
    return (labels == left) + np.uint8(2) * (labels == right)


def _shaded_region(values: np.ndarray, lossy: bool) -> np.ndarray:
    """Chances and soft outlines end at half their height; a cut-out picture ends at black."""
    top, lit = float(values.max()), values > 0
    edge = lit & ~ndimage.binary_erosion(lit, border_value=1)
    abrupt = edge.any() and np.median(values[edge]) > _FAINT * top
    if abrupt and np.median(values[lit]) < 0.95 * top:
        return ndimage.binary_fill_holes(lit)
    body = values > _FAINT * top
    if lossy and np.quantile(values[body], 0.3) < 0.8 * top:
        return ndimage.binary_fill_holes(ndimage.binary_opening(body))
    return values > top / 2


def _check_neighbours(inside: np.ndarray) -> None:
    """Texture is measured on pairs of pixels, so most must touch another."""
    around = np.pad(inside, 1)
    touching = inside & (
        around[:-2, 1:-1] | around[2:, 1:-1] | around[1:-1, :-2] | around[1:-1, 2:]
    )
    if 2 * np.count_nonzero(touching) < np.count_nonzero(inside):
        raise Unusable(
            "is scattered, with too few neighbouring pixels to measure texture in: fill the region"
        )


def _listed(labels: np.ndarray) -> str:
    return listing((f"{label:g}" for label in labels.astype(float)), 12)
