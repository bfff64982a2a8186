"""The three updates of a Gibbs sweep, as functions of arrays and a generator. Nothing adapts."""

import numpy as np

from ssdmm.models import kernel
from ssdmm.models.compiled import inner, jit
from ssdmm.models.families.base import Conjugate
from ssdmm.models.priors import WEIGHTS
from ssdmm.models.rows import Rows
from ssdmm.models.target import Target


def draw_allocations(
    target: Target, log_weights: np.ndarray, theta: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each row's component. The weights are ``(K,)``, or ``(N, K)`` where they vary by row."""
    common = log_weights if log_weights.ndim == 1 else np.zeros(len(theta))
    shares = kernel.memberships(target.spec, target.rows, common[None], theta[None])[1]
    shares = shares[0, :, : len(target.values)]
    if log_weights.ndim == 2:
        shares = shares * np.exp(log_weights.T)
    return categories(shares, rng)


def categories(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One draw for each column of unnormalised chances."""
    return _categories(np.ascontiguousarray(chances), rng.random(chances.shape[1]))


@jit
def _categories(chances: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    chosen = np.zeros(len(uniform), np.int64)
    for n in range(len(uniform)):
        total, edge = 0.0, 0.0
        for k in range(len(chances)):
            total += chances[k, n]
        for k in range(len(chances) - 1):
            edge += chances[k, n]
            chosen[n] += edge < uniform[n] * total
    return chosen


def draw_weights(
    concentration: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Log weights from their Dirichlet conditional."""
    return WEIGHTS.draw((concentration + counts,), rng)


def update_component(
    target: Target,
    k: int,
    members: np.ndarray,
    theta: np.ndarray,
    root: np.ndarray,
    steps: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """New coordinates for the component that holds the rows ``members``, and the acceptance rate.

    Random-walk Metropolis-Hastings takes ``steps`` steps of ``normal @ root``. An empty component
    and a conjugate family are drawn exactly instead; their rate is NaN.
    """
    family = target.family
    if isinstance(family, Conjugate):
        rows = target.values[members]
        drawn = family.conditional(rows, family.unpack(theta), target.priors_of(k), rng)
        return family.pack(drawn), np.nan
    if not len(members):
        priors = target.priors_of(k)
        drawn = {name: law.draw(priors[name], rng) for name, law in family.variables.items()}
        return family.pack(drawn), np.nan
    moves = rng.standard_normal((steps, len(theta))) @ root
    return _walk(target.spec, k, target.rows, members, theta, moves, rng.exponential(size=steps))


@inner
def _gather(rows: Rows, members: np.ndarray) -> Rows:
    _, columns, old = rows.values.shape
    blocks = -(-len(members) // 256)
    width = 32 * -(-len(members) // (32 * blocks))
    values, weight = np.zeros((blocks, columns, width)), np.zeros((blocks, width))
    pattern = np.zeros((blocks, width), np.uint32)
    for at in range(len(members)):
        (block, n), (source, i) = divmod(at, width), divmod(members[at], old)
        weight[block, n], pattern[block, n] = 1.0, rows.pattern[source, i]
        for d in range(columns):
            values[block, d, n] = rows.values[source, d, i]
    return Rows(values, weight, pattern, rows.states)


@jit
def _walk(
    spec: kernel.Spec,
    k: int,
    every: Rows,
    members: np.ndarray,
    start: np.ndarray,
    moves: np.ndarray,
    allowances: np.ndarray,
) -> tuple[np.ndarray, float]:
    rows = _gather(every, members)
    scratch, density = kernel.scratch_for(rows, 1)[0], np.empty(rows.weight.shape[1])
    theta, proposal = start.copy(), start.copy()
    height, accepted = -np.inf, 0
    for step in range(-1, len(moves)):  # The first pass only measures the starting point.
        if step >= 0:
            for j in range(len(theta)):
                proposal[j] = theta[j] + moves[step, j]
        table = kernel.prepare(spec, rows.states, proposal)
        value = kernel.log_prior(spec, k, table, 1.0)
        for block in range(len(rows.weight)):
            kernel.forward(spec, table, rows, block, density, scratch)
            for n in range(len(density)):
                value += rows.weight[block, n] * density[n]
        if np.isfinite(value) and (step < 0 or value > height - allowances[step]):
            theta, proposal, height = proposal, theta, value
            accepted += step >= 0
    return theta, accepted / len(moves)
