"""Maps of the regions that drive a decision, for any classifier of images."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage

from ssdmm.errors import InputError, ShiftWarning, listing
from ssdmm.estimators.images import texture_in
from ssdmm.estimators.row_covariates import as_frame
from ssdmm.features.lungs import MaskWarning, learned_lungs
from ssdmm.features.opacities import opacities
from ssdmm.features.own_masks import read_mask
from ssdmm.features.readers import read_film
from ssdmm.features.resampling import resize
from ssdmm.features.sources import Picture, Source, Unusable
from ssdmm.features.views import other_view

LONGEST_SIDE = 512
MOST_STEPS = 64
_FAINT = 0.05  # of the densest opacity: where one ends and the next begins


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
    covariates: Any = None,
) -> Occlusion:
    """Hide each part of an image in turn, and see how the decision changes.

    ``model`` is a fitted ``SGSClassifier`` or ``ImageClassifier``, and ``label`` by default its
    prediction. In a frontal chest film, the parts are the opacities of the lungs. Each is cleared
    while its ribs and vessels stay, so clear lung is evidence of nothing. In any other image, they
    are ``steps`` x ``steps`` windows, each ``window`` of the image's sides, which are blurred. The
    lungs, or your own ``mask``, are held fixed. ``covariates`` is the image's one row of them.
    Images are first reduced to at most 512 pixels a side.
    """
    if not (0 < window <= 1 and 1 / window <= steps <= MOST_STEPS):
        raise InputError(
            f"window must be a share of the image's side, and steps from 1 / window to "
            f"{MOST_STEPS} so that the windows cover the image; got {window} and {steps}."
        )
    classes, film = model.classes_.tolist(), read_film(image)
    if label is not None and label not in classes:
        raise InputError(f"There is no class {label!r}; choose from {listing(classes, 20)}.")
    if (shrink := LONGEST_SIDE / max(film.pixels.shape)) < 1:
        shape = tuple(max(8, round(side * shrink)) for side in film.pixels.shape)
        film = film._replace(pixels=resize(film.pixels, shape))
    pixels, lungs = film.pixels, learned_lungs(film.pixels)
    view, kind = other_view(film, lungs), getattr(getattr(model, "home_", None), "kind", "other")
    if view and (kind == "films" or (kind == "film-like" and film.view)):
        raise Unusable(f"not a frontal chest X-ray: {view}", image)
    probe = _Probe(model, film, mask, covariates)
    whole = probe([pixels])[0]
    column = int(whole.argmax()) if label is None else classes.index(label)

    def falls(images: list[np.ndarray]) -> np.ndarray:
        return _log_odds(whole, column) - _log_odds(probe(images), column)

    if probe.sees_lungs and lungs.mask.any() and (not view or kind == "film-like"):
        upright = (np.rot90(layer, lungs.turns) for layer in (pixels, lungs.mask))
        evidence = _by_opacity(pixels, np.rot90(opacities(*upright), -lungs.turns), falls)
    else:
        evidence = _by_window(pixels, window, steps, falls)
    return Occlusion(pixels, evidence, classes[column], float(whole[column]))


def _by_opacity(pixels: np.ndarray, excess: np.ndarray, falls: Callable) -> np.ndarray:
    """Clear each opacity whole, since half of one would be a stranger sight than either."""
    regions, count = ndimage.label(excess > _FAINT * max(excess.max(), 1e-6))
    evidence = np.zeros(pixels.shape)
    for region in range(1, count + 1):
        opacity = excess * (regions == region)
        evidence += falls([pixels - opacity])[0] * opacity / opacity.max()
    return evidence


def _by_window(pixels: np.ndarray, window: float, steps: int, falls: Callable) -> np.ndarray:
    """A heavy blur removes a window's detail without adding an edge."""
    blur = ndimage.gaussian_filter(pixels, [window * side / 2 for side in pixels.shape]) - pixels
    rows, columns = (_windows(side, window, steps) for side in pixels.shape)
    fall = np.array([falls([pixels + np.outer(r, c) * blur for c in columns]) for r in rows])
    return (rows / rows.sum(axis=0)).T @ fall @ (columns / columns.sum(axis=0))


class _Probe:
    """A model's probabilities for altered copies of one film, each measured in the same mask."""

    def __init__(self, model: Any, film: Picture, mask: Source | None, covariates: Any) -> None:
        self.model, self.covariates = copy.copy(model), covariates
        self.mask: np.ndarray | None = None
        self.turns, self.sees_lungs = 0, True
        if (home := getattr(model, "home_", None)) is not None:
            self.model.home_ = replace(home, kind="other")  # The film has been judged already.
        if texture_in(getattr(model, "features_", None)) is None:
            if mask is not None:
                raise InputError("This model sees the whole image. Leave the mask out.")
            return
        self.model.features_ = copy.deepcopy(model.features_)
        texture: Any = texture_in(self.model.features_)
        self.sees_lungs = texture.lungs != "outside"
        if mask is not None:
            self.mask = read_mask(mask, film.pixels.shape, texture.mask_label, aspect=film.aspect)
        elif not model.own_masks_ and texture.lungs != "none":
            region, _, self.turns, _ = texture.region(film)
            # A given mask stands for the lungs, and "outside" turns it over.
            self.mask = np.rot90(region if self.sees_lungs else region == 0, self.turns)
        texture.set_params(mask_label=None, cache=False, progress=False)

    def __call__(self, images: list[np.ndarray]) -> np.ndarray:
        known: dict[str, Any] = {} if self.mask is None else {"masks": [self.mask] * len(images)}
        if self.covariates is not None:
            known["covariates"] = as_frame(self.covariates, 1).iloc[[0] * len(images)]
        with warnings.catch_warnings():  # Copies of one film are no batch to judge.
            warnings.simplefilter("ignore", ShiftWarning)
            warnings.simplefilter("ignore", MaskWarning)
            return self.model.predict_proba([np.rot90(a, self.turns) for a in images], **known)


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
