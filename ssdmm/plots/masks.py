"""Lung masks drawn over their images."""

from collections.abc import Iterable
from pathlib import Path
from textwrap import fill

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

from ssdmm.errors import InputError
from ssdmm.features.extraction import TextureFeatures
from ssdmm.features.readers import read_film
from ssdmm.features.resampling import resize
from ssdmm.features.sources import Source, Unusable, as_sources, is_path, name_of

_COLOURS = {1: (86, 180, 233), 2: (230, 159, 0)}
_MOST = 100


def mask_overlay(
    image: Source, mask: Source | None = None, features: TextureFeatures | None = None
) -> tuple[np.ndarray, str]:
    """Outline the region that ``features`` measures, in RGB at 512 pixels on the longer side.

    Also returns why the mask is implausible, or an empty string.
    """
    film = read_film(image)
    pixels = film.pixels
    region, problem, *_ = (features or TextureFeatures()).region(film, mask)
    shape = tuple(max(1, round(side * 512 / max(pixels.shape))) for side in pixels.shape)
    picture = np.repeat(np.rint(255 * resize(pixels, shape)).astype(np.uint8)[..., None], 3, axis=2)
    for side, colour in _COLOURS.items():
        inside = resize(region == side, shape) > 0.5
        picture[inside & ~ndimage.binary_erosion(inside, iterations=3)] = colour
    return picture, problem


def plot_masks(
    images: Iterable[Source],
    masks: Iterable | None = None,
    features: TextureFeatures | None = None,
    columns: int = 4,
) -> Figure:
    """Show images with their lungs outlined; an implausible mask has its reason in red."""
    images = as_sources(images)
    if not 0 < len(images) <= _MOST:
        raise InputError(f"Plot 1 to {_MOST} images at a time, not {len(images)}.")
    masks = [None] * len(images) if masks is None else as_sources(masks)
    columns = min(columns, len(images))
    rows = -(-len(images) // columns)
    figure, axes = plt.subplots(
        rows, columns, figsize=(2.8 * columns, 3 * rows), squeeze=False, layout="constrained"
    )
    for ax in axes.flat:
        ax.set_axis_off()
    for at, (image, mask) in enumerate(zip(images, masks, strict=True)):
        try:
            picture, problem = mask_overlay(image, mask, features)
            axes.flat[at].imshow(picture)
        except Unusable as error:
            problem = error.reason
        name = Path(str(image)).name if is_path(image) else name_of(image, at)
        title = "\n".join(fill(line, 40) for line in (name, problem) if line)
        colour = "firebrick" if problem else "black"
        axes.flat[at].set_title(title, fontsize=8, color=colour, parse_math=False)
    return figure
