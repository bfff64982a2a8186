"""The default features: co-occurrence statistics by scale, filter and zone of the lungs."""

from itertools import product

import numpy as np
from scipy import ndimage

from ssdmm.features.cooccurrence import count_pairs, statistics
from ssdmm.features.regions import Region

LEVELS = 16

# For each size that the lungs are resampled to: the pictures measured, and at what distance.
VIEWS = {
    128: (("brightness", 1), ("detail", 1), ("edges", 1), ("slope", 1)),
    64: (("brightness", 3), ("edges", 1)),
    32: (("brightness", 1), ("detail", 1), ("slope", 1)),
}
STATISTICS = (
    "joint_average",
    "log_joint_variance",
    "skewness",
    "log_contrast",
    "information_correlation_1",
    "anisotropy",
)
ZONES = tuple(map("_".join, product(("upper", "middle", "lower"), ("outer", "inner"))))
NAMES = tuple(
    f"{picture}{size}_d{distance}_{statistic}_{zone}_{kind}"
    for size, views in VIEWS.items()
    for picture, distance in views
    for statistic, zone, kind in product(STATISTICS, ZONES, ("mean", "asymmetry"))
)

_FLOOR = 0.02  # under logarithms and in denominators, in squared grey levels
_BORROWED = 0.002  # the weight of the whole region in each zone, so that none is empty


def zone_features(region: Region) -> dict[str, float]:
    """Measure six zones in each lung; return the mean of the two sides, and their difference."""
    counts = zone_matrices(region).astype(float)
    counts += _BORROWED * counts.sum(axis=1, keepdims=True) + 1e-9
    measured = statistics(counts.sum(axis=2))
    squared_gap = np.subtract.outer(np.arange(LEVELS), np.arange(LEVELS)) ** 2
    along = counts[:, :, ::2]  # across, and down
    directed = np.log(np.tensordot(along, squared_gap) / along.sum(axis=(-2, -1)) + _FLOOR)
    measured |= {
        "log_joint_variance": np.log(measured["joint_variance"] + _FLOOR),
        "skewness": measured["cluster_shade"] / (measured["cluster_tendency"] + _FLOOR) ** 1.5,
        "log_contrast": np.log(measured["contrast"] + _FLOOR),
        "anisotropy": directed[..., 0] - directed[..., 1],
    }
    left, right = np.split(np.stack([measured[name] for name in STATISTICS], axis=1), 2, axis=-1)
    values = np.stack([(left + right) / 2, np.abs(left - right)], axis=-1)
    return dict(zip(NAMES, values.ravel().tolist(), strict=True))


def zone_matrices(region: Region) -> np.ndarray:
    """Return the counts of pairs by view, zone, direction and the two grey levels."""
    n_zones, matrices = 2 * len(ZONES), []
    for levels, zones, distance in quantised_views(region):
        # With its own run of levels for each zone, one pass counts them all, on the diagonal.
        coded = np.where(levels > 0, levels + LEVELS * zones, 0)
        counts = count_pairs(coded, n_zones * LEVELS, distance)
        matrices.append(np.einsum("dzizj->zdij", counts.reshape(4, *(n_zones, LEVELS) * 2)).copy())
    return np.stack(matrices)


def quantised_views(region: Region) -> list[tuple[np.ndarray, np.ndarray, int]]:
    """Return each view's grey levels (0 outside the mask), its zones and its distance."""
    region = region.resampled(max(VIEWS))
    tissue = region.values[region.sides > 0]
    region = Region((region.values - tissue.mean()) / max(tissue.std(), 1e-6), region.sides)
    views = []
    for size, wanted in VIEWS.items():
        region = region.resampled(size)
        pictures, zones = _pictures(region), _zones(region.sides)
        for name, distance in wanted:
            levels = (pictures[name] + LEVELS / 2).clip(0, LEVELS - 1).astype(np.int32) + 1
            views.append((levels * (region.sides > 0), zones, distance))
    return views


def _pictures(region: Region) -> dict[str, np.ndarray]:
    """Filter standardised brightness, and scale each result to about 8 levels each side of 0."""
    inside = region.sides > 0
    values = region.values * inside
    total, weight = ndimage.gaussian_filter([values, inside], (0, 2, 2), truncate=3)
    local = total / np.maximum(weight, 1e-4)
    detail = values - local
    # The local mean stands in beyond the outline, which would otherwise be the strongest edge.
    filled = ndimage.gaussian_filter(np.where(inside, values, local), 0.6)
    down, across = np.gradient(filled * (len(values) / 128) ** 0.7)
    return {
        "brightness": 3.2 * values - 0.5,
        "detail": 3.2 * np.arcsinh(1.5 * detail / max(detail[inside].std(), 1e-6)),
        "edges": 3.6 * np.log(np.hypot(down, across) + 0.01) + 8.5,
        "slope": 2.5 * np.arcsinh(15 * np.where(region.sides == 1, across, -across)),
    }


def _zones(sides: np.ndarray) -> np.ndarray:
    """Number each lung's thirds by area from the top, and the outer and inner half of each row."""
    zones = np.zeros(sides.shape, np.int32)
    for side in (1, 2):
        lung = sides == side
        widths = lung.sum(axis=1, keepdims=True)
        third = 3 * (widths.cumsum(axis=0) - widths / 2) // max(widths.sum(), 1)
        inner = (lung.cumsum(axis=1) - 0.5 > widths / 2) == (side == 1)
        zones += lung * (len(ZONES) * (side - 1) + 2 * third.astype(np.int32) + inner)
    return zones
