"""Products with a block-diagonal matrix whose blocks lie end to end in one vector."""

from typing import NamedTuple

import numpy as np

from ssdmm.models.kernels.compiled import inner
from ssdmm.models.kernels.memory import Integers


class Blocks(NamedTuple):
    """Block ``b`` joins the coordinates ``order[edges[b]:edges[b + 1]]``."""

    order: Integers
    edges: Integers


@inner
def add_left(blocks: Blocks, vector: np.ndarray, flat: np.ndarray, out: np.ndarray) -> None:
    """Add ``vector @ matrix`` to ``out``."""
    at, work = 0, np.zeros(len(out))
    for b in range(len(blocks.edges) - 1):
        first, size = blocks.edges[b], blocks.edges[b + 1] - blocks.edges[b]
        total = work[first : first + size]
        for i in range(size):
            scale, row = vector[blocks.order[first + i]], flat[at : at + size]
            for j in range(size):
                total[j] += scale * row[j]
            at += size
    for j in range(len(out)):
        out[blocks.order[j]] += work[j]


@inner
def add_right(
    blocks: Blocks, flat: np.ndarray, vector: np.ndarray, scale: float, out: np.ndarray
) -> None:
    """Add ``scale * matrix @ vector`` to ``out``."""
    at, work = 0, np.empty(len(out))
    for j in range(len(out)):
        work[j] = vector[blocks.order[j]]
    for b in range(len(blocks.edges) - 1):
        first, size = blocks.edges[b], blocks.edges[b + 1] - blocks.edges[b]
        own = work[first : first + size]
        for i in range(size):
            total, row = 0.0, flat[at : at + size]
            for j in range(size):
                total += row[j] * own[j]
            out[blocks.order[first + i]] += scale * total
            at += size
