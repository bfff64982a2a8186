"""The compiled mixture: log posterior, gradient and memberships, for any family.

A family supplies a ``Kernel`` of five functions about one component, and a subclass of ``Spec``.
The class of the spec selects the kernel at compile time, so the loops here are written once
and still fuse with each family's arithmetic.

A mixture's position is one vector: ``K - 1`` coordinates for the weights, then each component's.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from ssdmm.models.compiled import OPTIONS, exp_negative, inner, jit, log_positive, normalise_logs
from ssdmm.models.rows import Rows


class Spec(NamedTuple):
    """What a kernel needs besides the rows and the position."""

    hyper: np.ndarray  # (component, parameter of a prior, column)
    floor: np.ndarray  # (column,); a penalty on precision, which only optimisers turn on
    layout: np.ndarray  # integers, as the family defines them


class Kernel(NamedTuple):
    """One component's arithmetic. ``table`` is whatever ``prepare`` derives from ``theta``."""

    prepare: Callable  # (spec, states, theta) -> table, a matrix
    log_prior: Callable  # (spec, k, table, strength) -> with its Jacobian, up to a constant
    forward: Callable  # (spec, table, rows, block, out, scratch): log densities into out
    backward: Callable  # (spec, table, rows, block, share, scratch, sums): adds to sums
    gradient: Callable  # (spec, k, states, table, sums, strength, out): likelihood and prior


KERNELS: dict[type[Spec], Kernel] = {}
# A log density is a difference of large terms. Past this size it is mostly rounding error, which
# an optimiser would climb, so ``log_prior`` rules such parameters out.
LARGEST_TERM = 1e14


def _dispatch(name: str) -> Any:
    """A function for compiled code, which runs ``name`` of the kernel that its spec selects."""

    def stand_in(*arguments: Any) -> Any:
        raise TypeError(f"{name} runs only in compiled code")

    @overload(stand_in, jit_options=OPTIONS, strict=False)
    def select(spec: Any, *_: Any) -> Callable:
        return getattr(KERNELS[spec.instance_class], name)

    return stand_in


prepare, log_prior, forward, backward, gradient = map(_dispatch, Kernel._fields)


@inner
def scratch_for(rows: Rows, components: int) -> np.ndarray:
    """Room for ``forward`` to leave one block's intermediate results for ``backward``."""
    return np.empty((components, rows.values.shape[1] + 3, rows.values.shape[2]))


@inner
def _stretch(x: float, concentration: float) -> tuple[float, float, float]:
    """A log-ratio of weights, with two derivatives, from its coordinate.

    A concentration below one gives a nearly empty component a tail of that rate. A hyperbola
    compresses it, so that one step size suits the tail and the bulk.
    """
    bend = 0.5 * (max(1.0, 1.0 / concentration) - 1.0)
    root = math.sqrt(x * x + 1.0)
    return x + bend * (x - root), 1.0 + bend * (1.0 - x / root), -bend / root**3


@inner
def _log_weights(x: np.ndarray, concentration: np.ndarray) -> np.ndarray:
    out = np.zeros(len(concentration))
    for k in range(1, len(out)):
        out[k] = _stretch(x[k - 1], concentration[k])[0]
    normalise_logs(out, len(out))
    return out


@jit
def log_weights_of(positions: np.ndarray, concentration: np.ndarray) -> np.ndarray:
    """The logarithms of the weights at each position."""
    out = np.empty((len(positions), len(concentration)))
    for s in range(len(positions)):
        row = _log_weights(positions[s], concentration)
        for k in range(len(row)):
            out[s, k] = row[k]
    return out


def weight_coordinates(log_weights: np.ndarray, concentration: np.ndarray) -> np.ndarray:
    """The inverse of ``log_weights_of``."""
    ratio = log_weights[..., 1:] - log_weights[..., :1]
    bend = 0.5 * (np.maximum(1.0, 1.0 / concentration[1:]) - 1.0)
    return ((1 + bend) * ratio + bend * np.sqrt(ratio**2 + 1 + 2 * bend)) / (1 + 2 * bend)


@inner
def _mix(share: np.ndarray, log_weights: np.ndarray, density: np.ndarray, work: np.ndarray) -> None:
    """Turn a block's log densities by component into memberships and the mixture's density."""
    components, width = share.shape
    for n in range(width):
        density[n] = -np.inf
        work[n] = 0.0
    for k in range(components):
        offset = log_weights[k]
        for n in range(width):
            value = share[k, n] + offset
            share[k, n] = value
            density[n] = value if value > density[n] else density[n]
    for k in range(components):
        for n in range(width):
            value = exp_negative(share[k, n] - density[n])
            share[k, n] = value
            work[n] += value
    for n in range(width):
        density[n] += log_positive(work[n])
        work[n] = 1.0 / work[n]
    for k in range(components):
        for n in range(width):
            share[k, n] *= work[n]


@jit
def log_posterior(
    spec: Spec, rows: Rows, concentration: np.ndarray, strength: float, x: np.ndarray
) -> tuple[float, np.ndarray]:
    """The log likelihood plus ``strength`` times the log prior, and its gradient, in one pass."""
    components = len(concentration)
    blocks, width = rows.weight.shape
    theta = x[components - 1 :].reshape(components, -1)
    log_weights = _log_weights(x, concentration)
    tables = [prepare(spec, rows.states, theta[k]) for k in range(components)]
    sums = np.zeros((components, tables[0].shape[0], tables[0].shape[1]))
    scratch = scratch_for(rows, components)
    share, density, work = np.empty((components, width)), np.empty(width), np.empty(width)
    counts = np.zeros(components)
    value = 0.0
    for block in range(blocks):
        weight = rows.weight[block]
        for k in range(components):
            forward(spec, tables[k], rows, block, share[k], scratch[k])
        _mix(share, log_weights, density, work)
        for n in range(width):
            value += weight[n] * density[n]
        for k in range(components):
            count = 0.0
            for n in range(width):
                share[k, n] *= weight[n]
                count += share[k, n]
            counts[k] += count
            backward(spec, tables[k], rows, block, share[k], scratch[k], sums[k])

    out = np.zeros(len(x))
    by_component = out[components - 1 :].reshape(components, -1)
    total = 0.0
    for k in range(components):
        value += log_prior(spec, k, tables[k], strength)
        value += strength * concentration[k] * log_weights[k]
        gradient(spec, k, rows.states, tables[k], sums[k], strength, by_component[k])
        counts[k] += strength * concentration[k]
        total += counts[k]
    for k in range(1, components):
        _, slope, curve = _stretch(x[k - 1], concentration[k])
        value += strength * math.log(slope)
        out[k - 1] = (counts[k] - total * math.exp(log_weights[k])) * slope
        out[k - 1] += strength * curve / slope
    return value, out


@jit
def memberships(
    spec: Spec, rows: Rows, log_weights: np.ndarray, theta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each draw, the rows' log densities and their memberships, padding included."""
    draws, components = log_weights.shape
    blocks, width = rows.weight.shape
    densities = np.empty((draws, blocks, width))
    shares = np.empty((draws, components, blocks, width))
    scratch = scratch_for(rows, 1)[0]
    share, work = np.empty((components, width)), np.empty(width)
    for s in range(draws):
        tables = [prepare(spec, rows.states, theta[s, k]) for k in range(components)]
        for block in range(blocks):
            for k in range(components):
                forward(spec, tables[k], rows, block, share[k], scratch)
            _mix(share, log_weights[s], densities[s, block], work)
            for k in range(components):
                for n in range(width):
                    shares[s, k, block, n] = share[k, n]
    return densities.reshape(draws, -1), shares.reshape(draws, components, -1)
