"""Heavy tails for the shifted-scaled Dirichlet: a mixture over a few values of its scale.

``phi`` and the coordinates are those of the light-tailed kernel, and then ``log spread``. Node
``s`` multiplies ``a`` by ``exp(spread * z_s)``, and moves ``lam`` so that the mode of the
log-ratios stays. ``spec.constants`` holds the ``z_s``, and the nodes' log probabilities.
"""

import math

import numpy as np

from ssdmm.models.kernels import interface as kernel
from ssdmm.models.kernels.compiled import log_sum_columns
from ssdmm.models.kernels.dirichlet import RATE, TABLE_ROWS
from ssdmm.models.kernels.interface import Spec, wrapped
from ssdmm.models.kernels.rows import Rows


def unfold(spec: Spec, theta: np.ndarray, phi: np.ndarray) -> None:
    kernel.unfold(wrapped(spec), theta, phi)
    phi[-1] = theta[-1]


def pull(spec: Spec, phi: np.ndarray, slopes: np.ndarray, out: np.ndarray) -> None:
    kernel.pull(wrapped(spec), phi, slopes, out)
    out[-1] = slopes[-1]


def beyond_laws(spec: Spec, phi: np.ndarray, strength: float, slopes: np.ndarray) -> float:
    """The penalty of the narrowest node, which could otherwise shrink onto one row."""
    at, narrowest, own = 2 * len(spec.floor), phi.copy(), np.zeros(phi.shape)
    for k in range(len(phi)):
        narrowest[k, at] += math.exp(phi[k, -1]) * spec.constants[0, 0]
    value = kernel.beyond_laws(wrapped(spec), narrowest, strength, own)
    for k in range(len(phi)):
        for j in range(at + 1):
            slopes[k, j] += own[k, j]
        slopes[k, -1] += own[k, at] * (narrowest[k, at] - phi[k, at])
    return value


def sizes(spec: Spec, rows: Rows) -> tuple[int, int, int]:
    """Each node's table, then log alpha, ``a`` and the spread; each's scratch, then its density."""
    nodes, (height, width, scratch) = spec.constants.shape[1], kernel.sizes(wrapped(spec), rows)
    return nodes * height + 3, width, nodes * (scratch + 1) + 1


def prepare(spec: Spec, rows: Rows, phi: np.ndarray, table: np.ndarray) -> None:
    parts, own = len(spec.floor), np.empty(len(phi))
    table[-2, 0], table[-1, 0] = a, spread = math.exp(phi[2 * parts]), math.exp(phi[-1])
    for s in range(spec.constants.shape[1]):
        own[2 * parts] = phi[2 * parts] + spread * spec.constants[0, s]
        for d in range(parts):
            own[d] = table[-3, d] = phi[d]
            own[parts + d] = phi[parts + d] + (a - math.exp(own[2 * parts])) * phi[d]
        kernel.prepare(wrapped(spec), rows, own, table[s * TABLE_ROWS :])


def forward(
    spec: Spec,
    table: np.ndarray,
    rows: Rows,
    block: int,
    values: np.ndarray,
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    nodes = spec.constants.shape[1]
    by_node, each = scratch[-1 - nodes : -1], len(scratch) // nodes - 1
    for s in range(nodes):
        own = table[s * TABLE_ROWS :]
        kernel.forward(wrapped(spec), own, rows, block, values, by_node[s], scratch[s * each :])
        for n in range(len(out)):
            by_node[s, n] += spec.constants[1, s]
    log_sum_columns(by_node, out, scratch[-1])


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
    nodes, light = spec.constants.shape[1], wrapped(spec)
    by_node, each = scratch[-1 - nodes : -1], len(scratch) // nodes - 1
    for s in range(nodes):
        for n in range(len(share)):
            by_node[s, n] *= share[n]
        own, room, totals = table[s * TABLE_ROWS :], scratch[s * each :], sums[s * TABLE_ROWS :]
        kernel.backward(light, own, rows, block, values, by_node[s], room, totals, by_value)


def gradient(
    spec: Spec, rows: Rows, table: np.ndarray, sums: np.ndarray, slopes: np.ndarray
) -> None:
    parts, log_alpha, a, spread = len(spec.floor), table[-3], table[-2, 0], table[-1, 0]
    for s in range(spec.constants.shape[1]):
        own, first, moved = np.zeros(len(slopes)), s * TABLE_ROWS, 0.0
        kernel.gradient(wrapped(spec), rows, table[first:], sums[first:], own)
        scale = 1.0 / table[first + RATE, 0]
        for d in range(parts):
            slopes[d] += own[d] + own[parts + d] * (a - scale)
            slopes[parts + d] += own[parts + d]
            moved += own[parts + d] * log_alpha[d]
        slopes[2 * parts] += own[2 * parts] + moved * (a - scale)
        slopes[-1] += (own[2 * parts] - moved * scale) * spread * spec.constants[0, s]
