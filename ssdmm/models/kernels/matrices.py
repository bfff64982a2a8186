"""Small matrix routines that skip an upper triangular factor's zeros.

At these sizes BLAS spends as long on its locks and on the zeros as on the work. Four columns at a
time keep the loops bound by arithmetic and not by memory.
"""

import math

import numpy as np

from ssdmm.models.kernels.compiled import inner


@inner
def multiply(factor: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Set ``out`` to ``factor @ right``."""
    (rank, columns), width = factor.shape, right.shape[1]
    for i in range(rank):
        row, first = out[i], i + (columns - i) % 4
        row.fill(0.0)
        for j in range(i, first):
            a, one = factor[i, j], right[j]
            for n in range(width):
                row[n] += a * one[n]
        for j in range(first, columns, 4):
            a, b, c, d = factor[i, j], factor[i, j + 1], factor[i, j + 2], factor[i, j + 3]
            one, two, three, four = right[j], right[j + 1], right[j + 2], right[j + 3]
            for n in range(width):
                row[n] += a * one[n] + b * two[n] + c * three[n] + d * four[n]


@inner
def add_products(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Add the upper triangle of ``left @ right.T`` to ``out``."""
    (rank, columns), width = out.shape, right.shape[1]
    for i in range(rank):
        row, first = left[i], i + (columns - i) % 4
        for j in range(i, first):
            a, one = 0.0, right[j]
            for n in range(width):
                a += row[n] * one[n]
            out[i, j] += a
        for j in range(first, columns, 4):
            a = b = c = d = 0.0
            one, two, three, four = right[j], right[j + 1], right[j + 2], right[j + 3]
            for n in range(width):
                a += row[n] * one[n]
                b += row[n] * two[n]
                c += row[n] * three[n]
                d += row[n] * four[n]
            out[i, j] += a
            out[i, j + 1] += b
            out[i, j + 2] += c
            out[i, j + 3] += d


@inner
def gram(factor: np.ndarray, out: np.ndarray) -> None:
    """Add to ``out`` as much of ``factor.T @ factor`` as it has room for."""
    for i in range(len(factor)):
        for j in range(i, len(out)):
            scale = factor[i, j]
            for other in range(len(out)):
                out[j, other] += scale * factor[i, other]


@inner
def invert(matrix: np.ndarray) -> float:
    """Invert a positive definite matrix in place (Gauss-Jordan); return its log determinant."""
    size, log_det = len(matrix), 0.0
    for i in range(size):
        pivot, lead = matrix[i, i], matrix[i]
        log_det += math.log(pivot)
        lead[i] = 1.0
        for j in range(size):
            lead[j] /= pivot
        for other in range(size):
            if other != i:
                row = matrix[other]
                scale, row[i] = row[i], 0.0
                for j in range(size):
                    row[j] -= scale * lead[j]
    return log_det
