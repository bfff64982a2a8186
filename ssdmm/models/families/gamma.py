"""Components of independent Gamma variables; the coordinates are log shapes, then log means."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from ssdmm.models.compiled import digamma
from ssdmm.models.families.base import Family, Linked
from ssdmm.models.kernel import KERNELS, LARGEST_TERM, Kernel, Spec
from ssdmm.models.priors import Resolved, Variable, log_gamma_draws
from ssdmm.models.rows import Rows, pack

SHAPE, RATE, LOG_SHAPE, LOG_RATE, CONSTANT = range(5)
LOGS, VALUES, COUNT = range(3)


class GammaSpec(Spec):
    """Selects this kernel."""


class Gamma(Family):
    """Components with a shape ``alpha`` and a ``rate`` for each column."""

    name = "gamma"
    support = "positive"
    spec_type = GammaSpec

    @cached_property
    def variables(self) -> dict[str, Variable]:
        return dict.fromkeys(("alpha", "rate"), Variable("Gamma", "part", self.columns))

    def rows(self, values: np.ndarray) -> Rows:
        return pack(np.hstack([values, np.exp(values)]))

    def hyper(self, priors: Resolved) -> list[np.ndarray]:
        return [*priors["alpha"], *priors["rate"]]

    def pack(self, linked: Linked) -> np.ndarray:
        return np.concatenate([linked["alpha"], linked["alpha"] - linked["rate"]], axis=-1)

    def unpack(self, theta: np.ndarray) -> Linked:
        log_shape, log_mean = np.split(theta, 2, axis=-1)
        return {"alpha": log_shape, "rate": log_shape - log_mean}

    def default_priors(self, values: np.ndarray, variance: np.ndarray) -> dict[str, Any]:
        shape = 3 * (1 / variance + 0.5)
        small = np.exp(np.quantile(values, 0.1, axis=0))
        return {"alpha": (1.0, 1 / shape), "rate": (0.5, 0.5 * small / shape)}

    def start(self, values: np.ndarray, variance: np.ndarray, priors: Resolved) -> Linked:
        _, squares, freedom = self.moments(values)
        log_shape = np.log((freedom + 2) / (squares + 2 * variance) + 0.5)
        return {"alpha": log_shape, "rate": log_shape - np.log(np.exp(values).mean(0))}

    def draw(self, linked: Linked, rng: np.random.Generator) -> np.ndarray:
        return log_gamma_draws(np.exp(linked["alpha"]), rng) - linked["rate"]

    def typical(self, linked: Linked) -> np.ndarray:
        return linked["alpha"] - linked["rate"]

    def observe(self, parameters: dict[str, Any], values: np.ndarray, dims: Any) -> None:
        import pymc as pm

        def log_density(value: Any, shape: Any, rate: Any) -> Any:
            return pm.logp(pm.Gamma.dist(shape, rate), value).sum(-1)

        def random(shape: Any, rate: Any, rng: np.random.Generator, size: Any) -> np.ndarray:
            return rng.gamma(shape, 1 / rate, None if size is None else (*size, shape.shape[-1]))

        arguments = parameters["alpha"], parameters["rate"]
        components = pm.CustomDist.dist(
            *arguments, logp=log_density, random=random, signature="(d),(d)->(d)"
        )
        pm.Mixture("y", parameters["weights"], components, observed=np.exp(values), dims=dims)


def prepare(spec: Spec, states: np.ndarray, theta: np.ndarray) -> np.ndarray:
    columns = len(theta) // 2
    table = np.zeros((5, columns))
    for d in range(columns):
        log_shape, log_rate = theta[d], theta[d] - theta[columns + d]
        shape = math.exp(log_shape)
        table[LOG_SHAPE, d], table[LOG_RATE, d] = log_shape, log_rate
        table[SHAPE, d], table[RATE, d] = shape, math.exp(log_rate)
        table[CONSTANT, 0] += shape * log_rate - math.lgamma(shape)
    return table


def log_prior(spec: Spec, k: int, table: np.ndarray, strength: float) -> float:
    hyper, value = spec.hyper[k], 0.0
    for d in range(table.shape[1]):
        value += strength * (hyper[0, d] * table[LOG_SHAPE, d] - hyper[1, d] * table[SHAPE, d])
        value += strength * (hyper[2, d] * table[LOG_RATE, d] - hyper[3, d] * table[RATE, d])
        value -= spec.floor[d] * table[SHAPE, d]
        if table[SHAPE, d] * (abs(table[LOG_SHAPE, d]) + abs(table[LOG_RATE, d])) > LARGEST_TERM:
            return -np.inf
    return value


def forward(
    spec: Spec, table: np.ndarray, rows: Rows, block: int, out: np.ndarray, scratch: np.ndarray
) -> None:
    values, columns = rows.values[block], table.shape[1]
    for n in range(len(out)):
        out[n] = table[CONSTANT, 0]
    for d in range(columns):
        shape, rate = table[SHAPE, d], table[RATE, d]
        for n in range(len(out)):
            out[n] += shape * values[d, n] - rate * values[columns + d, n]


def backward(
    spec: Spec,
    table: np.ndarray,
    rows: Rows,
    block: int,
    share: np.ndarray,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    values, columns = rows.values[block], table.shape[1]
    for d in range(columns):
        logs, plain, count = 0.0, 0.0, 0.0
        for n in range(len(share)):
            logs += share[n] * values[d, n]
            plain += share[n] * values[columns + d, n]
            count += share[n]
        sums[LOGS, d] += logs
        sums[VALUES, d] += plain
        sums[COUNT, d] += count


def gradient(
    spec: Spec,
    k: int,
    states: np.ndarray,
    table: np.ndarray,
    sums: np.ndarray,
    strength: float,
    out: np.ndarray,
) -> None:
    hyper, columns = spec.hyper[k], table.shape[1]
    for d in range(columns):
        shape, rate, count = table[SHAPE, d], table[RATE, d], sums[COUNT, d]
        d_shape = shape * (sums[LOGS, d] + count * (table[LOG_RATE, d] - digamma(shape)))
        d_shape += strength * (hyper[0, d] - hyper[1, d] * shape) - spec.floor[d] * shape
        d_rate = count * shape - rate * sums[VALUES, d]
        d_rate += strength * (hyper[2, d] - hyper[3, d] * rate)
        out[d], out[columns + d] = d_shape + d_rate, -d_rate


KERNELS[GammaSpec] = Kernel(prepare, log_prior, forward, backward, gradient)
