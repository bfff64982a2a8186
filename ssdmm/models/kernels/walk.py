"""Random-walk Metropolis-Hastings on one component, given the rows allocated to it."""

import numpy as np

from ssdmm.models.kernels import interface as kernel
from ssdmm.models.kernels import presence
from ssdmm.models.kernels.compiled import inner, jit
from ssdmm.models.kernels.memory import view
from ssdmm.models.kernels.mixture import Fused, component_prior, unfold_component
from ssdmm.models.kernels.rows import LANES, WIDEST_BLOCK, Rows


@inner
def _gather(rows: Rows, members: np.ndarray) -> Rows:
    _, columns, old = rows.values.shape
    blocks = -(-len(members) // WIDEST_BLOCK)
    width = LANES * -(-len(members) // (LANES * blocks))
    values, weight = np.zeros((blocks, columns, width)), np.zeros((blocks, width))
    pattern = np.zeros((blocks, width), np.uint32)
    for at in range(len(members)):
        (block, n), (source, i) = divmod(at, width), divmod(members[at], old)
        weight[block, n], pattern[block, n] = 1.0, rows.pattern[source, i]
        for d in range(columns):
            values[block, d, n] = rows.values[source, d, i]
    return Rows(values, weight, pattern, rows.states, rows.cells)


@jit
def walk(
    data: int,
    k: int,
    members: np.ndarray,
    x: np.ndarray,
    places: np.ndarray,
    moves: np.ndarray,
    allowances: np.ndarray,
) -> float:
    """Change ``x`` at ``places``, by some of the ``moves``; return the acceptance rate."""
    model = view(data, Fused)
    spec, rows, zeros = model.family, _gather(model.rows, members), model.presence
    (height, length, room), density = kernel.sizes(spec, rows), np.empty(rows.weight.shape[1])
    table, scratch = np.empty((height, length)), np.empty((room, len(density)))
    phi, slopes = np.empty((1, spec.law.shape[1])), np.zeros((1, spec.law.shape[1]))
    counts, chances = np.zeros(len(rows.states)), np.zeros(len(rows.states))
    for at in range(len(members)):
        counts[rows.pattern[at // len(density), at % len(density)]] += 1.0
    trial, unused, level, accepted = x.copy(), x.copy(), -np.inf, 0
    for step in range(-1, len(moves)):  # The first pass only measures the starting point.
        for j in range(len(places) if step >= 0 else 0):
            trial[places[j]] = x[places[j]] + moves[step, j]
        unfold_component(spec, k, trial, phi[0])
        value = kernel.beyond_laws(spec, phi, 1.0, slopes)
        value += component_prior(spec, k, phi[0], 1.0, slopes[0])
        if len(zeros.parts):
            value += presence.finish(zeros, rows.states, k, trial, counts, 1.0, unused)
            presence.log_chances(zeros, rows.states, k, trial, chances)
            for p in range(len(counts)):
                value += counts[p] * chances[p]
        table.fill(0.0)
        kernel.prepare(spec, rows, phi[0], table)
        for block in range(len(rows.weight)):
            kernel.forward(spec, table, rows, block, rows.values[block], density, scratch)
            for n in range(len(density)):
                value += rows.weight[block, n] * density[n]
        if np.isfinite(value) and (step < 0 or value > level - allowances[step]):
            level, accepted = value, accepted + (step >= 0)
            for j in places:
                x[j] = trial[j]
    return accepted / len(moves)
