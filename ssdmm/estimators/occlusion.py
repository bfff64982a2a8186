"""Maps of the regions that drive a decision, for any classifier of images."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from ssdmm.errors import InputError, listing
from ssdmm.features.own_masks import check_label, read_mask
from ssdmm.features.readers import read_film
from ssdmm.features.resampling import resize
from ssdmm.features.sources import Picture, Source

LONGEST_SIDE = 512
MOST_STEPS = 64


@dataclass(frozen=True)
class Occlusion:
    """An image, and for each pixel how far the log odds of ``label`` fall when it is hidden."""

    image: np.ndarray
    evidence: np.ndarray
    label: Any
    probability: float


def occlusion_map(
    model: Any,
    image: Source,
    label: Any = None,
    *,
    window: float = 0.2,
    steps: int = 10,
    mask: Source | None = None,
) -> Occlusion:
    """Hide each of ``steps`` x ``steps`` windows in turn, and see how the decision changes.

    ``model`` is a fitted ``SGSClassifier`` or ``ImageClassifier``, and ``label`` by default its
    prediction. ``window`` is a share of the image's sides. A window fades into a heavy blur, which
    removes its detail without adding an edge that a texture feature would measure. The lungs, or
    your own ``mask``, are held fixed. Images are first reduced to at most 512 pixels a side.
    """
    if not (0 < window <= 1 and 1 / window <= steps <= MOST_STEPS):
        raise InputError(
            f"window must be a share of the image's side, and steps from 1 / window to "
            f"{MOST_STEPS} so that the windows cover the image; got {window} and {steps}."
        )
    film = read_film(image)
    pixels = film.pixels
    if (shrink := LONGEST_SIDE / max(pixels.shape)) < 1:
        pixels = resize(pixels, tuple(max(8, round(side * shrink)) for side in pixels.shape))
    lungs = _fixed_mask(model, film._replace(pixels=pixels), mask)

    def probabilities(images: list[np.ndarray]) -> np.ndarray:
        fixed = {} if lungs is None else {"masks": [lungs] * len(images)}
        return model.predict_proba(images, **fixed)

    whole, classes = probabilities([pixels])[0], model.classes_.tolist()
    if label is not None and label not in classes:
        raise InputError(f"There is no class {label!r}; choose from {listing(classes, 20)}.")
    column = int(whole.argmax()) if label is None else classes.index(label)
    blur = ndimage.gaussian_filter(pixels, [window * side / 2 for side in pixels.shape]) - pixels
    rows, columns = (_windows(side, window, steps) for side in pixels.shape)
    hidden = [probabilities([pixels + np.outer(r, c) * blur for c in columns]) for r in rows]
    fall = _log_odds(whole, column) - _log_odds(np.array(hidden), column)
    evidence = (rows / rows.sum(axis=0)).T @ fall @ (columns / columns.sum(axis=0))
    return Occlusion(pixels, evidence, classes[column], float(whole[column]))


def _fixed_mask(model: Any, film: Picture, mask: Source | None) -> np.ndarray | None:
    """Return the mask to measure every occluded copy in, where the model uses one."""
    features = getattr(model, "features_", None)
    texture: Any = getattr(features, "texture", features)
    if not hasattr(texture, "region"):
        if mask is not None:
            raise InputError("This model sees the whole image. Leave the mask out.")
        return None
    if mask is not None:
        sides = read_mask(mask, film.pixels.shape, texture.mask_label, aspect=film.aspect)
        labels = check_label(texture.mask_label) or [1, 2]
        return np.array([0, labels[0], labels[-1]])[sides]
    if model.own_masks_ or texture.lungs == "none":
        return None
    region = texture.region(film).mask
    # A given mask stands for the lungs, and "outside" turns it over.
    return region == 0 if texture.lungs == "outside" else region


def _windows(side: int, window: float, steps: int) -> np.ndarray:
    """Return each window's weight along one axis: 1 inside, fading to 0 just past its ends."""
    centres = np.linspace(window / 2, 1 - window / 2, steps)[:, None]
    distance = np.abs((np.arange(side) + 0.5) / side - centres) / window
    return np.clip((0.7 - distance) / 0.3, 0, 1).astype(np.float32)


def _log_odds(probabilities: np.ndarray, column: int) -> np.ndarray:
    """The other classes are summed, because 1 - p rounds to 0 for a confident model."""
    sides = [probabilities[..., column], np.delete(probabilities, column, -1).sum(-1)]
    own, others = np.log(np.maximum(sides, np.finfo(float).tiny))
    return own - others
