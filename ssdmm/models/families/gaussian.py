"""Gaussian components with full covariance, on features or on log-ratios.

A component's precision matrix is ``U'U`` with ``U`` upper triangular. ``precision`` is the squared
diagonal of ``U`` and ``coupling`` the entries above it, row by row. Gamma and Normal priors on
these are Bartlett's form of a Wishart prior. The coordinates are the mean, the log precisions and
the couplings.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
from scipy import linalg

from ssdmm.models.families.base import Conjugate, Linked, Support
from ssdmm.models.kernel import KERNELS, Kernel, Spec
from ssdmm.models.priors import Resolved, Variable
from ssdmm.models.rows import Rows

# Rows of the table after those of U, and rows of the priors' arguments.
MEAN, SCALARS = -2, -1
CENTRE, SD, SHAPE, RATE = range(4)


class GaussianSpec(Spec):
    """Selects this kernel."""


class Gaussian(Conjugate):
    """Components with a ``mean``, conditional ``precision`` and ``coupling`` between columns."""

    name = "gaussian"
    support: ClassVar[Support] = "real"
    spec_type = GaussianSpec

    @cached_property
    def _above(self) -> tuple[np.ndarray, np.ndarray]:
        return np.triu_indices(self.columns, 1)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        pairs = len(self._above[0])
        return {
            "mean": Variable("Normal", "part", self.columns),
            "precision": Variable("Gamma", "part", self.columns),
        } | ({"coupling": Variable("Normal", "pair", pairs)} if pairs else {})

    def coords(self, components: int, parts: Sequence[str] | None) -> dict[str, list]:
        labels = super().coords(components, parts)
        pairs = [f"{first}, {second}" for first, second in combinations(labels["part"], 2)]
        return labels | ({"pair": pairs} if pairs else {})

    def hyper(self, priors: Resolved) -> list[np.ndarray]:
        return [*priors["mean"], *priors["precision"]]

    def complete(self, priors: Resolved) -> Resolved:
        sd = (2 * priors["precision"][1][:, self._above[1]]) ** -0.5
        return priors | ({"coupling": (np.zeros_like(sd), sd)} if sd.size else {})

    def pack(self, linked: Linked) -> np.ndarray:
        return np.concatenate([linked[name] for name in self.variables], axis=-1)

    def unpack(self, theta: np.ndarray) -> Linked:
        pieces = np.split(theta, [self.columns, 2 * self.columns], axis=-1)
        return dict(zip(self.variables, pieces, strict=False))

    def default_priors(self, values: np.ndarray, variance: np.ndarray) -> dict[str, Any]:
        # The Wishart prior weighs as much as a few rows more than there are columns.
        spare = max(2.0, self.columns / 2)
        freedom = self.columns + 1 + spare
        return {
            "mean": (values.mean(0), 2 * values.std(0)),
            "precision": ((freedom - np.arange(self.columns)) / 2, spare * variance / 2),
        }

    def start(self, values: np.ndarray, variance: np.ndarray, priors: Resolved) -> Linked:
        return self.maximise(values, np.ones(len(values)), priors)

    def maximise(self, values: np.ndarray, share: np.ndarray, priors: Resolved) -> Linked:
        count = share.sum()
        centre, sd = priors["mean"]
        mean = (share @ values + 1e-3 * centre) / (count + 1e-3)
        residual = (values - mean) * np.sqrt(share)[:, None]
        root = self._root(residual, priors)
        factor = np.sqrt(2 * priors["precision"][0] + count)[:, None] * root
        return self._linked(self._given(factor, share @ values, count, centre, sd)[0], factor)

    def conditional(
        self, values: np.ndarray, linked: Linked, priors: Resolved, rng: np.random.Generator
    ) -> Linked:
        bartlett = np.diag(np.sqrt(2 * rng.gamma(priors["precision"][0] + len(values) / 2)))
        bartlett[self._above] = rng.normal(size=len(self._above[0]))
        factor = bartlett @ self._root(values - linked["mean"], priors)
        mean, upper = self._given(factor, values.sum(0), len(values), *priors["mean"])
        noise = linalg.solve_triangular(upper, rng.normal(size=self.columns), check_finite=False)
        return self._linked(mean + noise, factor)

    def maximum_likelihood(
        self, values: np.ndarray, components: int, restarts: int, seed: int
    ) -> tuple[np.ndarray, Linked, bool]:
        from sklearn.mixture import GaussianMixture

        fit = GaussianMixture(components, n_init=restarts, tol=1e-5, max_iter=1000)
        fit.set_params(reg_covar=1e-5 * values.var(0).mean(), random_state=seed).fit(values)
        factors = np.linalg.cholesky(fit.precisions_, upper=True)
        return np.log(fit.weights_), self._linked(fit.means_, factors), fit.converged_

    def _root(self, residual: np.ndarray, priors: Resolved) -> np.ndarray:
        """Upper triangular ``R``, with ``R'R`` the inverse of the prior and observed scatter."""
        scatter = residual.T @ residual + np.diag(2 * priors["precision"][1])
        return linalg.lapack.dtrtri(np.linalg.cholesky(scatter[::-1, ::-1])[::-1, ::-1])[0]

    def _given(
        self, factor: np.ndarray, total: np.ndarray, count: float, centre: Any, sd: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean's conditional mean, and the Cholesky factor of its conditional precision."""
        precision = factor.T @ factor
        upper = np.linalg.cholesky(count * precision + np.diag(sd**-2), upper=True)
        pull = precision @ total + centre / sd**2
        return linalg.cho_solve((upper, False), pull, check_finite=False), upper

    def _linked(self, mean: np.ndarray, factor: np.ndarray) -> Linked:
        precision = 2 * np.log(np.diagonal(factor, axis1=-2, axis2=-1))
        return {"mean": mean, "precision": precision, "coupling": factor[..., *self._above]}

    def draw(self, linked: Linked, rng: np.random.Generator) -> np.ndarray:
        offset = rng.normal(size=linked["mean"].shape)
        for d in reversed(range(self.columns)):
            if d < self.columns - 1:
                coupling = linked["coupling"][:, self._above[0] == d]
                offset[:, d] -= (coupling * offset[:, d + 1 :]).sum(1)
            offset[:, d] *= np.exp(-linked["precision"][:, d] / 2)
        return linked["mean"] + offset

    def typical(self, linked: Linked) -> np.ndarray:
        return linked["mean"]

    def observe(self, parameters: dict[str, Any], values: np.ndarray, dims: Any) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        factor = pt.sqrt(parameters["precision"])[..., None] * np.eye(self.columns)
        if "coupling" in parameters:
            factor = factor[:, *self._above].set(parameters["coupling"])
        components = pm.MvNormal.dist(parameters["mean"], tau=factor.mT @ factor)
        pm.Mixture("y", parameters["weights"], components, observed=values, dims=dims)


class LogisticNormal(Gaussian):
    """Gaussian components on the isometric log-ratios of a composition."""

    name = "logistic-normal"
    support = "logratio"


def prepare(spec: Spec, states: np.ndarray, theta: np.ndarray) -> np.ndarray:
    columns = states.shape[1]
    table = np.zeros((columns + 2, columns))
    at = 2 * columns
    for i in range(columns):
        table[MEAN, i] = theta[i]
        table[i, i] = math.exp(0.5 * theta[columns + i])
        table[SCALARS, 0] += 0.5 * (theta[columns + i] - math.log(2 * math.pi))
        for j in range(i + 1, columns):
            table[i, j] = theta[at]
            at += 1
    return table


def log_prior(spec: Spec, k: int, table: np.ndarray, strength: float) -> float:
    hyper, columns, value = spec.hyper[k], table.shape[1], 0.0
    for i in range(columns):
        value -= 0.5 * ((table[MEAN, i] - hyper[CENTRE, i]) / hyper[SD, i]) ** 2
        value += 2.0 * hyper[SHAPE, i] * math.log(table[i, i])
        for j in range(i, columns):
            value -= hyper[RATE, j] * table[i, j] ** 2
    return strength * value


def forward(
    spec: Spec, table: np.ndarray, rows: Rows, block: int, out: np.ndarray, scratch: np.ndarray
) -> None:
    columns, width = table.shape[1], len(out)
    standard = np.dot(table[:columns], rows.values[block])
    for n in range(width):
        out[n] = table[SCALARS, 0]
    for i in range(columns):
        shift = 0.0
        for j in range(columns):
            shift += table[i, j] * table[MEAN, j]
        for n in range(width):
            scratch[i, n] = standard[i, n] - shift
            out[n] -= 0.5 * scratch[i, n] ** 2


def backward(
    spec: Spec,
    table: np.ndarray,
    rows: Rows,
    block: int,
    share: np.ndarray,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    columns, width = table.shape[1], len(share)
    for n in range(width):
        sums[SCALARS, 0] += share[n]
    for i in range(columns):
        total = 0.0
        for n in range(width):
            scratch[i, n] *= share[n]
            total += scratch[i, n]
        sums[MEAN, i] += total
    products = np.dot(scratch[:columns], rows.values[block].T)
    for i in range(columns):
        for j in range(columns):
            sums[i, j] += products[i, j]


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
    at = 2 * columns
    for i in range(columns):
        out[i] -= strength * (table[MEAN, i] - hyper[CENTRE, i]) / hyper[SD, i] ** 2
        for j in range(i, columns):
            out[j] += sums[MEAN, i] * table[i, j]
            slope = sums[MEAN, i] * table[MEAN, j] - sums[i, j]
            slope -= 2.0 * strength * hyper[RATE, j] * table[i, j]
            if j == i:
                out[columns + i] = 0.5 * (sums[SCALARS, 0] + slope * table[i, i])
                out[columns + i] += strength * hyper[SHAPE, i]
            else:
                out[at] = slope
                at += 1


KERNELS[GaussianSpec] = Kernel(prepare, log_prior, forward, backward, gradient)
