"""Observations laid out for the compiled kernels."""

from typing import NamedTuple

import numpy as np

# What a row says about a part.
PRESENT, ZERO, MISSING = 0, 1, 2

# Stands for the logarithm of a zero or missing part: finite, so that no NaN arises from it.
ABSENT = -1e30

_WIDEST_BLOCK = 256
_LANES = 32


class Rows(NamedTuple):
    """Rows in blocks that fit the processor's cache, with the row as the fastest axis."""

    values: np.ndarray  # (block, column, row in the block)
    weight: np.ndarray  # (block, row in the block); 0 for padding
    pattern: np.ndarray  # (block, row in the block); an index into ``states``
    states: np.ndarray  # (pattern, column); PRESENT, ZERO or MISSING


def pack(values: np.ndarray) -> Rows:
    """Lay out a matrix in which ``-inf`` marks a zero part and NaN a missing one."""
    count, columns = values.shape
    finite = np.isfinite(values)
    if finite.all():
        states, pattern = np.zeros((1, columns), np.int8), np.zeros(count, np.intp)
    else:
        codes = np.select([finite, np.isnan(values)], [PRESENT, MISSING], ZERO).astype(np.int8)
        keys = np.ascontiguousarray(codes).view(f"V{columns}").ravel()
        _, first, pattern = np.unique(keys, return_index=True, return_inverse=True)
        states, values = codes[first], np.where(finite, values, ABSENT)
    blocks = max(1, -(-count // _WIDEST_BLOCK))
    width = _LANES * max(1, -(-count // (blocks * _LANES)))
    return Rows(
        _pad(values, blocks, width, np.float64).transpose(0, 2, 1).copy(),
        _pad(np.ones(count), blocks, width, np.float64),
        _pad(pattern, blocks, width, np.uint32),
        np.ascontiguousarray(states),
    )


def reweigh(rows: Rows, weight: np.ndarray) -> Rows:
    """The same rows, each counted ``weight`` times."""
    return rows._replace(weight=_pad(weight, len(rows.weight), rows.weight.shape[1], np.float64))


def _pad(array: np.ndarray, blocks: int, width: int, dtype: type) -> np.ndarray:
    padded: np.ndarray = np.zeros((blocks * width, *array.shape[1:]), dtype)
    padded[: len(array)] = array
    return padded.reshape(blocks, width, *array.shape[1:])
