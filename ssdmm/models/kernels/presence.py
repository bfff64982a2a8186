"""The chance of each pattern of zeros, from a logit for each component and part."""

import math
from typing import NamedTuple

import numpy as np

from ssdmm.models.kernels.compiled import inner, softplus
from ssdmm.models.kernels.laws import BETA, log_prior
from ssdmm.models.kernels.linking import Interface
from ssdmm.models.kernels.memory import ByteMatrix, Cube, Integers, Vector
from ssdmm.models.kernels.rows import MISSING, ZERO

PRESENCE = Interface()


class Zeros(NamedTuple):
    """The parts that can be zero; there may be none."""

    routines: Integers
    at: int  # where the logits begin in a position
    parts: Integers
    hyper: Cube  # (component, part that can be zero, argument of its Beta prior)


@inner
def _log_none(zeros: Zeros, k: int, x: np.ndarray) -> float:
    count, total = len(zeros.parts), 0.0
    for j in range(count):
        total -= softplus(x[zeros.at + k * count + j])
    return total


@PRESENCE.declare
def log_chances(zeros: Zeros, states: ByteMatrix, k: int, x: Vector, out: Vector) -> None:
    """Each pattern's log probability in component ``k``."""
    count = len(zeros.parts)
    # Where every part can be zero, patterns are conditioned on some part being present.
    every = count == states.shape[1]
    log_some = math.log(-math.expm1(_log_none(zeros, k, x))) if every else 0.0
    for p in range(len(states)):
        out[p] = -log_some
    for j in range(count):
        logit = x[zeros.at + k * count + j]
        absent = -softplus(logit)
        for p in range(len(states)):
            state = states[p, zeros.parts[j]]
            if state != MISSING:
                out[p] += absent if state == ZERO else absent + logit


@PRESENCE.declare
def finish(
    zeros: Zeros,
    states: ByteMatrix,
    k: int,
    x: Vector,
    counts: Vector,
    strength: float,
    out: Vector,
) -> float:
    """Component ``k``'s log prior; its gradient goes to ``out`` with that of ``counts`` rows."""
    count, value, unseen = len(zeros.parts), 0.0, 0.0
    if count == states.shape[1]:
        for p in range(len(states)):
            unseen += counts[p]
        unseen /= math.expm1(-_log_none(zeros, k, x))
    for j in range(count):
        at, present, known = zeros.at + k * count + j, 0.0, unseen
        for p in range(len(states)):
            state = states[p, zeros.parts[j]]
            known += counts[p] * (state != MISSING)
            present += counts[p] * (state != MISSING) * (state != ZERO)
        term, slope = log_prior(BETA, zeros.hyper[k, j, 0], zeros.hyper[k, j, 1], x[at])
        value += term
        out[at] = present - known / (1.0 + math.exp(-x[at])) + strength * slope
    return strength * value
