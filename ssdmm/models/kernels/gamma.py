"""The compiled density of independent Gamma variables, as a density of their logarithms.

``phi`` is the log shapes, then the log rates; the coordinates have log means in place of those.
"""

import math

import numpy as np

from ssdmm.models.kernels.compiled import digamma, exp_negative
from ssdmm.models.kernels.interface import LARGEST_TERM, Spec
from ssdmm.models.kernels.rows import Rows

SHAPE, LOG_RATE, CONSTANT = range(3)
LOGS, SCALED, COUNT = range(3)
_LARGEST_EXPONENT = 600.0  # ``exp_negative`` holds its accuracy up to here, short of overflow.


def unfold(spec: Spec, theta: np.ndarray, phi: np.ndarray) -> None:
    columns = len(spec.floor)
    for d in range(columns):
        phi[d], phi[columns + d] = theta[d], theta[d] - theta[columns + d]


def pull(spec: Spec, phi: np.ndarray, slopes: np.ndarray, out: np.ndarray) -> None:
    columns = len(spec.floor)
    for d in range(columns):
        out[d], out[columns + d] = slopes[d] + slopes[columns + d], -slopes[columns + d]


def beyond_laws(spec: Spec, phi: np.ndarray, strength: float, slopes: np.ndarray) -> float:
    columns, value = len(spec.floor), 0.0
    for k in range(len(phi)):
        for d in range(columns):
            shape = math.exp(phi[k, d])
            value -= spec.floor[d] * shape
            slopes[k, d] -= spec.floor[d] * shape
            if shape * (abs(phi[k, d]) + abs(phi[k, columns + d])) > LARGEST_TERM:
                return -np.inf
    return value


def prepare(spec: Spec, rows: Rows, phi: np.ndarray, table: np.ndarray) -> None:
    columns = len(spec.floor)
    for d in range(columns):
        table[SHAPE, d], table[LOG_RATE, d] = math.exp(phi[d]), phi[columns + d]
        table[CONSTANT, 0] += table[SHAPE, d] * phi[columns + d] - math.lgamma(table[SHAPE, d])


def sizes(spec: Spec, rows: Rows) -> tuple[int, int, int]:
    return 3, len(spec.floor), len(spec.floor)


def forward(
    spec: Spec,
    table: np.ndarray,
    rows: Rows,
    block: int,
    values: np.ndarray,
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    out.fill(table[CONSTANT, 0])
    for d in range(len(values)):
        shape, log_rate = table[SHAPE, d], table[LOG_RATE, d]
        for n in range(len(out)):
            power = values[d, n] + log_rate
            scaled = exp_negative(_LARGEST_EXPONENT if power > _LARGEST_EXPONENT else power)
            scratch[d, n] = scaled
            out[n] += shape * values[d, n] - scaled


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
    for d in range(len(values)):
        logs, scaled, count = 0.0, 0.0, 0.0
        for n in range(len(share)):
            logs += share[n] * values[d, n]
            scaled += share[n] * scratch[d, n]
            count += share[n]
        sums[LOGS, d] += logs
        sums[SCALED, d] += scaled
        sums[COUNT, d] += count
    for d in range(len(by_value)):
        for n in range(len(share)):
            by_value[d, n] += share[n] * (table[SHAPE, d] - scratch[d, n])


def gradient(
    spec: Spec, rows: Rows, table: np.ndarray, sums: np.ndarray, slopes: np.ndarray
) -> None:
    columns = len(spec.floor)
    for d in range(columns):
        shape, count = table[SHAPE, d], sums[COUNT, d]
        slopes[d] += shape * (sums[LOGS, d] + count * (table[LOG_RATE, d] - digamma(shape)))
        slopes[columns + d] += count * shape - sums[SCALED, d]
