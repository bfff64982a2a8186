"""Named sets of texture features, measured inside a mask."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ssdmm.errors import InputError
from ssdmm.features import structure, zones
from ssdmm.features.cooccurrence import PAPER_STATISTICS, cooccurrence_features
from ssdmm.features.masks import whole_image
from ssdmm.features.own_masks import Label, read_mask
from ssdmm.features.readers import grey, read_picture
from ssdmm.features.regions import Region
from ssdmm.features.sources import Source


class FeatureSet(NamedTuple):
    """A way to measure a region. Raise ``revision`` whenever its values change."""

    measure: Callable[[Region], dict[str, float]]
    names: tuple[str, ...]
    revision: int


def glcm_features(
    image: Source,
    mask: Source | None = None,
    feature_set: str = "default",
    mask_label: Label = None,
) -> dict[str, float]:
    """Return texture features of the pixels inside ``mask``, or of the whole image, by name.

    ``feature_set`` is ``"default"``, the ``"paper"``'s nine, ``"structure"`` or ``"all"``.
    The region is
    resampled to a fixed size and scaled on its own range, so neither the image's size, its bit
    depth nor any pixel outside the mask matters.
    ``mask_label`` chooses among the mask's labels, as in ``read_mask``.
    """
    measure = named_set(feature_set).measure
    picture = read_picture(image)
    pixels = grey(picture.pixels)
    if mask is None:
        sides = whole_image(pixels.shape)
    else:  # Here it is the image that is on its stored grid.
        sides = read_mask(mask, pixels.shape, mask_label, aspect=1 / picture.aspect)
    return measure(Region.cut(pixels, sides))


def named_set(name: str) -> FeatureSet:
    """Look a feature set up, or name the choices."""
    if name not in FEATURE_SETS:
        raise InputError(f"The feature set must be one of {list(FEATURE_SETS)}, not {name!r}.")
    return FEATURE_SETS[name]


def _paper_features(region: Region) -> dict[str, float]:
    values, sides = region.resampled(128)
    low, high = np.quantile(values[sides > 0], [0.005, 0.995])
    levels = ((values - low) * (32 / max(high - low, 1e-6))).clip(0, 31).astype(np.int32) + 1
    measured = cooccurrence_features(levels * (sides > 0), 32)
    return {name: measured[name] for name in PAPER_STATISTICS}


def _all_features(region: Region) -> dict[str, float]:
    return structure.structure_features(region) | zones.zone_features(region)


FEATURE_SETS = {
    "all": FeatureSet(_all_features, structure.NAMES + zones.NAMES, 1),
    "default": FeatureSet(zones.zone_features, zones.NAMES, 1),
    "structure": FeatureSet(structure.structure_features, structure.NAMES, 1),
    "paper": FeatureSet(_paper_features, PAPER_STATISTICS, 1),
}
