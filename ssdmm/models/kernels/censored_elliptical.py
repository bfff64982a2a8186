"""The normal and Student kernel, for rows with parts below a detection limit.

The exact kernel takes those parts for gaps, and leaves their conditional means and covariance
``C``. The density of the measured parts is multiplied by the chance that they lie below their
limits: a distribution function for one part, and an orthant probability for more.

With ``e`` the row's completed deviation, and ``h = C g`` for the slopes ``g`` by the limits, the
chance changes as ``h' U'U e`` would with ``h`` held fixed, beside its change through ``C``.
"""

import math

import numpy as np

from ssdmm.models.kernels import elliptical as exact
from ssdmm.models.kernels import interface as kernel
from ssdmm.models.kernels.compiled import inner
from ssdmm.models.kernels.elliptical import AT, GAPS, HEAVY, split
from ssdmm.models.kernels.interface import Spec, wrapped
from ssdmm.models.kernels.matrices import add_products, multiply
from ssdmm.models.kernels.orthant import LAW, WORK_ROWS, below_corner, fill_law
from ssdmm.models.kernels.radial import BY_DOF, RANK
from ssdmm.models.kernels.rows import BELOW, Rows, hide_limits, most_below

unfold, pull, beyond_laws = exact.unfold, exact.pull, exact.beyond_laws

# What is kept of a row, before its slopes by ``C``: those by its distance and by the dof.
BY_DISTANCE, BY_FREEDOM, BY_MATRIX = range(3)


def sizes(spec: Spec, rows: Rows) -> tuple[int, int, int]:
    """A second row of the table holds, by pattern, the constants of Student's law.

    The scratch holds the exact kernel's, the measured values, ``h``, ``U h``, and then row by row
    what is kept for ``backward``.
    """
    (height, width, scratch), most = kernel.sizes(wrapped(spec), rows), most_below(rows)
    return (
        height + 1,
        max(width, LAW * len(rows.states)),
        scratch + 3 * len(spec.floor) + BY_MATRIX + most * most,
    )


@inner
def _rooms(scratch: np.ndarray, columns: int) -> tuple:
    ends = 2 * columns + 2, 3 * columns + 2, 4 * columns + 2, 5 * columns + 2
    kept = scratch[ends[3] :].reshape(scratch.shape[1], len(scratch) - ends[3])
    measured, moves = scratch[ends[0] : ends[1]], scratch[ends[1] : ends[2]]
    return scratch[: ends[0]], measured, moves, scratch[ends[2] : ends[3]], kept


@inner
def _censored(states: np.ndarray, gaps: int, entry: np.ndarray, which: np.ndarray) -> int:
    """How many of a pattern's gaps are censored; ``which`` takes their places among the gaps."""
    count = 0
    for j in range(gaps):
        if states[int(entry[j])] == BELOW:
            which[count] = j
            count += 1
    return count


def prepare(spec: Spec, rows: Rows, phi: np.ndarray, table: np.ndarray) -> None:
    kernel.prepare(wrapped(spec), rows, phi, table)
    _, mean, by_pattern = split(spec, rows, table[0])
    for p in range(len(by_pattern) if spec.options[HEAVY] else 0):
        fill_law(mean[-1] + by_pattern[p, RANK], table[1, LAW * p :])


def forward(
    spec: Spec,
    table: np.ndarray,
    rows: Rows,
    block: int,
    values: np.ndarray,
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    (columns, width), first = values.shape, spec.options[HEAVY]
    own, measured, moves, _, kept = _rooms(scratch, columns)
    hide_limits(rows, block, values, measured)
    kernel.forward(wrapped(spec), table, rows, block, measured, out, own)
    _, mean, by_pattern = split(spec, rows, table[0])
    room = int(math.sqrt(kept.shape[1])) + 1
    corner, matrix = np.empty(room), np.empty((room, room))
    work, which = np.empty((WORK_ROWS, room)), np.empty(room, np.int64)
    moves.fill(0.0)
    for n in range(width):
        p, slopes = np.int64(rows.pattern[block, n]), kept[n]
        gaps, entry = int(by_pattern[p, GAPS]), table[0, int(by_pattern[p, AT]) :]
        count = _censored(rows.states[p], gaps if rows.weight[block, n] else 0, entry, which)
        slopes[BY_DISTANCE] = slopes[BY_FREEDOM] = 0.0
        if not count:
            continue
        for i in range(count):
            d = int(entry[which[i]])
            corner[first + i] = values[d, n] - mean[d] - own[d, n]
            for j in range(count):
                matrix[first + i, first + j] = entry[gaps * (which[i] + 1) + which[j]]
        value, slopes[BY_DISTANCE], slopes[BY_FREEDOM] = below_corner(
            count, mean[columns], own[-1, n], table[1, LAW * p :], corner, matrix, work
        )
        out[n] += value
        for i in range(count):
            for j in range(gaps):
                moves[int(entry[j]), n] += entry[gaps * (which[i] + 1) + j] * corner[first + i]
            for j in range(count):
                slopes[BY_MATRIX + count * i + j] = matrix[first + i, first + j]


def backward(
    spec: Spec,
    table: np.ndarray,
    rows: Rows,
    block: int,
    values: np.ndarray,
    share: np.ndarray,
    scratch: np.ndarray,
    sums: np.ndarray,
    by_value: np.ndarray,
) -> None:
    (columns, width), (factor, _, by_pattern) = values.shape, split(spec, rows, table[0])
    own, measured, moves, pulled, kept = _rooms(scratch, columns)
    (by_factor, by_standard, counts), rank = split(spec, rows, sums[0]), len(factor)
    standard, pulled, which = (
        own[columns : columns + rank],
        pulled[:rank],
        np.empty(columns, np.int64),
    )
    by_distance = np.empty(width)
    for n in range(width):  # Slopes by C are summed by pattern, where the table holds C itself.
        p, by_distance[n] = rows.pattern[block, n], 2.0 * share[n] * kept[n, BY_DISTANCE]
        gaps, at = int(by_pattern[p, GAPS]), int(by_pattern[p, AT])
        count = _censored(
            rows.states[p], gaps if rows.weight[block, n] else 0, table[0, at:], which
        )
        counts[0, BY_DOF] += share[n] * kept[n, BY_FREEDOM]
        for i in range(count):
            for j in range(count):
                slope = share[n] * kept[n, BY_MATRIX + count * i + j]
                sums[0, at + gaps * (which[i] + 1) + which[j]] += slope
    for d in range(columns):
        for n in range(width):
            moves[d, n] *= share[n]
    multiply(factor, moves, pulled)
    for i in range(rank):
        total = 0.0
        for n in range(width):
            pulled[i, n] += by_distance[n] * standard[i, n]
            total += pulled[i, n]
        by_standard[i] += total
    add_products(standard, moves, by_factor)
    add_products(pulled, own[:columns], by_factor)
    for d in range(len(by_value)):
        for i in range(min(d + 1, rank)):
            for n in range(width):
                by_value[d, n] += factor[i, d] * pulled[i, n]
    kernel.backward(wrapped(spec), table, rows, block, measured, share, own, sums, by_value)


def gradient(
    spec: Spec, rows: Rows, table: np.ndarray, sums: np.ndarray, slopes: np.ndarray
) -> None:
    (factor, _, by_pattern), by_factor = split(spec, rows, table[0]), split(spec, rows, sums[0])[0]
    rank, columns = factor.shape
    by_precision, product = np.zeros((columns, columns)), np.empty(columns)
    for p in range(len(by_pattern)):  # C is the inverse of a block of U'U.
        gaps, at = int(by_pattern[p, GAPS]), int(by_pattern[p, AT])
        entry, by_entry = table[0, at:], sums[0, at:]
        for i in range(gaps):
            product[:gaps] = 0.0
            for j in range(gaps):
                for k in range(gaps):
                    product[k] += entry[gaps * (i + 1) + j] * by_entry[gaps * (j + 1) + k]
            for j in range(gaps):
                total = 0.0
                for k in range(gaps):
                    total += product[k] * entry[gaps * (j + 1) + k]
                by_precision[int(entry[i]), int(entry[j])] -= total
    for i in range(rank):
        for d in range(i, columns):
            for other in range(columns):
                by_factor[i, other] += 2.0 * factor[i, d] * by_precision[d, other]
    kernel.gradient(wrapped(spec), rows, table, sums, slopes)
