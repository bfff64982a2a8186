"""The same film as another scanner, archive or radiographer might have given it."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter

from ssdmm.features.resampling import resize

LONGEST_SIDE = 512  # The features see no finer detail than this holds.

type Change = Callable[[Image.Image, np.random.Generator], Image.Image]


def _turned(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    return picture.rotate(rng.choice([-1, 1]) * rng.uniform(3, 8), Image.Resampling.BILINEAR)


def _sharpened(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    radius, percent = rng.uniform(1, 5), int(rng.uniform(60, 160))
    return picture.filter(ImageFilter.UnsharpMask(radius, percent, threshold=0))


def _regraded(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    gamma = np.exp(rng.choice([-1, 1]) * rng.uniform(0.2, 0.6))
    return picture.point([round(255 * (level / 255) ** gamma) for level in range(256)])


def _compressed(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    picture.save(packed := io.BytesIO(), "JPEG", quality=int(rng.uniform(25, 70)))
    return Image.open(packed)


def _shrunk(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    share = rng.uniform(0.4, 0.7)
    width, height = (max(round(side * share), 8) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.BILINEAR)


def reacquired(pixels: np.ndarray, count: int, seed: int, turn: bool = True) -> list[np.ndarray]:
    """Return ``count`` copies of an image from ``read_image``, each changed in a different way.

    Each range runs from a change that is barely seen to one that no longer looks routine.
    """
    rng, shrink = np.random.default_rng(seed), min(LONGEST_SIDE / max(pixels.shape), 1)
    small = resize(pixels, tuple(max(round(side * shrink), 8) for side in pixels.shape))
    picture = Image.fromarray(np.rint(255 * small).astype(np.uint8))
    changes: list[Change] = [_sharpened, _regraded, _compressed, _shrunk, *[_turned] * turn]
    return [np.asarray(changes[n](picture, rng)) for n in rng.permutation(len(changes))[:count]]
