"""Small data sets that need no download, for the demo, the notebooks and trying things out."""

import numpy as np
import pandas as pd
import skimage.data
from scipy.ndimage import gaussian_filter
from skimage.util import view_as_blocks

from ssdmm.data.observations import Observations

_SEDIMENTS = {  # Weight, lam and a of each kind of sediment, over these parts.
    "beach": (0.40, [0.62, 0.17, 0.07, 0.10, 0.04], 0.9),
    "estuary": (0.35, [0.30, 0.38, 0.18, 0.05, 0.09], 0.8),
    "basin": (0.25, [0.11, 0.30, 0.44, 0.08, 0.07], 1.1),
}
_PARTS = ["sand", "silt", "clay", "shell", "organic"]
_ALPHA = np.array([10.0, 14.0, 9.0, 4.0, 6.0])


def simulated_sediments(rows: int = 300, seed: int = 0) -> Observations:
    """Draw percentages of five parts from three shifted-scaled Dirichlet components."""
    rng = np.random.default_rng(seed)
    weights, lam, a = map(np.array, zip(*_SEDIMENTS.values(), strict=True))
    kinds = rng.choice(len(weights), rows, p=weights)
    amounts = lam[kinds] * (rng.gamma(_ALPHA, size=(rows, len(_PARTS))) / _ALPHA) ** a[kinds, None]
    table = pd.DataFrame(100 * amounts / amounts.sum(axis=1, keepdims=True), columns=_PARTS)
    return Observations("table", table, np.array(list(_SEDIMENTS))[kinds])


def texture_patches(size: int = 32) -> Observations:
    """Cut scikit-image's photographs of brick, grass and gravel (CC0) into square patches.

    The patches do not overlap. The right quarter of each photograph is the test split, and each
    column of patches is a group.
    """
    count = 512 // size
    names = ["brick", "grass", "gravel"]
    pictures = [getattr(skimage.data, name)()[: count * size, : count * size] for name in names]
    patches = np.array([view_as_blocks(picture, (size, size)) for picture in pictures])
    labels = np.repeat(names, count**2)
    columns = np.tile(np.arange(count), len(names) * count)
    return Observations(
        "images",
        _objects(patches.reshape(-1, size, size)),
        labels,
        groups=np.strings.add(labels, columns.astype(str)),
        split=np.where(columns < 0.75 * count, "train", "test"),
    )


def simulated_films(count: int = 200, size: int = 128, seed: int = 0) -> Observations:
    """Draw cartoons of chest X-rays; half have patchy opacities, from faint to dense.

    They are for trying the tools, and say nothing of accuracy on real films.
    """
    rng = np.random.default_rng(seed)
    ill = np.arange(count) % 2 == 1
    films = [_film(rng, size, rng.uniform(0.02, 0.18) if opaque else 0) for opaque in ill]
    return Observations(
        "images",
        _objects(np.array(films)),
        np.where(ill, "PNEUMONIA", "NORMAL"),
        split=np.where(np.arange(count) < 0.75 * count, "train", "test"),
    )


def _film(rng: np.random.Generator, size: int, opacity: float) -> np.ndarray:
    def clouds(width: float) -> np.ndarray:
        noise = gaussian_filter(rng.normal(size=(size, size)), width * size)
        return noise / noise.std()

    def oval(left: float, top: float, width: float, height: float) -> np.ndarray:
        inside = ((x - left) / width) ** 2 + ((y - top) / height) ** 2 < 1
        return gaussian_filter(inside.astype(float), 0.012 * size)

    y, x = (np.mgrid[:size, :size] / size - 0.5) * rng.uniform(0.95, 1.1)
    x, y = x + rng.normal(0, 0.015), y + rng.normal(0, 0.015)
    lungs = np.maximum(oval(-0.19, 0.08, 0.16, 0.44), oval(0.19, 0.08, 0.16, 0.44))
    for organ in (
        oval(0.05, 0.17, 0.14, 0.15),
        oval(-0.18, 0.45, 0.3, 0.22),
        oval(0.2, 0.5, 0.3, 0.22),
    ):
        lungs *= 1 - organ
    body = oval(0, 0.25, 0.47, 0.8)
    ribs = np.maximum(np.sin(60 * (y - 1.2 * (np.abs(x) - 0.12) ** 2)), 0)
    markings = rng.uniform(0.02, 0.035) * clouds(0.008) + opacity * np.maximum(clouds(0.025), 0)
    film = 0.08 + body * (0.55 + 0.15 * np.exp(-((x / 0.08) ** 2)) + 0.15 * y)
    film += lungs * (0.07 * ribs + np.minimum(markings, 0.35) - 0.38)
    return (255 * np.clip(film + rng.normal(0, 0.01, film.shape), 0, 1)).astype(np.uint8)


def _objects(images: np.ndarray) -> np.ndarray:
    return np.fromiter(images, dtype=object, count=len(images))
