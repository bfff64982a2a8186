"""What the samplers have in common: how hard they try, where they start and what they return."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Effort(NamedTuple):
    """How carefully one run samples."""

    accept: float = 0.8
    depth: int = 8
    thin: int = 1
    warm_up: int = 1


class Run(NamedTuple):
    """Positions by chain and draw, their statistics, and the cost in gradients."""

    positions: np.ndarray
    stats: dict[str, np.ndarray]
    cost: float


def overdispersed(
    log_density: Callable[[np.ndarray], float], size: int, rng: np.random.Generator
) -> np.ndarray:
    """A standard point 1.5 times as far out as a normal draw, or nearer if that is off a cliff."""
    z = 1.5 * rng.normal(size=size)
    lowest = log_density(np.zeros(size)) - 2 * size - 10
    for _ in range(20):
        if log_density(z) > lowest:
            break
        z *= 0.8
    return z
