"""The SSD with a matrix in place of its scale, in the limit of large shapes.

There the log-ratios are normal, or Student with heavy tails. That limit is the one form of the
matrix SSD in which any subset of the parts stays in the family, so blanks and zeros are exact.

Each precision matrix is Wishart about a common one, which is itself Wishart about independent
parts (Richardson and Green, "On Bayesian analysis of mixtures with an unknown number of
components"). The common matrix integrates out, and leaves a prior that does not depend on the
order of the parts and has a power law's tail, so that it admits very thin clusters.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special, stats

from ssdmm.models.families.centred import Centred
from ssdmm.models.families.elliptical import Elliptical, precision_factor
from ssdmm.models.kernels import censored_elliptical, laws
from ssdmm.models.maps import close_logs
from ssdmm.models.priors import Linked, Parameter, Resolved, broadcast_prior, describe_prior
from ssdmm.models.sample import Sample


@dataclass(frozen=True)
class Correlated(Elliptical, Centred):
    """Components with a ``centre`` and a covariance of log-ratios, their own or ``common``."""

    censoring: ClassVar[Any] = censored_elliptical

    @cached_property
    def basis(self) -> np.ndarray:
        return np.eye(self.columns)[:-1] - np.eye(self.columns)[-1]

    @cached_property
    def own(self) -> dict[str, Parameter]:
        every = {
            "centre": Parameter("ZeroSumNormal", {"part": self.columns}),
            "precision": Parameter("Positive", {"ratio": self.rank}),
            "coupling": Parameter("Real", {"pair": len(self.above[0])}),
        } | ({"dof": Parameter("Gamma", {})} if self.heavy else {})
        return {name: law for name, law in every.items() if all(law.shape)}

    @property
    def shared(self) -> tuple[str, ...]:
        return tuple(name for name in ("precision", "coupling") if self.common and name in self.own)

    @property
    def _matrices(self) -> int:
        return 1 if self.common else self.components

    def coords(self, parts: list[str]) -> dict[str, list]:
        ratios = [f"{name}/{parts[-1]}" for name in parts[:-1]]
        return super().coords(parts) | {"ratio": ratios} | self.pairs(ratios)

    def default_priors(self, sample: Sample, variance: np.ndarray) -> dict[str, Any]:
        covariance = variance, max(2.0, self.rank / 2)
        return super().default_priors(sample, variance) | {"covariance": covariance}

    def resolve(self, given: dict[str, Any]) -> Resolved:
        shapes = {"variance": (self.columns,), "rows": ()}
        covariance = broadcast_prior("prior on covariance", given["covariance"], shapes)
        return super().resolve(given) | {"covariance": covariance}

    def prior_rows(self, priors: Resolved) -> float:
        return self.rank + 1 + float(priors["covariance"][1])

    def _hyperprior(self, priors: Resolved) -> tuple[float, np.ndarray]:
        """The degrees of freedom and scale of the Wishart prior on the common matrix."""
        weakest, independent = self.rank + 1.0, self.basis * priors["covariance"][0] @ self.basis.T
        return weakest, independent * self.prior_rows(priors) / weakest

    def _joint(self, priors: Resolved) -> tuple[np.ndarray, np.ndarray, float, float]:
        """The prior is ``constant * prod(precision**(shape - 1)) * |floor + sum(U'U)|**-power``."""
        rows, (weakest, scale) = self.prior_rows(priors), self._hyperprior(priors)
        power = (self._matrices * rows + weakest) / 2
        constant = (
            special.multigammaln(power, self.rank) - weakest / 2 * np.linalg.slogdet(scale)[1]
        )
        constant -= self._matrices * special.multigammaln(rows / 2, self.rank)
        constant -= special.multigammaln(weakest / 2, self.rank)
        return (rows - np.arange(self.rank)) / 2, np.linalg.inv(scale), power, constant

    def laws(self, priors: Resolved) -> dict[str, tuple[int, tuple[np.ndarray, ...]]]:
        shape = self._joint(priors)[0]
        return super().laws(priors) | {"precision": (laws.GAMMA, (shape, 0 * shape))}

    def options(self, priors: Resolved) -> tuple[list[int], np.ndarray]:
        _, floor, power, _ = self._joint(priors)
        return super().options(priors)[0], np.vstack([floor, np.full(self.rank, 2 * power)])

    def log_constant(self, priors: Resolved) -> float:
        return super().log_constant(priors) + self._joint(priors)[3]

    def describe(self, priors: Resolved) -> dict[str, str]:
        arguments = dict(zip(("variance", "rows"), priors["covariance"], strict=True))
        return super().describe(priors) | {"covariance": describe_prior("Wishart", arguments)}

    def declare(self, priors: Resolved) -> dict[str, Any]:
        import pymc as pm
        import pytensor.tensor as pt

        found = super().declare(priors)
        shape, floor, power, constant = self._joint(priors)
        factor = self.factor_tensor(found).reshape((-1, self.rank))
        lower = pt.linalg.cholesky(floor + factor.T @ factor)
        joint = ((shape - 1) * pt.log(found["precision"])).sum() + constant
        pm.Potential("covariance_prior", joint - 2 * power * pt.log(pt.diag(lower)).sum())
        return found

    def _with_factors(self, linked: Linked, factors: np.ndarray) -> Linked:
        found = self.from_factor(factors[..., 0, :, :] if self.common else factors)
        return {name: (linked | found)[name] for name in self.own}

    def centre(self, priors: Resolved) -> Linked:
        factor = precision_factor(self.basis * priors["covariance"][0] @ self.basis.T)
        return self._with_factors(super().centre(priors), np.stack([factor] * self._matrices))

    def draw_prior(
        self, priors: Resolved, rng: np.random.Generator, leading: tuple[int, ...]
    ) -> Linked:
        count, matrix = int(np.prod(leading)), (self.rank, self.rank)
        common = stats.wishart.rvs(*self._hyperprior(priors), count, rng).reshape(count, *matrix)
        bartlett = np.triu(rng.normal(size=(count, self._matrices, *matrix)), 1)
        squares = 2 * rng.gamma(self._joint(priors)[0], size=bartlett.shape[:-1])
        bartlett += np.sqrt(squares)[..., None] * np.eye(self.rank)
        factors = bartlett @ np.array([precision_factor(one) for one in common])[:, None]
        linked = super().draw_prior(priors, rng, leading)
        return self._with_factors(linked, factors.reshape(*leading, -1, *matrix))

    def estimate(self, values: np.ndarray, variance: np.ndarray, priors: Resolved) -> Linked:
        mean, deviations = self.deviations(values)
        ratios = deviations @ self.basis.T
        return {"centre": mean - mean.mean(), "scatter": ratios.T @ ratios}

    def start(
        self, values: np.ndarray, labels: np.ndarray, variance: np.ndarray, priors: Resolved
    ) -> Linked:
        linked, rows = self.centre(priors), self.prior_rows(priors)
        linked["centre"] = linked["centre"].copy()
        counts = np.bincount(labels[labels >= 0], minlength=self.components)
        scatter = np.zeros((self.components, self.rank, self.rank))
        for k in np.flatnonzero(counts):
            found = self.estimate(values[labels == k], variance, priors)
            linked["centre"][k], scatter[k] = found["centre"], found["scatter"]
        pooled = (scatter.sum(0) + self.basis * variance @ self.basis.T) / (counts.sum() + 1)
        own = (scatter + rows * pooled) / (counts + rows)[:, None, None]
        factors = np.array([precision_factor(one) for one in ([pooled] if self.common else own)])
        return self._with_factors(linked, factors)

    def precision_matrix(self, linked: Linked) -> np.ndarray:
        root = self.factor(linked) @ self.basis
        return root.mT @ root

    def precision_tensor(self, parameters: dict[str, Any]) -> Any:
        root = self.factor_tensor(parameters) @ self.basis
        return root.mT @ root

    def draw(self, linked: Linked, rng: np.random.Generator) -> np.ndarray:
        return close_logs(linked["centre"] + np.insert(self.noise(linked, rng), self.rank, 0, 1))
