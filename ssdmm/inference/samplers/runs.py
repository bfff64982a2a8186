"""What the samplers have in common: how hard they try, where they start and what they return."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Effort(NamedTuple):
    """How carefully one run samples."""

    accept: float = 0.8
    thin: int = 1
    warm_up: int = 1


class Run(NamedTuple):
    """Positions by chain and draw, their statistics, and about how many seconds they took."""

    positions: np.ndarray
    stats: dict[str, np.ndarray]
    seconds: float


def overdispersed(
    log_density: Callable[[np.ndarray], float], origins: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A point 1.5 times as far from an origin as a normal draw, or nearer if off a cliff."""
    origin = rng.choice(origins)
    offset, lowest = 1.5 * rng.normal(size=len(origin)), log_density(origin) - 2 * len(origin) - 10
    for _ in range(20):
        if log_density(origin + offset) > lowest:
            break
        offset *= 0.8
    return origin + offset
