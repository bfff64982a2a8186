"""The shape of the markings in each part of the lungs, whatever their contrast.

Hospitals differ most in grey scale and sharpness, and those set the strength of each frequency
band. So the bands of Gaussian derivatives (Koenderink and van Doorn 1987) are divided by their
medians over the lungs, which leaves which way the markings run and whether they are spots or lines.
Ribs and vessels run alike in everyone and on both sides; disease disturbs both. Comparing zones and
sides follows van Ginneken et al. (2002), "Automatic detection of abnormalities in chest radiographs
using local texture analysis". Only brightness and roughness keep their contrast, for pneumonia.
"""

from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np

from ssdmm.features.masks import label_sides
from ssdmm.features.regions import Region
from ssdmm.features.sources import Unusable

SIZE = 192  # about the lungs' width in the smallest films that are shared, of 224 to 256 pixels
SCALES = (0.7, 1.4, 2.8, 5.6, 9.0)  # Gaussian SDs in pixels: from fine vessels to half a zone
BANDS = ("upper1", "upper2", "middle1", "middle2", "lower1", "lower2")
# Each name is a kind of texture, then any variant of it.
MEASURES = (
    "slope_inward",
    "slope_down",
    "direction_upright",
    "direction_oblique",
    "direction_square",
    "lines_upright",
    "ridges",
    "spots",
    "holes",
    "order",
    "roughness",
)
_MAPS = ("brightness", *(f"{name}_s{n}" for n in range(1, len(SCALES) + 1) for name in MEASURES))
NAMES = tuple(
    f"{name}_{band}_{half}_{sides}"
    for name, band, half, sides in product(
        _MAPS, BANDS, ("outer", "inner"), ("mean", "difference", "asymmetry")
    )
)

_SPAN = np.array([4.0, 4.9])  # SDs of the lungs' pixels that the square spans, across and down
_FLAT = 1e-5  # a floor under each band's median, for drawings with no texture at all


def structure_features(region: Region) -> dict[str, float]:
    """Average each measure over twelve zones a lung; return the sides' mean and differences."""
    values, sides = _upright(region)
    maps = np.array(list(_maps(values, sides)), np.float32)
    left, right = np.split((maps @ _zone_weights(sides).T).astype(float), 2, axis=1)
    pooled = np.stack([(left + right) / 2, left - right, np.abs(left - right)], axis=-1)
    return dict(zip(NAMES, pooled.ravel().tolist(), strict=True))


def _upright(region: Region) -> Region:
    """Turn the lungs upright, and square them by their moments, which thin tips cannot sway."""
    inside, angle = region.sides > 0, _tilt(region.sides)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    centre, covariance = _moments(inside)
    linear = (SIZE / _SPAN / np.sqrt(np.diag(turn @ covariance @ turn.T) + 1 / 12))[:, None] * turn
    layers = np.dstack([region.values * inside, region.sides == 1, region.sides == 2])
    # Half an output pixel of blur, less what the input has, prevents aliasing.
    across, down = 0.5 * np.sqrt((np.linalg.norm(linear, axis=0) ** -2 - 1).clip(1e-3))
    blurred = cv2.GaussianBlur(
        layers.astype(np.float32), (0, 0), across, sigmaY=down, borderType=cv2.BORDER_CONSTANT
    )
    warped = cv2.warpAffine(blurred, np.c_[linear, SIZE / 2 - linear @ centre], (SIZE, SIZE))
    total, left, right = np.moveaxis(warped, -1, 0)
    sides = label_sides([left, right])
    if np.count_nonzero(sides) < 4 * SIZE:
        raise Unusable("its mask is too thin or scattered to measure texture in")
    return Region(total / np.maximum(left + right, 0.5), sides)


def _tilt(sides: np.ndarray) -> float:
    """Average two angles that disease upsets differently: of the lungs' centres, and their axes."""
    if not ((sides == 1).any() and (sides == 2).any()):
        return 0.0
    centres, covariances = zip(*(_moments(sides == side) for side in (1, 2)), strict=True)
    across, down = centres[1] - centres[0]
    # A region that is not clearly taller than it is wide has no axis to speak of.
    axes = [
        np.arctan2(-2 * c[0, 1], max(c[1, 1] - c[0, 0], c.trace() / 4)) / 2 for c in covariances
    ]
    return float(np.arctan2(down * np.sign(across), abs(across)) + np.mean(axes)) / 2


def _moments(region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and covariance of a region's pixels, across and then down."""
    m = cv2.moments(region.astype(np.uint8), binaryImage=True)
    second = np.array([[m["mu20"], m["mu11"]], [m["mu11"], m["mu02"]]])
    return np.array([m["m10"], m["m01"]]) / m["m00"], second / m["m00"]


def _maps(values: np.ndarray, sides: np.ndarray) -> Iterator[np.ndarray]:
    """Yield ``_MAPS`` at the pixels inside the mask, with one lung mirrored onto the other."""
    inside = sides > 0
    values = (values - values[inside].mean()) / max(values[inside].std(), _FLAT) * inside
    yield values[inside]
    # The local mean stands in beyond the outline, which would otherwise be the strongest edge.
    total, weight = (_blur(layer, 2) + 0.01 * _blur(layer, 8) for layer in (values, inside))
    values = np.where(inside, values, total / (weight + 1e-6))
    inward = np.where(sides[inside] == 1, 1, -1).astype(np.float32)
    for scale in SCALES:
        dy, dx = np.gradient(_blur(values, scale))
        (dyy, dxy), dxx = np.gradient(dy), np.gradient(dx, axis=1)
        jxx, jyy, jxy = (_blur(pair, 2 * scale)[inside] for pair in (dx * dx, dy * dy, dx * dy))
        dx, dy, dxx, dyy, dxy = (layer[inside] for layer in (dx, dy, dxx, dyy, dxy))
        slope, curve = np.hypot(dx, dy), np.sqrt(dxx**2 + dyy**2 + 2 * dxy**2)
        usual_slope, usual_curve = np.median(slope) + _FLAT, np.median(curve) + _FLAT
        # Harmonics of the gradient's angle. Faint gradients count less, and strong ones no more.
        angle = (dx * inward + 1j * dy) / (slope + 1e-12)
        first = angle * slope / (slope + usual_slope / 2)
        second = first * angle
        yield from (first.real, first.imag, second.real, second.imag, (second * angle**2).real)
        # The Hessian's eigenvalues are -(peak ± uneven): both negative on a spot, one on a ridge.
        peak, uneven = -(dxx + dyy) / 2, np.hypot((dxx - dyy) / 2, dxy)
        yield from (part / (curve + usual_curve / 2) for part in (dxx - dyy, peak))
        yield from (np.log1p(4 * (s * peak - uneven).clip(0) / usual_curve) for s in (1, -1))
        yield np.hypot(jxx - jyy, 2 * jxy) / (jxx + jyy + 0.1 * usual_slope**2)  # coherence
        yield np.log(curve + 0.3 * usual_curve)


def _blur(layer: np.ndarray, scale: float) -> np.ndarray:
    return cv2.GaussianBlur(
        layer.astype(np.float32), (0, 0), scale, borderType=cv2.BORDER_REPLICATE
    )


def _zone_weights(sides: np.ndarray) -> np.ndarray:
    """Return each zone's weight on each pixel inside the mask.

    Zones fade into their neighbours, so a small change of outline moves no lesion between them.
    """
    inside, weights = sides > 0, []
    for side in (1, 2):
        lung = sides == side
        widths = lung.sum(axis=1, keepdims=True)
        down = np.broadcast_to(
            (widths.cumsum(axis=0) - widths / 2) / max(widths.sum(), 1), lung.shape
        )
        across = (lung.cumsum(axis=1) - 0.5) / np.maximum(widths, 1)
        bands = _fading(down[inside], len(BANDS))
        halves = _fading(across[inside] if side == 1 else 1 - across[inside], 2)
        weights.append((bands[:, None] * halves).reshape(-1, bands.shape[1]) * lung[inside])
    stacked = np.concatenate(weights) + np.float32(1e-3)  # A missing lung borrows the other's.
    return stacked / stacked.sum(axis=1, keepdims=True)


def _fading(places: np.ndarray, count: int) -> np.ndarray:
    position = (places * count - 0.5).clip(0, count - 1)
    return (1 - np.abs(position - np.arange(count)[:, None])).clip(0).astype(np.float32)
