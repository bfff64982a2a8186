"""Random changes to films and their masks, for training the lung model."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from scipy import ndimage

from ssdmm.features.resampling import bounds, resize
from ssdmm.features.unet import SIZE

_AXIS = np.linspace(-1, 1, SIZE, dtype=np.float32)
X, Y = np.meshgrid(_AXIS, _AXIS)


def augment(film, maps, rng):
    """Return a random view of a film, and of its maps (left lung, right lung, label weight)."""
    (grid, half), mirrored = _view(maps[0] + maps[1] > 0.5, rng)
    view, maps = _sample(film[None], grid)[0], _sample(maps, half)
    if mirrored:
        maps = maps[[1, 0, 2]]
    outside = (np.abs(grid) > 1).any(axis=-1)
    maps[:2, resize(outside, maps.shape[1:]) > 0.5] = 0
    lungs = resize(maps[0] + maps[1], view.shape)
    if rng.random() < 0.45 and lungs.max() > 0.5:
        view = _opacities(view, lungs, rng)
    view = _exposure(view, rng)
    return _clutter(view, lungs, outside, rng).astype(np.float32), maps


def _field(cells, rng):
    noise = Image.fromarray(rng.standard_normal((cells, cells), dtype=np.float32))
    return np.asarray(noise.resize((SIZE, SIZE), Image.Resampling.BICUBIC))


def _view(lungs, rng):
    """Return where each pixel of the view, and of a half-size copy, lies on the film."""
    rows, columns = bounds(lungs)
    low = np.array([columns.start, rows.start]) * 2 / len(lungs) - 1
    high = np.array([columns.stop, rows.stop]) * 2 / len(lungs) - 1
    if rng.random() < 0.6:  # Framed as the second, closer pass frames it.
        filled, shift = rng.uniform(0.72, 0.9, 2), rng.normal(0, 0.04, 2)
    else:
        filled = np.minimum(rng.uniform(0.38, 0.92) * np.exp(rng.normal(0, 0.15, 2)), 1.02)
        shift = rng.uniform(-1, 1, 2) * (1.02 - filled) * [0.6, 0.9]
    if rng.random() < 0.06:  # Part of the chest is off the film.
        shift = shift + rng.uniform(-0.45, 0.45, 2)
    angle = rng.normal(0, 0.07 if rng.random() < 0.8 else 0.35)
    x, y = (X - shift[0]) / filled[0], (Y - shift[1]) / filled[1]
    x, y = np.cos(angle) * x - np.sin(angle) * y, np.sin(angle) * x + np.cos(angle) * y
    x = x * (1 - rng.normal(0.02, 0.07) * y.clip(-1, 1))  # An infant's chest is a cone.
    x = x * (1 - rng.uniform(-0.1, 0.3) * np.exp(-3 * x**2))  # Its mediastinum is wide.
    bend = rng.uniform(0, 0.05)
    mirrored = rng.random() < 0.2
    points = np.stack([x * (-1 if mirrored else 1), y], axis=-1)
    points += bend * np.stack([_field(4, rng), _field(4, rng)], axis=-1)
    grid = ((low + high) / 2 + points * (high - low) / 2).astype(np.float32)
    half = (grid[::2, ::2] + grid[1::2, 1::2]) / 2
    return (grid, half), mirrored


def _sample(planes, grid):
    planes, grid = torch.from_numpy(planes)[None], torch.from_numpy(grid)[None]
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=False)[0].numpy()


def _opacities(view, lungs, rng):
    """Fill parts of the lungs with tissue as dense as the heart."""
    rows, columns = np.nonzero(lungs > 0.5)
    cloud = np.zeros_like(view)
    for at in rng.integers(len(rows), size=rng.integers(1, 4)):
        across, down = rng.uniform(0.1, 0.45, 2)
        distance = ((X - _AXIS[columns[at]]) / across) ** 2 + ((Y - _AXIS[rows[at]]) / down) ** 2
        cloud = np.maximum(cloud, np.exp(-(distance ** rng.uniform(1, 2.5))))
    cloud = cloud * (1 + rng.uniform(0, 0.3) * _field(rng.integers(8, 40), rng))
    cloud = (cloud * rng.uniform(0.4, 1.0)).clip(0, 1) * ndimage.uniform_filter(lungs, 3)
    dense = np.quantile(view[bounds(lungs > 0.5)][::3], 0.75)
    smooth = ndimage.uniform_filter(view, 5)
    return view + cloud * (np.maximum(dense - smooth, 0) - 0.5 * (view - smooth))


def _exposure(view, rng):
    """Change the tone curve, the evenness of the beam, edge enhancement, blur and noise."""
    knots = np.cumsum(np.exp(rng.normal(0, 0.45, 6)))
    view = view.clip(0, 1) ** np.exp(rng.normal(-0.1, 0.35))
    view = np.interp(view, np.linspace(0, 1, 7), np.r_[0, knots / knots[-1]]).astype(np.float32)
    view = view + rng.uniform(0, 0.07) * _field(3, rng)
    if rng.random() < 0.5:
        detail = view - ndimage.uniform_filter(view, 2 * rng.integers(2, 12) + 1)
        view = view + rng.uniform(0, 2) * detail
    if rng.random() < 0.2:
        view = resize(resize(view, (side := rng.integers(28, 100), side)), view.shape)
    return view + rng.uniform(0, 0.012) * rng.standard_normal(view.shape, dtype=np.float32)


def _clutter(view, lungs, outside, rng):
    """Add borders, tubes, electrodes and burnt-in labels."""
    if rng.random() < 0.25 and lungs.max() > 0.5:
        rows, columns = bounds(lungs > 0.5)
        top, left, bottom, right = rng.integers(1, 30, 4)
        outside = outside.copy()
        outside[: max(rows.start - top, 0)] = outside[rows.stop + bottom :] = True
        outside[:, : max(columns.start - left, 0)] = outside[:, columns.stop + right :] = True
    if rng.random() < 0.8:
        view = np.where(outside, rng.choice([0, 0, 0, 1, -0.5, rng.random()]), view)
    ink = Image.new("L", (SIZE, SIZE))
    draw = ImageDraw.Draw(ink)
    for _ in range(rng.poisson(0.8)):
        path = rng.uniform(0, SIZE, 2) + np.cumsum(
            rng.normal(0, 8, 2) + rng.normal(0, 6, (7, 2)), 0
        )
        draw.line(
            path.ravel().tolist(), fill=int(rng.integers(30, 200)), width=rng.choice([1, 1, 2])
        )
        draw.circle(path[0].tolist(), rng.uniform(1, 5), fill=int(rng.integers(30, 200)))
    ink = np.array(ink, dtype=np.float32) / 255
    for _ in range(rng.poisson(0.8)):
        (row, column), (high, wide) = rng.integers(0, SIZE - 24, 2), rng.integers(3, [10, 24])
        ink[row : row + high, column : column + wide] = rng.random((high, wide)) < 0.6
    return view + ink * (1 - view)
