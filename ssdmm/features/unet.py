"""The small U-Net that finds lungs, run with NumPy alone.

``benchmarks/train_lungs.py`` trains the weights in ``lungs.npz``; ``lungs.txt`` credits the films.
"""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from scipy.special import expit

SIZE = 128  # of the input; the output has half as many rows and columns
WIDTHS = (16, 32, 48, 64, 80)

type Weights = dict[str, np.ndarray]


def channels(view: np.ndarray) -> np.ndarray:
    """Return the network's input: standardised brightness and local contrast, channels last."""
    bright = (view - view.mean()) / max(view.std(), np.finfo(np.float32).tiny)
    detail = bright - ndimage.uniform_filter(bright, 15)
    contrast = detail / np.sqrt(ndimage.uniform_filter(detail**2, 15) + 0.005)
    return np.stack([bright, contrast], axis=-1)


def wiring(x: Any, layer: Callable[[str, Any, int], Any], enlarge: Callable[[Any], Any]) -> Any:
    """Run the hidden layers, given ``layer(name, x, stride)`` and a doubling of the size."""
    skips = []
    for depth in range(len(WIDTHS)):
        x = layer(f"encode{depth}", layer(f"down{depth}", x, 2), 1)
        skips.append(x)
    for depth in reversed(range(len(WIDTHS) - 1)):
        x = layer(f"decode{depth}", enlarge(layer(f"up{depth}", x, 1)) + skips[depth], 1)
    return x


def predict(view: np.ndarray, weights: Weights | None = None) -> tuple[np.ndarray, float]:
    """Return maps of the chance of each lung, and the log odds that a square view is upright."""
    layers = weights or shipped_weights()

    def convolve(name: str, x: np.ndarray, stride: int) -> np.ndarray:
        padded = np.zeros((x.shape[0] + 2, x.shape[1] + 2, x.shape[2]), np.float32)
        padded[1:-1, 1:-1] = x
        patches = sliding_window_view(padded, (3, 3, x.shape[2]))[::stride, ::stride]
        side = len(patches)
        out = patches.reshape(side * side, -1) @ layers[name] + layers[f"{name}_bias"]
        return out.reshape(side, side, -1)

    hidden = wiring(
        channels(view),
        lambda name, x, stride: np.maximum(convolve(name, x, stride), 0),
        lambda x: x.repeat(2, axis=0).repeat(2, axis=1),
    )
    logits = np.moveaxis(convolve("head", hidden, 1), -1, 0)
    return expit(logits[:2]), float(logits[2].mean())


@cache
def shipped_weights() -> Weights:
    """Return the weights that come with the package."""
    with (files(__package__) / "lungs.npz").open("rb") as file, np.load(file) as stored:
        return {name: stored[name].astype(np.float32) for name in stored.files}
