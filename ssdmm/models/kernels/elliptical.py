"""The compiled normal and Student densities, on real columns or on the log-ratios of a row.

The precision is ``U'U``, with ``U`` upper triangular. For log shares, ``U`` acts on the ratios to
the last part, and a zero or missing part is integrated out exactly. ``phi`` is the mean, the log
squared diagonal of ``U``, the entries above it row by row, and any log degrees of freedom. The
coordinates divide each row of ``U`` by its diagonal, which makes its entries regression
coefficients, and for log shares leave out the last of the centred mean.

With a pooled prior, ``spec.constants`` holds the matrix that the components' precisions are added
to, and then the power of that sum's determinant.
"""

import math

import numpy as np

from ssdmm.models.kernels import radial
from ssdmm.models.kernels.compiled import inner
from ssdmm.models.kernels.interface import Spec
from ssdmm.models.kernels.matrices import add_products, gram, invert, multiply
from ssdmm.models.kernels.rows import ABSENT, PRESENT, Rows

# Entries of ``spec.options``.
CLOSED, HEAVY, SHARED = range(3)
# Columns of the table's entry for each pattern, after those of ``radial``.
GAPS, AT = range(2, 4)


@inner
def _sizes(spec: Spec) -> tuple[int, int]:
    return len(spec.floor), len(spec.floor) - spec.options[CLOSED]


@inner
def split(spec: Spec, rows: Rows, table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """``U`` by column, the mean and then the degrees of freedom, and the entries by pattern.

    After those come, for each pattern, its gaps' columns and their conditional covariance.
    """
    columns, rank = _sizes(spec)
    first, second, patterns = rank * columns, (rank + 1) * columns + 1, len(rows.states)
    by_pattern = table[second : second + 4 * patterns].reshape(patterns, 4)
    return table[:first].reshape(rank, columns), table[first:second], by_pattern


@inner
def _fill_factor(spec: Spec, phi: np.ndarray, factor: np.ndarray) -> None:
    columns, rank = _sizes(spec)
    at = columns + rank
    for i in range(rank):
        factor[i, i] = total = math.exp(0.5 * phi[columns + i])
        for j in range(i + 1, rank):
            factor[i, j] = phi[at]
            total += phi[at]
            at += 1
        if rank < columns:
            factor[i, rank] = -total


@inner
def _pull_factor(spec: Spec, factor: np.ndarray, by_factor: np.ndarray, slopes: np.ndarray) -> None:
    columns, rank = _sizes(spec)
    at = columns + rank
    for i in range(rank):
        last = by_factor[i, rank] if rank < columns else 0.0
        slopes[columns + i] += 0.5 * factor[i, i] * (by_factor[i, i] - last)
        for j in range(i + 1, rank):
            slopes[at] += by_factor[i, j] - last
            at += 1


def unfold(spec: Spec, theta: np.ndarray, phi: np.ndarray) -> None:
    columns, rank = _sizes(spec)
    at, total, skip = 2 * rank, 0.0, columns - rank
    for i in range(rank):
        phi[i], phi[columns + i] = theta[i], theta[rank + i]
        total += theta[i]
        diagonal = math.exp(0.5 * theta[rank + i])
        for _ in range(i + 1, rank):
            phi[skip + at] = theta[at] * diagonal
            at += 1
    if skip:
        phi[rank] = -total
    if spec.options[HEAVY]:
        phi[-1] = theta[-1]


def pull(spec: Spec, phi: np.ndarray, slopes: np.ndarray, out: np.ndarray) -> None:
    columns, rank = _sizes(spec)
    at, skip = 2 * rank, columns - rank
    for i in range(rank):
        out[i] = slopes[i] - (slopes[rank] if skip else 0.0)
        out[rank + i], diagonal = slopes[columns + i], math.exp(0.5 * phi[columns + i])
        for _ in range(i + 1, rank):
            out[at] = slopes[skip + at] * diagonal
            out[rank + i] += 0.5 * slopes[skip + at] * phi[skip + at]
            at += 1
    if spec.options[HEAVY]:
        out[-1] = slopes[-1]


def beyond_laws(spec: Spec, phi: np.ndarray, strength: float, slopes: np.ndarray) -> float:
    columns, rank = _sizes(spec)
    matrices, pooled, value = 1 if spec.options[SHARED] else len(phi), len(spec.constants), 0.0
    factors, total = np.zeros((matrices, rank, columns)), spec.constants[:rank].copy()
    for k in range(matrices):
        _fill_factor(spec, phi[k], factors[k])
        gram(factors[k], total)
    power = strength * spec.constants[rank, 0] if pooled else 0.0
    value -= 0.5 * power * invert(total)
    for k in range(matrices):
        factor, by_factor = factors[k], np.zeros((rank, columns))
        for i in range(rank):
            value += strength * 0.5 * (rank - 1 - i) * phi[k, columns + i]
            slopes[k, columns + i] += strength * 0.5 * (rank - 1 - i)
            for j in range(i, columns):
                value -= 0.5 * spec.floor[j] * factor[i, j] ** 2
                by_factor[i, j] = -spec.floor[j] * factor[i, j]
            for j in range(i, len(total)):
                scale = power * factor[i, j]
                for other in range(len(total)):
                    by_factor[i, other] -= scale * total[j, other]
        _pull_factor(spec, factor, by_factor, slopes[k])
    return value


def sizes(spec: Spec, rows: Rows) -> tuple[int, int, int]:
    columns, rank = _sizes(spec)
    size = (rank + 1) * columns + 1 + 4 * len(rows.states)
    for states in rows.states:
        gaps = 0
        for state in states:
            gaps += state != PRESENT
        size += gaps * (gaps + 1)
    return 1, size, 2 * columns + 2


def prepare(spec: Spec, rows: Rows, phi: np.ndarray, tables: np.ndarray) -> None:
    (columns, rank), states, table = _sizes(spec), rows.states, tables[0]
    at, size = (rank + 1) * columns + 1 + 4 * len(states), len(table)
    factor, mean, by_pattern = split(spec, rows, table)
    _fill_factor(spec, phi, factor)
    log_det, precision = 0.0, np.zeros((columns, columns) if size > at else (0, 0))
    gram(factor, precision)
    for d in range(columns):
        mean[d] = phi[d]
        log_det += phi[columns + d] if d < rank else 0.0
    mean[columns] = dof = math.exp(phi[-1]) if spec.options[HEAVY] else 0.0
    for p in range(len(states)):
        gaps = 0
        for d in range(columns):
            if states[p, d] != PRESENT:
                table[at + gaps] = d
                gaps += 1
        covariance = table[at + gaps : at + gaps * (gaps + 1)].reshape(gaps, gaps)
        for i in range(gaps):
            for j in range(gaps):
                covariance[i, j] = precision[int(table[at + i]), int(table[at + j])]
        radial.fill_pattern(by_pattern[p], rank - gaps, log_det - invert(covariance), dof)
        by_pattern[p, GAPS], by_pattern[p, AT] = gaps, at
        at += gaps * (gaps + 1)


@inner
def _fill_gaps(
    factor: np.ndarray, gaps: int, entry: np.ndarray, n: int, scratch: np.ndarray, work: np.ndarray
) -> None:
    """Put row ``n``'s gaps at their conditional means, which minimise its distance."""
    rank, columns = factor.shape
    for j in range(gaps):
        d, work[j] = int(entry[j]), 0.0
        for i in range(min(d + 1, rank)):
            work[j] += factor[i, d] * scratch[columns + i, n]
    for j in range(gaps):
        d, move = int(entry[j]), 0.0
        for other in range(gaps):
            move -= entry[gaps * (j + 1) + other] * work[other]
        scratch[d, n] = move
        for i in range(min(d + 1, rank)):
            scratch[columns + i, n] += factor[i, d] * move


def forward(
    spec: Spec,
    table: np.ndarray,
    rows: Rows,
    block: int,
    values: np.ndarray,
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    (columns, rank), width, pattern = _sizes(spec), len(out), rows.pattern[block]
    factor, mean, by_pattern = split(spec, rows, table[0])
    standard, distance, dof = scratch[columns : columns + rank], scratch[-1], mean[columns]
    for d in range(columns):
        centre = mean[d]
        for n in range(width):
            scratch[d, n] = values[d, n] - centre if values[d, n] > ABSENT else 0.0
    multiply(factor, scratch[:columns], standard)
    if len(by_pattern) > 1 or by_pattern[0, GAPS] > 0:
        work = np.empty(columns)
        for n in range(width):
            gaps = int(by_pattern[pattern[n], GAPS])
            if gaps > 0:
                _fill_gaps(
                    factor, gaps, table[0, int(by_pattern[pattern[n], AT]) :], n, scratch, work
                )
    distance.fill(0.0)
    for i in range(rank):
        for n in range(width):
            distance[n] += standard[i, n] * standard[i, n]
    radial.forward(by_pattern, pattern, dof, distance, scratch[-2], out)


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
    (columns, rank), width, pattern = _sizes(spec), len(share), rows.pattern[block]
    factor, mean, by_pattern = split(spec, rows, table[0])
    by_factor, by_standard, counts = split(spec, rows, sums[0])
    standard, distance, logs = scratch[columns : columns + rank], scratch[-1], scratch[-2]
    weight = radial.backward(by_pattern, pattern, mean[columns], distance, logs, share, counts)
    for i in range(rank):
        total = 0.0
        for n in range(width):
            standard[i, n] *= -weight[n]
            total += standard[i, n]
        by_standard[i] += total
    add_products(standard, scratch[:columns], by_factor)
    for d in range(len(by_value)):
        for i in range(min(d + 1, rank)):
            entry = factor[i, d]
            for n in range(width):
                by_value[d, n] += entry * standard[i, n]


def gradient(
    spec: Spec, rows: Rows, table: np.ndarray, sums: np.ndarray, slopes: np.ndarray
) -> None:
    columns, rank = _sizes(spec)
    factor, mean, by_pattern = split(spec, rows, table[0])
    by_factor, by_standard, counts = split(spec, rows, sums[0])
    count = 0.0
    unseen = np.zeros((columns, columns))  # The gaps' conditional covariance, summed over rows.
    for p in range(len(counts)):
        own = counts[p, radial.COUNT]
        count += own
        gaps, entry = int(by_pattern[p, GAPS]), table[0, int(by_pattern[p, AT]) :]
        for i in range(gaps):
            for j in range(gaps):
                unseen[int(entry[i]), int(entry[j])] += own * entry[gaps * (i + 1) + j]
    for i in range(rank):
        slopes[columns + i] += 0.5 * count
        for d in range(i, columns):
            entry_of_factor = factor[i, d]
            slopes[d] -= entry_of_factor * by_standard[i]
            if unseen[d, d] > 0:
                for other in range(columns):
                    by_factor[i, other] -= entry_of_factor * unseen[d, other]
    _pull_factor(spec, factor, by_factor, slopes)
    if spec.options[HEAVY]:
        slopes[-1] += radial.by_log_dof(by_pattern, mean[columns], counts)
