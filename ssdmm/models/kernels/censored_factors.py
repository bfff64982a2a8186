"""The kernel of a few factors, for rows with parts below a detection limit.

The exact kernel leaves the factors' mean ``f`` and covariance ``V`` given the measured parts. With
loadings ``B``, the censored parts then have the mean ``centre + B'f``, and the covariance ``B'VB``
plus their own variances. Their chance of lying below their limits multiplies the density.
"""

import numpy as np

from ssdmm.models.kernels import factors as exact
from ssdmm.models.kernels import interface as kernel
from ssdmm.models.kernels.compiled import inner
from ssdmm.models.kernels.factors import HEAVY, split
from ssdmm.models.kernels.interface import Spec, wrapped
from ssdmm.models.kernels.orthant import LAW, WORK_ROWS, below_corner, fill_law
from ssdmm.models.kernels.radial import RANK
from ssdmm.models.kernels.rows import BELOW, PRESENT, Rows, hide_limits, most_below

unfold, pull, beyond_laws = exact.unfold, exact.pull, exact.beyond_laws

# What is kept of a row: its slopes by its distance, by the log dof, and from here on by its limits
# and then by their covariance.
BY_DISTANCE, BY_FREEDOM, BY_LIMITS = range(3)


def sizes(spec: Spec, rows: Rows) -> tuple[int, int, int]:
    """A second row of the table holds Student's constants, and of the sums the slope by the dof.

    The scratch holds the exact kernel's, the measured values, and then what is kept of each row.
    """
    (height, width, scratch), most = kernel.sizes(wrapped(spec), rows), most_below(rows)
    return height + 1, width, scratch + len(spec.floor) + BY_LIMITS + most * (most + 1)


@inner
def _rooms(spec: Spec, rows: Rows, scratch: np.ndarray) -> tuple:
    first = kernel.sizes(wrapped(spec), rows)[2]
    second = first + len(spec.floor)
    kept = scratch[second:].reshape(scratch.shape[1], len(scratch) - second)
    return scratch[:first], scratch[first:second], kept


@inner
def _censored(
    states: np.ndarray,
    by_part: np.ndarray,
    entry: np.ndarray,
    which: np.ndarray,
    spread: np.ndarray,
) -> int:
    """How many parts are censored. ``which`` takes them, and ``spread`` their rows of ``B'V``."""
    count, size = 0, spread.shape[1]
    for d in range(len(states)):
        if states[d] == BELOW:
            for i in range(size):
                spread[count, i] = 0.0
                for j in range(size):
                    spread[count, i] += entry[2 + i * size + j] * by_part[j, d]
            which[count] = d
            count += 1
    return count


def prepare(spec: Spec, rows: Rows, phi: np.ndarray, table: np.ndarray) -> None:
    kernel.prepare(wrapped(spec), rows, phi, table)
    by_pattern = split(spec, rows, table)[1]
    for p in range(len(by_pattern) if spec.options[HEAVY] else 0):
        fill_law(table[0, -1] + by_pattern[p, RANK], table[1, LAW * p :])


def forward(
    spec: Spec,
    table: np.ndarray,
    rows: Rows,
    block: int,
    values: np.ndarray,
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    (parts, width), size, first = values.shape, len(spec.constants) + 1, spec.options[HEAVY]
    (own, measured, kept), (by_part, by_pattern) = (
        _rooms(spec, rows, scratch),
        split(spec, rows, table),
    )
    hide_limits(rows, block, values, measured)
    kernel.forward(wrapped(spec), table, rows, block, measured, out, own)
    room = int(np.sqrt(kept.shape[1])) + 1
    corner, matrix, work = np.empty(room), np.empty((room, room)), np.empty((WORK_ROWS, room))
    which, spread = np.empty(room, np.int64), np.empty((room, size))
    for n in range(width):
        p, slopes = np.int64(rows.pattern[block, n]), kept[n]
        count = _censored(rows.states[p], by_part, by_pattern[p], which, spread)
        if not (count and rows.weight[block, n]):
            continue
        for a in range(count):
            corner[first + a] = values[which[a], n] - by_part[-2, which[a]]
            for i in range(size):
                corner[first + a] -= by_part[i, which[a]] * own[parts + i, n]
            for b in range(count):
                total = 1.0 / by_part[-1, which[a]] if a == b else 0.0
                for i in range(size):
                    total += spread[a, i] * by_part[i, which[b]]
                matrix[first + a, first + b] = total
        value, slopes[BY_DISTANCE], slopes[BY_FREEDOM] = below_corner(
            count, table[0, -1], own[-1, n], table[1, LAW * p :], corner, matrix, work
        )
        out[n] += value
        for a in range(count):
            slopes[BY_LIMITS + a] = corner[first + a]
            for b in range(count):
                slopes[BY_LIMITS + count * (a + 1) + b] = matrix[first + a, first + b]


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
    (parts, width), size = values.shape, len(spec.constants) + 1
    (own, measured, kept), (by_part, by_pattern) = (
        _rooms(spec, rows, scratch),
        split(spec, rows, table),
    )
    totals, by_covariance = split(spec, rows, sums)
    which, spread = np.empty(parts, np.int64), np.empty((parts, size))
    moved, by_part_value, pulled = np.empty(size), np.empty(parts), np.empty(size)
    for n in range(width):
        p, slopes = rows.pattern[block, n], kept[n]
        count = _censored(rows.states[p], by_part, by_pattern[p], which, spread)
        if not (count and rows.weight[block, n]):
            continue
        sums[1, 0] += share[n] * slopes[BY_FREEDOM]
        moved.fill(0.0)  # Minus the slopes by ``V^-1 f``.
        by_part_value.fill(0.0)
        for a in range(count):
            d, by_row = which[a], slopes[BY_LIMITS + count * (a + 1) :]
            by_part_value[d] = share[n] * slopes[BY_LIMITS + a]
            totals[-1, d] -= share[n] * by_row[a] / by_part[-1, d]
            for i in range(size):
                moved[i] += by_part_value[d] * spread[a, i]
                pulled[i] = 0.0
                for b in range(count):
                    pulled[i] += share[n] * by_row[b] * spread[b, i]
                totals[i, d] += 2.0 * pulled[i]
            for i in range(size):  # Minus the slopes by ``V^-1``, summed by pattern.
                for j in range(size):
                    by_covariance[p, 2 + i * size + j] += spread[a, i] * pulled[j]
        for d in range(parts):
            precision, residual = by_part[-1, d], own[d, n]
            if rows.states[p, d] == PRESENT:
                slope = far = share[n] * slopes[BY_DISTANCE] * residual
                for i in range(size):
                    slope -= moved[i] * by_part[i, d]
                by_part_value[d] = precision * (slope + far)
                totals[-1, d] += precision * residual * slope
            totals[-2, d] -= by_part_value[d]
            for i in range(size):
                totals[i, d] -= (
                    by_part_value[d] * own[parts + i, n] + precision * residual * moved[i]
                )
        for d in range(len(by_value)):
            by_value[d, n] += by_part_value[d]
    kernel.backward(wrapped(spec), table, rows, block, measured, share, own, sums, by_value)


def gradient(
    spec: Spec, rows: Rows, table: np.ndarray, sums: np.ndarray, slopes: np.ndarray
) -> None:
    by_part, (totals, by_covariance) = split(spec, rows, table)[0], split(spec, rows, sums)
    size = len(spec.constants) + 1
    for p in range(len(rows.states)):
        for i in range(size):
            for j in range(size):
                entry = by_covariance[p, 2 + i * size + j]
                for d in range(len(spec.floor)):
                    slope = entry * by_part[j, d] * by_part[-1, d] * (rows.states[p, d] == PRESENT)
                    totals[i, d] -= 2.0 * slope
                    totals[-1, d] -= slope * by_part[i, d]
    kernel.gradient(wrapped(spec), rows, table, sums, slopes)
    slopes[-1] += sums[1, 0]
