"""The compiled mixture: log posterior, gradient and memberships, for any combination of parts."""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np

from ssdmm.models.kernels import interface as kernel
from ssdmm.models.kernels import presence, regression, weights
from ssdmm.models.kernels.compiled import c_function, inner, jit, log_sum_columns
from ssdmm.models.kernels.interface import Spec
from ssdmm.models.kernels.laws import log_prior
from ssdmm.models.kernels.linking import Interface
from ssdmm.models.kernels.memory import DENSITY, Cube, Integers, Matrix, Vector, call, view
from ssdmm.models.kernels.presence import Zeros
from ssdmm.models.kernels.regression import Predictor
from ssdmm.models.kernels.rows import Rows

MIXTURE = Interface()


class Fused(NamedTuple):
    """A model and its rows. A part that the model lacks has empty arrays."""

    routines: Integers
    rows: Rows
    weights: Vector  # the concentrations of their prior
    family: Spec
    presence: Zeros
    location: Predictor
    location_by_component: Predictor
    membership: Predictor
    tilt: Cube  # (block, component, row); added to the log weights, as known classes do
    held: Cube  # the same shape; memberships to use in place of the posterior's, as EM does
    strength: float  # the power of the prior


class Shared(NamedTuple):
    """The model by its address, for the routines that all its uses share."""

    routines: Integers
    data: int


class State(NamedTuple):
    """What follows from one position, and room to work on one block of rows."""

    log_weights: Vector
    phi: Matrix
    tables: Cube
    chances: Matrix  # (component, pattern of zeros)
    location: Matrix
    location_by_component: Matrix
    membership: Matrix
    shifted: Cube  # the block's values less their offsets: none, shared, or by component
    scratch: Cube
    share: Matrix  # (component, row)
    row_weights: Matrix  # the same
    work: Matrix  # (2, row)


@inner
def unfold_component(spec: Spec, k: int, x: Vector, phi: Vector) -> None:
    """Fill ``phi`` with the parameters of component ``k`` at a position."""
    theta = np.empty(spec.places.shape[1])
    for j in range(len(theta)):
        theta[j] = x[spec.places[k, j]]
    kernel.unfold(spec, theta, phi)


@inner
def component_prior(spec: Spec, k: int, phi: Vector, strength: float, slopes: Vector) -> float:
    """The log density of a component's parameters under their laws; adds to its ``slopes``."""
    value = 0.0
    for j in range(len(phi)):
        term, slope = log_prior(spec.law[k, j], spec.hyper[k, j, 0], spec.hyper[k, j, 1], phi[j])
        value += term
        slopes[j] += strength * slope
    return strength * value


@MIXTURE.declare
def _state(shared: Shared, x: Vector) -> State:
    model = view(shared.data, Fused)
    spec, rows, components = model.family, model.rows, len(model.weights)
    (_, columns, width), (height, length, room) = rows.values.shape, kernel.sizes(spec, rows)
    phi, chances = np.zeros(spec.law.shape), np.zeros((components, len(rows.states)))
    tables = np.zeros((components, height, length))
    for k in range(components):
        unfold_component(spec, k, x, phi[k])
        kernel.prepare(spec, rows, phi[k], tables[k])
        if len(model.presence.routines):
            presence.log_chances(model.presence, rows.states, k, x, chances[k])
    none, own = np.zeros((0, 0)), model.location_by_component
    copies = components if len(own.routines) else min(len(model.location.routines), 1)
    return State(
        weights.unfold(model.weights, x),
        phi,
        tables,
        chances,
        regression.unfold(model.location, x) if len(model.location.routines) else none,
        regression.unfold(own, x) if len(own.routines) else none,
        regression.unfold(model.membership, x) if len(model.membership.routines) else none,
        np.empty((copies, columns, width)),
        np.empty((components, room, width)),
        np.empty((components, width)),
        np.empty((components, width)),
        np.empty((2, width)),
    )


@MIXTURE.declare
def _add(_shared: Shared, source: Matrix, target: Matrix, kept: int) -> None:
    """Put ``source`` in ``target``, on top of what is there if that is ``kept``."""
    for i in range(len(source)):
        for n in range(source.shape[1]):
            target[i, n] = source[i, n] + (target[i, n] if kept else 0.0)


@MIXTURE.declare
def _normalise(_shared: Shared, logs: Matrix, work: Matrix) -> None:
    log_sum_columns(logs, work[1], work[0])


@MIXTURE.declare
def _forward(shared: Shared, state: State, block: int) -> None:
    """A block's log densities in ``state.work[1]``, and its memberships in ``state.share``."""
    model = view(shared.data, Fused)
    rows, share, shifted, density = model.rows, state.share, state.shifted, state.work[1]
    (components, width), values, own = share.shape, rows.values[block], model.location_by_component
    for k in range(components):
        if k < len(shifted):
            values = shifted[k]
            _add(shared, rows.values[block], values, 0)
            if len(state.location):
                regression.forward(model.location, state.location, 0, block, -1.0, values)
            if len(state.location_by_component):
                regression.forward(own, state.location_by_component, k, block, -1.0, values)
        out = share[k]
        kernel.forward(model.family, state.tables[k], rows, block, values, out, state.scratch[k])
        if len(model.presence.routines):
            for n in range(width):
                out[n] += state.chances[k, rows.pattern[block, n]]
        state.row_weights[k].fill(state.log_weights[k])
    if len(state.membership):
        regression.forward(model.membership, state.membership, 0, block, 1.0, state.row_weights)
    _add(shared, state.row_weights, share, 1)
    if len(state.membership):
        _normalise(shared, state.row_weights, state.work)
        for k in range(components):
            for n in range(width):
                share[k, n] -= density[n]
    if len(model.held):
        density.fill(0.0)
        for k in range(components):
            for n in range(width):
                density[n] += model.held[block, k, n] * share[k, n]
        _add(shared, model.held[block], share, 0)
        return
    if len(model.tilt):
        _add(shared, model.tilt[block], share, 1)
    _normalise(shared, share, state.work)


@MIXTURE.declare
def _likelihood(
    shared: Shared,
    state: State,
    sums: Cube,
    counts: Matrix,
    by_weight: Vector,
    by_effect: tuple[Matrix, Matrix, Matrix],
) -> float:
    """The log likelihood, with its slopes added up for each part."""
    model = view(shared.data, Fused)
    rows, share, density, own = model.rows, state.share, state.work[1], model.location_by_component
    (components, width), value = share.shape, 0.0
    by_value = np.empty((rows.values.shape[1] if len(state.shifted) else 0, width))
    for block in range(len(rows.weight)):
        weight, values = rows.weight[block], rows.values[block]
        _forward(shared, state, block)
        for n in range(width):
            value += weight[n] * density[n]
        for k in range(components):
            count, varies = 0.0, 1.0 if len(state.membership) else 0.0
            for n in range(width):
                share[k, n] *= weight[n]
                state.row_weights[k, n] = share[k, n] - varies * weight[n] * state.row_weights[k, n]
                count += state.row_weights[k, n]
            by_weight[k] += count
            if len(model.presence.routines):
                for n in range(width):
                    counts[k, rows.pattern[block, n]] += share[k, n]
            if k < len(state.shifted):
                values = state.shifted[k]
                by_value.fill(0.0)
            table, scratch = state.tables[k], state.scratch[k]
            kernel.backward(
                model.family, table, rows, block, values, share[k], scratch, sums[k], by_value
            )
            if len(own.routines):
                regression.backward(own, by_value, k, block, -1.0, by_effect[1])
            if len(state.location) and (len(own.routines) or k == components - 1):
                regression.backward(model.location, by_value, 0, block, -1.0, by_effect[0])
        if len(state.membership):
            regression.backward(model.membership, state.row_weights, 0, block, 1.0, by_effect[2])
    return value


def _log_posterior(data: int, size: int, position: Any, gradient: Any) -> float:
    """The log likelihood plus ``strength`` times the log prior, and its gradient, in one pass."""
    model, x, out = view(data, Fused), numba.carray(position, size), numba.carray(gradient, size)
    shared, spec, rows, strength = (
        Shared(model.routines, data),
        model.family,
        model.rows,
        model.strength,
    )
    state, by_weight = _state(shared, x), np.zeros(len(model.weights))
    sums, counts = np.zeros(state.tables.shape), np.zeros(state.chances.shape)
    effects = state.location, state.location_by_component, state.membership
    by_effect = np.zeros(effects[0].shape), np.zeros(effects[1].shape), np.zeros(effects[2].shape)
    value = _likelihood(shared, state, sums, counts, by_weight, by_effect)

    out.fill(0.0)
    slopes, by_theta = np.zeros(state.phi.shape), np.empty(spec.places.shape[1])
    value += kernel.beyond_laws(spec, state.phi, strength, slopes)
    for k in range(len(by_weight)):
        value += component_prior(spec, k, state.phi[k], strength, slopes[k])
        kernel.gradient(spec, rows, state.tables[k], sums[k], slopes[k])
        kernel.pull(spec, state.phi[k], slopes[k], by_theta)
        for j in range(len(by_theta)):
            out[spec.places[k, j]] += by_theta[j]
        if len(model.presence.routines):
            value += presence.finish(model.presence, rows.states, k, x, counts[k], strength, out)
    parts = model.location, model.location_by_component, model.membership
    for i in range(len(parts)):
        if len(effects[i]):
            value += regression.finish(parts[i], x, effects[i], by_effect[i], strength, out)
    return value + weights.finish(model.weights, x, state.log_weights, by_weight, strength, out)


@cache
def log_posterior() -> Any:
    """The C function, of the form ``DENSITY``, whose data is a handle of ``Fused``."""
    return c_function(DENSITY, _log_posterior)


@jit
def evaluate(function: int, data: int, positions: Matrix) -> tuple[Vector, Matrix]:
    """The log density and its gradient at each position."""
    values, gradients = np.empty(len(positions)), np.empty(positions.shape)
    for s in range(len(positions)):
        values[s] = call(function, data, positions[s], gradients[s])
    return values, gradients


@jit
def memberships(data: int, positions: Matrix) -> tuple[Matrix, Cube]:
    """For each position, the rows' log densities and their memberships, padding included."""
    model = view(data, Fused)
    shared, (blocks, width) = Shared(model.routines, data), model.rows.weight.shape
    densities = np.empty((len(positions), blocks * width))
    shares = np.empty((len(positions), len(model.weights), blocks * width))
    for s in range(len(positions)):
        state = _state(shared, positions[s])
        for block in range(blocks):
            _forward(shared, state, block)
            for k in range(-1, len(model.weights)):
                source = state.work[1] if k < 0 else state.share[k]
                target = (densities[s] if k < 0 else shares[s, k])[block * width :]
                for n in range(width):
                    target[n] = source[n]
    return densities, shares
