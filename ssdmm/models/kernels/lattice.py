"""The integral of ``depth.py`` for rows that share ``lam``, at a cost of their cells above zero.

Every part's logarithms are tabulated once, on a lattice of log depths, and so is the sum that a
row of zeros would give. A wide integrand is summed on the lattice itself. A narrow one is
interpolated through eight nodes, and integrated by adaptive Gauss-Hermite quadrature (Liu and
Pierce, "A note on Gauss-Hermite quadrature"). Either way the result is a weight for each node,
by which the slopes at the nodes add up to those of the integral.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from ssdmm.models.kernels.cells import PART, Cells, cells_of
from ssdmm.models.kernels.compiled import exp_negative, inlined, inner
from ssdmm.models.kernels.depth import DROP, log_chances
from ssdmm.models.kernels.memory import Vector
from ssdmm.models.kernels.windows import WINDOW, add_scaled, dot, load, store

# The lattice runs from this far below the depth that gives one count to well past a billion.
NODES, STEP, _BELOW = 216, 0.25, 22.0
# An integrand is narrow where its SD is under a step. Interpolation errs by about 2e-8 times its
# curvature, so sharper ones than this are left to ``depth.py``.
_SHARPEST = 5000 * STEP**2
_STENCIL = 8
ROOM = 3 * _STENCIL
_TO_POWERS = np.linalg.inv(np.vander(np.arange(_STENCIL) - 3.5, increasing=True))
_Z, _CHANCES = special.roots_hermitenorm(_STENCIL)  # Six digits, where the SD is under a step.
_LOG_CHANCES = np.log(_CHANCES) + _Z**2 / 2
_LOG_DEPTHS = STEP * np.arange(NODES) - _BELOW
_DEPTHS, _INVERSES = np.exp(_LOG_DEPTHS), np.exp(-_LOG_DEPTHS)


class Lattice(NamedTuple):
    """One component's tables. Nodes are filled when a row first needs them."""

    alpha: Vector
    log_lam: Vector  # scaled so that a depth of one expects one count
    lam: Vector
    filled: Vector  # the first node that is filled, and the one after the last
    zeros: Vector  # (node,); the log integrand of a row of zeros
    log_p: Vector  # (part, node), flat
    q: Vector  # the same
    room: Vector  # ``ROOM`` numbers to work in


@inner
def _fill(lattice: Lattice, first: int, last: int) -> None:
    zeros, logs = lattice.zeros[first:last], _LOG_DEPTHS[first:last]
    depths, inverses = _DEPTHS[first:last], _INVERSES[first:last]
    for d in range(len(lattice.alpha)):
        alpha, log_lam = lattice.alpha[d], lattice.log_lam[d]
        lam, log_ps, qs = (
            lattice.lam[d],
            lattice.log_p[d * NODES + first :],
            lattice.q[d * NODES + first :],
        )
        inverse = 1.0 / lam
        for g in range(len(zeros)):
            log_p, log_q, q = log_chances(lam * depths[g], inverse * inverses[g], log_lam + logs[g])
            log_ps[g], qs[g] = log_p, q
            zeros[g] += alpha * log_q


@inlined
def _reach(lattice: Lattice, at: int) -> None:
    """Make sure that the window at this node is filled."""
    low, high = int(lattice.filled[0]), int(lattice.filled[1])
    first, last = at // 8 * 8, (at + WINDOW + 7) // 8 * 8
    if low == high:
        low = high = first
    if first < low:
        _fill(lattice, first, low)
    if last > high:
        _fill(lattice, high, last)
    lattice.filled[0], lattice.filled[1] = min(first, low), max(last, high)


@inlined
def _evaluate(lattice: Lattice, cells: Cells, row: int, at: int, out: Vector) -> None:
    """A row's log integrand in the window at this node."""
    _reach(lattice, at)
    total = load(lattice.zeros, at)
    for cell in cells_of(cells, row):
        logs = load(lattice.log_p, cells.index[PART, cell] * NODES + at)
        total = add_scaled(total, cells.count[cell], logs)
    store(out, at, total)


@inlined
def _narrow(values: Vector, room: Vector) -> float:
    """The log integral of the polynomial through ``values``, which become their weights."""
    c, x, chances, height = room, room[_STENCIL:], room[2 * _STENCIL :], values[3]
    for i in range(_STENCIL):
        total = 0.0
        for j in range(_STENCIL):
            total += _TO_POWERS[i, j] * (values[j] - height)
        c[i] = total
    peak = -c[1] / (2 * c[2])
    bend = 0.0
    for _ in range(2):
        slope = bend = 0.0
        for i in range(_STENCIL - 1, 0, -1):
            slope, bend = slope * peak + i * c[i], bend * peak + slope
        peak -= slope / bend
    sd, top, mass = 1.0 / math.sqrt(-bend), 0.0, 0.0
    for i in range(_STENCIL - 1, -1, -1):
        top = top * peak + c[i]
    for j in range(_STENCIL):
        x[j] = at = peak + sd * _Z[j]
        value = 0.0
        for i in range(_STENCIL - 1, -1, -1):
            value = value * at + c[i]
        chances[j] = exp_negative(value - top + _LOG_CHANCES[j] - 2.0)
        mass += chances[j]
    for i in range(_STENCIL):
        total = 0.0
        for j in range(_STENCIL):
            total += chances[j]
            chances[j] *= x[j]
        c[i] = total / mass
    for j in range(_STENCIL):
        total = 0.0
        for i in range(_STENCIL):
            total += c[i] * _TO_POWERS[i, j]
        values[j] = total
    return height + top + 2.0 + math.log(STEP * sd * mass)


@inlined
def integrate(lattice: Lattice, cells: Cells, row: int, weights: Vector) -> tuple[float, int, int]:
    """The log integral, and the whole windows of ``weights`` that it rests on, if any serve."""
    low = int((math.log(cells.total[row]) + _BELOW) / STEP) - WINDOW // 2
    high, best, at, top = low, low, low, -np.inf
    while 0 <= at <= NODES - 2 * WINDOW:
        _evaluate(lattice, cells, row, at, weights)
        low, high = min(low, at), max(high, at + WINDOW)
        for g in range(at, at + WINDOW):
            best, top = (g, weights[g]) if weights[g] > top else (best, top)
        bend = 2 * top - weights[max(best - 1, low)] - weights[min(best + 1, high - 1)]
        if best < low + _STENCIL // 2:
            at = low - WINDOW
        elif best >= high - _STENCIL // 2:
            at = high
        elif bend > _SHARPEST:
            break
        elif bend > 1.0:
            low = best - _STENCIL // 2 + (weights[best + 1] > weights[best - 1])
            value = _narrow(weights[low:], lattice.room)
            for g in range(low + _STENCIL, low + WINDOW):
                weights[g] = 0.0
            _reach(lattice, low)
            return value, low, low + WINDOW
        elif weights[low] > top - DROP:
            at = low - WINDOW
        elif weights[high - 1] > top - DROP:
            at = high
        else:
            own, mass = weights[low:high], 0.0
            for g in range(len(own)):
                own[g] = exp_negative(own[g] - top)
                mass += own[g]
            for g in range(len(own)):
                own[g] /= mass
            return top + math.log(STEP * mass), low, high
    return np.nan, 0, 0


@inlined
def add_row(
    lattice: Lattice,
    cells: Cells,
    row: int,
    low: int,
    high: int,
    weights: Vector,
    share: float,
    by_node: Vector,
    by_log_lam: Vector,
) -> None:
    """Add a ``share`` of the slopes that a row's counts give, and of its weights ``by_node``."""
    for at in range(low, high, WINDOW):
        window = load(weights, at)
        store(by_node, at, add_scaled(load(by_node, at), share, window))
        for cell in cells_of(cells, row):
            d = cells.index[PART, cell]
            by_log_lam[d] += (
                share * cells.count[cell] * dot(window, load(lattice.q, d * NODES + at))
            )


@inner
def add_zeros(lattice: Lattice, weights: Vector, by_alpha: Vector, by_log_lam: Vector) -> None:
    """Add the slopes of rows of zeros, given the sum of their ``weights``."""
    first, last = int(lattice.filled[0]), int(lattice.filled[1])
    own, logs = weights[first:last], _LOG_DEPTHS[first:last]
    depths = _DEPTHS[first:last]
    for d in range(len(lattice.alpha)):
        log_ps, qs = lattice.log_p[d * NODES + first :], lattice.q[d * NODES + first :]
        log_lam = lattice.log_lam[d]
        log_q = chance = 0.0
        for g in range(len(own)):
            log_q += own[g] * (log_ps[g] - (log_lam + logs[g]))
            chance += own[g] * depths[g] * qs[g]
        by_alpha[d] += log_q
        by_log_lam[d] -= lattice.alpha[d] * lattice.lam[d] * chance
