"""A linear predictor: slopes on covariates plus intercepts by group, for several outputs.

Its coordinates are the slopes in units of their prior SD, then each group's intercepts, then the
logarithms of their SDs. An intercept is divided by its rough conditional SD, so that it is
centred where its group has many rows and non-centred where the prior prevails (Papaspiliopoulos,
Roberts and Skold, "A general framework for the parametrization of hierarchical models").

Where only differences between outputs matter, no number of rows says anything of what a group's
intercepts have in common, so that one direction is always non-centred. The ``effects`` are then
the intercepts less a constant by group, which no likelihood can see.
"""

import math
from typing import NamedTuple

import numpy as np

from ssdmm.models.kernels.compiled import inner
from ssdmm.models.kernels.laws import GAMMA, NORMAL, log_prior
from ssdmm.models.kernels.linking import Interface
from ssdmm.models.kernels.memory import Cube, IndexCube, Integers, Matrix, Vector

REGRESSION = Interface()


class Predictor(NamedTuple):
    """Its ``effects`` have a row for each slope (by set, then term), then for each level."""

    routines: Integers  # none, if the model lacks this predictor
    at: int  # where its coordinates begin in a position
    free: int  # coordinates of a slope: the outputs, less one if slopes sum to zero over them
    columns: Cube  # (block, term, row in the block)
    levels: IndexCube  # (block, grouping, row in the block)
    slope_prior: Cube  # (slope, output, mean or SD)
    grouping: Integers  # (level,)
    information: Matrix  # (level, output); the rough precision that a level's rows give
    sd_prior: Cube  # (grouping, output, shape or rate)


@REGRESSION.declare
def unfold(part: Predictor, x: Vector) -> Matrix:
    """The effects at a position."""
    slopes, outputs, _ = part.slope_prior.shape
    effects = np.zeros((slopes + len(part.grouping), outputs))
    for j in range(slopes):
        first, total = part.at + j * part.free, 0.0
        for d in range(part.free):
            effects[j, d] = x[first + d]
            total += x[first + d]
        if part.free < outputs:  # An isometry onto the vectors that sum to zero.
            for d in range(part.free):
                effects[j, d] -= total / (outputs + math.sqrt(outputs))
            effects[j, part.free] = -total / math.sqrt(outputs)
        for d in range(outputs):
            effects[j, d] *= part.slope_prior[j, d, 1]
    first = part.at + slopes * part.free
    for level in range(len(part.grouping)):
        sds = first + (len(part.grouping) + part.grouping[level]) * outputs
        for d in range(outputs):
            precision = math.exp(-2.0 * x[sds + d]) + part.information[level, d]
            effects[slopes + level, d] = x[first + level * outputs + d] / math.sqrt(precision)
    return effects


@REGRESSION.declare
def forward(
    part: Predictor, effects: Matrix, chosen: int, block: int, sign: float, out: Matrix
) -> None:
    """Add ``sign`` times a block's predictor, with the ``chosen`` set of slopes, to ``out``."""
    columns, levels = part.columns[block], part.levels[block]
    outputs, width = out.shape
    for d in range(outputs):
        for j in range(len(columns)):
            slope = sign * effects[chosen * len(columns) + j, d]
            for n in range(width):
                out[d, n] += slope * columns[j, n]
    intercepts = effects[len(part.slope_prior) :]
    for g in range(len(levels)):
        for d in range(outputs):
            for n in range(width):
                out[d, n] += sign * intercepts[levels[g, n], d]


@REGRESSION.declare
def backward(
    part: Predictor, by_output: Matrix, chosen: int, block: int, sign: float, sums: Matrix
) -> None:
    """Add the slopes by the effects to ``sums``, given those by ``forward``'s result."""
    columns, levels = part.columns[block], part.levels[block]
    outputs, width = by_output.shape
    for d in range(outputs):
        for j in range(len(columns)):
            total = 0.0
            for n in range(width):
                total += by_output[d, n] * columns[j, n]
            sums[chosen * len(columns) + j, d] += sign * total
    intercepts = sums[len(part.slope_prior) :]
    for g in range(len(levels)):
        for d in range(outputs):
            for n in range(width):
                intercepts[levels[g, n], d] += sign * by_output[d, n]


@inner
def _common(
    log_sd: Vector, information: Vector, effects: Vector, by_effect: Vector, by_log_sd: Vector
) -> float:
    """What makes a group's common direction standard normal, adding its slopes to the last two."""
    prior, total, mean, level = 0.0, 0.0, 0.0, 0.0
    for d in range(len(effects)):
        precision = math.exp(-2.0 * log_sd[d])
        prior, total = prior + precision, total + precision + information[d]
        mean += precision * effects[d]
        level += (precision + information[d]) * effects[d]
    mean, level = mean / prior, level / total
    for d in range(len(effects)):
        precision = math.exp(-2.0 * log_sd[d])
        by_effect[d] += mean * precision - level * (precision + information[d])
        spread = (mean - level) * (mean + level - 2.0 * effects[d]) + 1.0 / prior - 1.0 / total
        by_log_sd[d] += precision * spread
    return 0.5 * (mean * mean * prior - level * level * total + math.log(total / prior))


@REGRESSION.declare
def finish(
    part: Predictor,
    x: Vector,
    effects: Matrix,
    sums: Matrix,
    strength: float,
    out: Vector,
) -> float:
    """The log prior; its gradient goes to ``out`` with ``sums``, the slopes by the effects.

    Group intercepts keep their prior at any ``strength``, since it is part of the likelihood.
    """
    slopes, outputs, _ = part.slope_prior.shape
    value = 0.0
    for j in range(slopes):
        total = 0.0
        for d in range(outputs):
            mean, sd = part.slope_prior[j, d, 0], part.slope_prior[j, d, 1]
            term, slope = log_prior(NORMAL, mean, sd, effects[j, d])
            value += strength * term
            sums[j, d] = (sums[j, d] + strength * slope) * sd
            total += sums[j, d] if d < part.free else 0.0
        common = 0.0
        if part.free < outputs:
            common = total / (outputs + math.sqrt(outputs))
            common += sums[j, part.free] / math.sqrt(outputs)
        for d in range(part.free):
            out[part.at + j * part.free + d] = sums[j, d] - common
    first = part.at + slopes * part.free
    sds = first + len(part.grouping) * outputs
    for g in range(len(part.sd_prior)):
        for d in range(outputs):
            at = sds + g * outputs + d
            term, out[at] = log_prior(GAMMA, part.sd_prior[g, d, 0], part.sd_prior[g, d, 1], x[at])
            value += term
    for level in range(len(part.grouping)):
        if part.free < outputs:
            at, own = sds + part.grouping[level] * outputs, slopes + level
            value += _common(x[at:], part.information[level], effects[own], sums[own], out[at:])
        for d in range(outputs):
            at, effect = sds + part.grouping[level] * outputs + d, effects[slopes + level, d]
            sd = math.exp(x[at])
            shrunk = 1.0 / (1.0 + sd * sd * part.information[level, d])
            term, slope = log_prior(NORMAL, 0.0, sd, effect)
            value += term + 0.5 * math.log(shrunk)
            slope += sums[slopes + level, d]
            out[first + level * outputs + d] = slope * sd * math.sqrt(shrunk)
            out[at] += (slope * effect + 1.0) * shrunk - 1.0 - 2.0 * term
    return value
