"""Gaussian components with full covariance, on features or on log-ratios.

Gamma and Normal priors on ``precision`` and ``coupling`` are Bartlett's form of a Wishart prior.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import linalg

from ssdmm.models.families.base import Support
from ssdmm.models.families.elliptical import Elliptical, precision_factor
from ssdmm.models.priors import Linked, Parameter, Resolved
from ssdmm.models.sample import Sample


@dataclass(frozen=True)
class Gaussian(Elliptical):
    """Components with a ``mean``, conditional ``precision`` and ``coupling`` between columns."""

    name = "gaussian"
    support: ClassVar[Support] = "real"
    conjugate = True

    @cached_property
    def basis(self) -> np.ndarray:
        return np.eye(self.columns)

    @cached_property
    def own(self) -> dict[str, Parameter]:
        by_part, pairs = {"part": self.columns}, len(self.above[0])
        return {"mean": Parameter("Normal", by_part), "precision": Parameter("Gamma", by_part)} | (
            {"coupling": Parameter("Normal", {"pair": pairs})} if pairs else {}
        )

    def coords(self, parts: list[str]) -> dict[str, list]:
        return super().coords(parts) | self.pairs(parts)

    def prior_rows(self, priors: Resolved) -> float:
        return max(2 * priors["precision"][0].max(), self.columns)

    def default_priors(self, sample: Sample, variance: np.ndarray) -> dict[str, Any]:
        # The Wishart prior weighs as much as a few rows more than there are columns.
        spare = max(2.0, self.columns / 2)
        freedom = self.columns + 1 + spare
        return {
            "mean": (sample.values.mean(0), 2 * sample.values.std(0)),
            "precision": ((freedom - np.arange(self.columns)) / 2, spare * variance / 2),
        }

    def resolve(self, given: dict[str, Any]) -> Resolved:
        rate = self.parameters["precision"].resolve("precision", given["precision"])[1]
        return super().resolve(given | {"coupling": (0.0, (2 * rate[:, self.above[1]]) ** -0.5)})

    def estimate(self, values: np.ndarray, variance: np.ndarray, priors: Resolved) -> Linked:
        root = self._root(values - values.mean(0), priors)
        factor = np.sqrt(2 * priors["precision"][0] + len(values))[:, None] * root
        return {"mean": self._given(factor, values, priors)[0], **self.from_factor(factor)}

    def conditional(
        self, values: np.ndarray, theta: np.ndarray, priors: Resolved, rng: np.random.Generator
    ) -> np.ndarray:
        bartlett = np.diag(np.sqrt(2 * rng.gamma(priors["precision"][0] + len(values) / 2)))
        bartlett[self.above] = rng.normal(size=len(self.above[0]))
        factor = bartlett @ self._root(values - theta[: self.columns], priors)
        mean, upper = self._given(factor, values, priors)
        noise = linalg.solve_triangular(upper, rng.normal(size=self.columns), check_finite=False)
        return self.to_theta({"mean": mean + noise, **self.from_factor(factor)})

    def _root(self, residual: np.ndarray, priors: Resolved) -> np.ndarray:
        """Upper triangular ``R``, with ``R'R`` the inverse of the prior and observed scatter."""
        return precision_factor(residual.T @ residual + np.diag(2 * priors["precision"][1]))

    def _given(
        self, factor: np.ndarray, values: np.ndarray, priors: Resolved
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean's conditional mean, and the Cholesky factor of its conditional precision."""
        precision, (centre, sd) = factor.T @ factor, priors["mean"]
        upper = np.linalg.cholesky(len(values) * precision + np.diag(sd**-2), upper=True)
        pull = precision @ values.sum(0) + centre / sd**2
        return linalg.cho_solve((upper, False), pull, check_finite=False), upper

    def draw(self, linked: Linked, rng: np.random.Generator) -> np.ndarray:
        return linked["mean"] + self.noise(linked, rng)

    def typical(self, linked: Linked) -> np.ndarray:
        return linked["mean"]


@dataclass(frozen=True)
class LogisticNormal(Gaussian):
    """Gaussian components on the isometric log-ratios of a composition."""

    name = "logistic-normal"
    support = "logratio"
