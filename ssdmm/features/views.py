"""Telling a frontal chest X-ray from a CT slice, a lateral view or anything else."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from ssdmm.features.lungs import CHEST, Lungs, learned_lungs
from ssdmm.features.readers import read_film
from ssdmm.features.resampling import resize
from ssdmm.features.sources import Picture, Source, Unusable

HEADER = "its header marks it as"

_SAMPLE, _MOSTLY = 24, 0.8
_PLAIN = 9.5  # The median log odds of real sets of films are 10.4 to 11.7, and of drawings 8.6.
# One CT slice in six looks like a film to the lung model. But a slice has only air and tissue, with
# no shades between, so two greys explain about 0.9 of its variance, and 0.72 of a film's. Each 0.05
# above that costs one unit of the model's log odds.
_FILM_TWO_TONE, _COST = 0.72, 20.0
_SURE = 8.0  # No slice reaches these log odds, and a film with one opaque lung has two tones too.


def other_view(film: Picture, lungs: Lungs | None = None) -> str:
    """Say why a picture is no frontal chest X-ray, or return an empty string if it may be one.

    ``lungs`` are the learned ones, if they have been found already.
    """
    if film.view:
        return f"{HEADER} {film.view}"
    lungs = lungs or learned_lungs(film.pixels)
    excess = max(_two_tone(film.pixels, lungs.mask) - _FILM_TWO_TONE, 0)
    if lungs.chest < min(CHEST + _COST * excess, _SURE):
        return "it looks like a CT slice, a lateral view, a negative or another kind of picture"
    return ""


def other_views(images: Sequence[Source], rows: Sequence[int] | np.ndarray) -> dict[int, str]:
    """Return ``other_view`` by position, for those of the ``rows`` that are not frontal films."""
    found = {}
    for row in rows:
        try:
            found[int(row)] = other_view(read_film(images[row]))
        except Unusable as error:
            found[int(row)] = error.reason
    return {row: reason for row, reason in found.items() if reason}


def kind_of(images: Sequence[Source], rows: np.ndarray) -> str:
    """Judge a sample of images: "films", "film-like" as drawings are, or "other"."""
    odds = []
    for row in rows[:: -(-len(rows) // _SAMPLE) or 1]:
        try:
            film = read_film(images[row])
        except Unusable:  # Features of the user's own may read what these readers cannot.
            return "other"
        lungs = learned_lungs(film.pixels)
        odds.append(-np.inf if other_view(film, lungs) else lungs.chest)
    if not odds or np.isfinite(odds).mean() < _MOSTLY:
        return "other"
    return "films" if np.median(odds) > _PLAIN else "film-like"


def _two_tone(pixels: np.ndarray, mask: np.ndarray) -> float:
    """Return Otsu's (1979) separability of the lungs and a rim of 5% of the image around them."""
    near = ndimage.binary_dilation(resize(mask > 0, (96, 96)) > 0.5, iterations=5)
    values = resize(pixels, near.shape)[near]
    if not values.size or not np.ptp(values) > 1e-3:
        return 1.0
    bright = values > threshold_otsu(values)
    gap = values[bright].mean() - values[~bright].mean()
    return float(bright.var() * gap**2 / values.var())
