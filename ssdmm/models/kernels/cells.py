"""A table of counts for the compiled kernels, which visit only the cells above zero."""

from typing import NamedTuple

import numpy as np
from scipy import special

from ssdmm.models.kernels.compiled import inlined
from ssdmm.models.kernels.memory import IndexMatrix, Integers, Vector

PART, PAIR = 0, 1


class Cells(NamedTuple):
    """The cells above zero, row after row.

    A pair is a part with a count. Many cells share one, and so share its gamma functions. The
    first pairs are every part with a count of zero.
    """

    span: IndexMatrix  # (2, row); where each row's cells begin and end
    index: IndexMatrix  # type: ignore[assignment]  # (PART or PAIR, cell)
    count: Vector  # type: ignore[assignment]  # (cell,)
    pair_part: Integers
    pair_count: Vector
    total: Vector  # (row,)
    constant: Vector  # (row,); the logarithm of the total, over the factorials of the counts
    gapped: Integers  # (row,); whether some part was not counted
    shifted: int  # whether rows have offsets


def list_cells(counts: np.ndarray, shifted: bool = False) -> Cells:
    """Lay out whole numbers, of which NaN is a part that was not counted."""
    (rows, parts), (row, part) = counts.shape, np.nonzero(counts > 0)
    count = counts[row, part]
    levels, level = np.unique(count, return_inverse=True)
    keys, pair = np.unique(level * parts + part, return_inverse=True)
    total = np.bincount(row, count, rows)
    return Cells(
        np.searchsorted(row, np.arange(rows) + np.arange(2)[:, None]),
        np.array([part, parts + pair]),
        count,
        np.concatenate([np.arange(parts), keys % parts]),
        np.concatenate([np.zeros(parts), levels[keys // parts]]),
        total,
        np.log(total) - np.bincount(row, special.gammaln(levels + 1)[level], rows),
        np.isnan(counts).any(1),
        int(shifted),
    )


@inlined
def cells_of(cells: Cells, row: int) -> range:
    """A row's cells, as unsigned numbers, which index without a test for negatives."""
    return range(np.uint64(cells.span[0, row]), np.uint64(cells.span[1, row]))


NO_CELLS = list_cells(np.zeros((0, 1)))
