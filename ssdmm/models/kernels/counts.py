"""The compiled probability of a row of counts given its total ``N``, and its gradient.

Shares are scaled Dirichlet and counts multinomial. Then, with the integral of ``depth.py``,

    P(counts | N) = N * integral * product of Gamma(alpha + count) / (Gamma(alpha) * count!)

and where ``lam`` is equal the integral is ``Beta(N, sum of alpha)``. ``phi`` is log alpha and the
closed log of ``lam / scale``, which is what has a Dirichlet prior. A component's coordinates are
log alpha and then, if ``spec.options`` says that lam is free,

    z = log lam + shear * log alpha                all parts but the last

with the last part's set to ``-z @ balance``. ``spec.constants`` holds ``shear``, ``balance`` and
``log scale``.
"""

import math

import numpy as np

from ssdmm.models.kernels import depth, lattice
from ssdmm.models.kernels.cells import PAIR, PART, cells_of
from ssdmm.models.kernels.compiled import inlined, inner, log_positive, normalise_logs
from ssdmm.models.kernels.interface import Spec
from ssdmm.models.kernels.lattice import NODES, Lattice
from ssdmm.models.kernels.laws import pull_through_closure
from ssdmm.models.kernels.memory import borrowed
from ssdmm.models.kernels.rows import ABSENT, Rows

SHEAR, BALANCE, LOG_SCALE = range(3)
# A part that no row of a component has would get a shape of zero by maximum likelihood, and rule
# out every new row that has it. Without a prior, this much of a row speaks for each part, as in
# Holmes, Harris and Quince, "Dirichlet multinomial mixtures".
PSEUDO_ROWS = 0.1
# Rounding error takes over past this log shape, and sums overflow below this log of anything.
_LARGEST, _SMALLEST = 21.0, -250.0
# A row adds nothing to the gradient of a component that has less than this share of it.
_NEGLIGIBLE = 1e-9

# Rows of the table. The rest holds two numbers for each pair of a part and a count.
ALPHA, LOG_LAM, LAM, FILLED, ZEROS, PAIRS = range(6)
# Rows of the sums over rows. The rest holds the sum of the shares of each pair's cells.
BY_ALPHA, BY_LOG_LAM, BY_NODE = range(3)


def unfold(spec: Spec, theta: np.ndarray, phi: np.ndarray) -> None:
    parts, last = len(spec.floor), 0.0
    for d in range(parts):
        phi[d], phi[parts + d] = theta[d], 0.0
        if spec.options[0]:
            z = theta[parts + d] if d < parts - 1 else last
            last -= spec.constants[BALANCE, d] * z
            phi[parts + d] = z - spec.constants[SHEAR, d] * theta[d] - spec.constants[LOG_SCALE, d]
    normalise_logs(phi[parts:], parts)


def pull(spec: Spec, phi: np.ndarray, slopes: np.ndarray, out: np.ndarray) -> None:
    parts = len(spec.floor)
    pull_through_closure(phi[parts:], slopes[parts:])
    for d in range(parts):
        out[d] = slopes[d]
        if spec.options[0]:
            out[d] -= spec.constants[SHEAR, d] * slopes[parts + d]
            if d < parts - 1:
                out[parts + d] = slopes[parts + d] - spec.constants[BALANCE, d] * slopes[-1]


def beyond_laws(spec: Spec, phi: np.ndarray, strength: float, slopes: np.ndarray) -> float:
    parts, value, rows = len(spec.floor), 0.0, PSEUDO_ROWS * (1.0 - strength)
    for k in range(len(phi)):
        for d in range(parts):
            if not (_SMALLEST < phi[k, d] < _LARGEST and phi[k, parts + d] > _SMALLEST):
                return -np.inf
            if rows:
                inverse = math.exp(-phi[k, d])
                value += rows * (phi[k, parts + d] - math.log1p(inverse))
                slopes[k, d] += rows * inverse / (1.0 + inverse)
                slopes[k, parts + d] += rows
    return value


@inlined
def _gammas(x: float) -> tuple[float, float]:
    """``lgamma`` and ``digamma`` to eleven places, by Stirling's series six steps further on."""
    y = x * (x + 5.0)
    steps, slope = y * (y + 4.0) * (y + 6.0), (2.0 * x + 5.0) * (y * (3.0 * y + 20.0) + 24.0)
    inverse, log = 1.0 / (x + 6.0), log_positive(x + 6.0)
    r = inverse * inverse
    series = 1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))
    derived = 1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132)))
    value = (x + 5.5) * log - x - 6.0 + 0.5 * math.log(2 * math.pi) + inverse * series
    return value - log_positive(steps), log - 0.5 * inverse - r * derived - slope / steps


@inner
def _tabulates(spec: Spec, rows: Rows) -> bool:
    return spec.options[0] != 0 and not rows.cells.shifted


def sizes(spec: Spec, rows: Rows) -> tuple[int, int, int]:
    """The scratch holds each row's windows, room to work, and any lattice with rows' weights."""
    (_, parts, width), pairs = rows.values.shape, len(rows.cells.pair_part)
    length, room = max(parts, NODES), NODES * (2 * parts + width) * _tabulates(spec, rows)
    return (
        PAIRS + 2 * pairs // length + 1,
        length,
        3 + (room + depth.WORK_ROWS * parts + lattice.ROOM) // width,
    )


@inner
def _by_pair(rows: Rows, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    flat, pairs = table[PAIRS:].ravel(), len(rows.cells.pair_part)
    return flat[:pairs], flat[pairs : 2 * pairs]


def prepare(spec: Spec, rows: Rows, phi: np.ndarray, table: np.ndarray) -> None:
    cells, parts, mean = rows.cells, len(spec.floor), 0.0
    for d in range(parts):
        table[ALPHA, d] = math.exp(phi[d])
        table[LOG_LAM, d] = phi[parts + d] + spec.constants[LOG_SCALE, d]
        table[LAM, d] = math.exp(table[LOG_LAM, d])
        mean += table[ALPHA, d] * table[LAM, d]
    for d in range(parts):
        table[LOG_LAM, d] -= math.log(mean)
        table[LAM, d] /= mean
    values, slopes = _by_pair(rows, table)
    for j in range(len(values)):
        values[j] = table[ALPHA, cells.pair_part[j]] + cells.pair_count[j]
    for j in range(len(values)):
        values[j], slopes[j] = _gammas(values[j])
    for j in range(parts, len(values)):
        values[j] -= values[cells.pair_part[j]]


@inner
def _divide(
    parts: int, table: np.ndarray, scratch: np.ndarray
) -> tuple[np.ndarray, Lattice, np.ndarray]:
    """The work array of ``depth.py``, the lattice, and the rows' weights on it.

    The lattice relies on a component's keeping its scratch from block to block.
    """
    flat, first = scratch[2:].ravel(), depth.WORK_ROWS * parts
    work, room = flat[:first].reshape(depth.WORK_ROWS, parts), flat[first:]
    flat = room[lattice.ROOM :]
    size, alpha, log_lam, lam = parts * NODES, table[ALPHA, :parts], table[LOG_LAM], table[LAM]
    own = Lattice(alpha, log_lam, lam, table[FILLED], table[ZEROS], flat, flat[size:], room)
    return work, own, flat[2 * size :]


@inner
def _directly(
    rows: Rows, table: np.ndarray, row: int, offsets: np.ndarray, work: np.ndarray
) -> float:
    """A row's integral, where ``offsets`` are negated, and ``ABSENT`` for a part not counted."""
    cells = rows.cells
    for d in range(len(offsets)):
        counted = offsets[d] > ABSENT
        work[depth.ALPHA, d], work[depth.COUNT, d] = table[ALPHA, d] if counted else 0.0, 0.0
        work[depth.LOG_LAM, d] = table[LOG_LAM, d] - offsets[d] if counted else _SMALLEST
    for cell in cells_of(cells, row):
        work[depth.COUNT, cells.index[PART, cell]] = cells.count[cell]
    return depth.integrate(work, cells.total[row])


def forward(
    spec: Spec,
    table: np.ndarray,
    rows: Rows,
    block: int,
    values: np.ndarray,
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    table, values, scratch = borrowed(table), borrowed(values), borrowed(scratch)
    (parts, width), cells, rising = values.shape, rows.cells, _by_pair(rows, table)[0]
    work, own, weights = _divide(parts, table, scratch)
    tabulates, total = _tabulates(spec, rows), own.alpha.sum()
    out.fill(0.0)
    for n in range(min(width, len(cells.total) - block * width)):
        row, value, low, high = block * width + n, np.nan, 0, 0
        if cells.shifted or cells.gapped[row]:
            pass
        elif tabulates:
            value, low, high = lattice.integrate(own, cells, row, weights[n * NODES :])
        else:
            count, low = cells.total[row], -1
            value = _gammas(count)[0] + _gammas(total)[0] - _gammas(count + total)[0]
        if low == high:
            value = _directly(rows, table, row, values[:, n], work)
        for cell in cells_of(cells, row):
            value += rising[cells.index[PAIR, cell]]
        out[n], scratch[0, n], scratch[1, n] = value + cells.constant[row], low, high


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
    table, values, scratch = borrowed(table), borrowed(values), borrowed(scratch)
    (parts, width), cells, shares = values.shape, rows.cells, _by_pair(rows, sums)[0]
    work, own, weights = _divide(parts, table, scratch)
    by_alpha, by_log_lam, by_node = (
        sums[BY_ALPHA],
        borrowed(sums[BY_LOG_LAM]),
        borrowed(sums[BY_NODE]),
    )
    total, by_total = own.alpha.sum(), 0.0
    by_node.fill(0.0)
    for n in range(min(width, len(cells.total) - block * width)):
        row, low, high = block * width + n, int(scratch[0, n]), int(scratch[1, n])
        if share[n] <= _NEGLIGIBLE * rows.weight[block, n]:
            continue
        for cell in cells_of(cells, row):
            shares[cells.index[PAIR, cell]] += share[n]
        if low < 0:
            by_total += share[n] * (_gammas(total)[1] - _gammas(cells.total[row] + total)[1])
        elif low < high:
            mine = weights[n * NODES :]
            lattice.add_row(own, cells, row, low, high, mine, share[n], by_node, by_log_lam)
        else:
            _directly(rows, table, row, values[:, n], work)
            for d in range(parts):
                by_alpha[d] += share[n] * work[depth.BY_ALPHA, d] * (values[d, n] > ABSENT)
                by_log_lam[d] += share[n] * work[depth.BY_LOG_LAM, d]
            for d in range(len(by_value)):
                by_value[d, n] -= share[n] * work[depth.BY_LOG_LAM, d]
    if _tabulates(spec, rows):
        lattice.add_zeros(own, by_node, by_alpha, by_log_lam)
    for d in range(parts):
        by_alpha[d] += by_total


def gradient(
    spec: Spec, rows: Rows, table: np.ndarray, sums: np.ndarray, slopes: np.ndarray
) -> None:
    parts, digammas, shares = len(spec.floor), _by_pair(rows, table)[1], _by_pair(rows, sums)[0]
    for j in range(parts, len(shares)):
        d = rows.cells.pair_part[j]
        sums[BY_ALPHA, d] += shares[j] * (digammas[j] - digammas[d])
    for d in range(parts):
        slopes[d] += table[ALPHA, d] * sums[BY_ALPHA, d]
        slopes[parts + d] += sums[BY_LOG_LAM, d]
