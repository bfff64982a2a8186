"""Observations laid out for the compiled kernels."""

from typing import NamedTuple

import numpy as np

from ssdmm.models.kernels.cells import NO_CELLS, Cells
from ssdmm.models.kernels.compiled import inner
from ssdmm.models.kernels.memory import ByteMatrix, Cube, IndexMatrix, Matrix

# What a row says about a part.
PRESENT, ZERO, MISSING, BELOW = range(4)

# Stands for the logarithm of a zero or missing part: finite, so that no NaN arises from it.
ABSENT = -1e30

# A block's exponentials stay in the first two caches; its width is whole vectors, unrolled.
WIDEST_BLOCK, LANES = 256, 32


class Rows(NamedTuple):
    """Rows in blocks that fit the processor's cache, with the row as the fastest axis."""

    values: Cube  # (block, column, row in the block); a part BELOW its limit has that limit
    weight: Matrix  # (block, row in the block); 0 for padding
    pattern: IndexMatrix  # (block, row in the block); an index into ``states``
    states: ByteMatrix  # (pattern, column); PRESENT, ZERO, MISSING or BELOW
    cells: Cells = NO_CELLS  # the counts, for a family of counts


def pack(values: np.ndarray, weight: np.ndarray, limits: np.ndarray | None = None) -> Rows:
    """Lay out a matrix in which ``-inf`` marks a zero part, and NaN one that is not measured."""
    count, columns = values.shape
    finite = np.isfinite(values)
    if finite.all():
        states, pattern = np.zeros((1, columns), np.int8), np.zeros(count, np.intp)
    else:
        codes = np.select([finite, np.isnan(values)], [PRESENT, MISSING], ZERO).astype(np.int8)
        if limits is not None:
            below = np.isfinite(limits)
            codes[below], values, finite = BELOW, np.where(below, limits, values), finite | below
        keys = np.ascontiguousarray(codes).view(f"V{columns}").ravel()
        _, first, pattern = np.unique(keys, return_index=True, return_inverse=True)
        states, values = codes[first], np.where(finite, values, ABSENT)
    return Rows(in_blocks(values), in_blocks(weight), in_blocks(pattern, np.uint32), states)


@inner
def hide_limits(rows: Rows, block: int, values: np.ndarray, out: np.ndarray) -> None:
    """Copy a block's values, with those below a limit made ``ABSENT``."""
    for d in range(len(values)):
        for n in range(values.shape[1]):
            out[d, n] = ABSENT if rows.states[rows.pattern[block, n], d] == BELOW else values[d, n]


@inner
def most_below(rows: Rows) -> int:
    """The most parts that any row has below a limit."""
    most = 0
    for states in rows.states:
        count = 0
        for state in states:
            count += state == BELOW
        most = max(most, count)
    return most


def in_blocks(array: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """From ``(row, ...)`` to ``(block, ..., row in the block)``, padded with zeros."""
    blocks = max(1, -(-len(array) // WIDEST_BLOCK))
    width = LANES * max(1, -(-len(array) // (blocks * LANES)))
    out: np.ndarray = np.zeros((blocks, *array.shape[1:], width), dtype)
    by_row, whole = np.moveaxis(out, -1, 1), len(array) // width
    by_row[:whole] = array[: whole * width].reshape(whole, width, *array.shape[1:])
    by_row[whole : whole + 1, : len(array) % width] = array[whole * width :]
    return out
