"""What the families with a covariance matrix have in common.

A component's precision matrix is ``U'U`` with ``U`` upper triangular. ``precision`` is the squared
diagonal of ``U`` and ``coupling`` the entries above it, row by row: Bartlett's decomposition.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import linalg, special

from ssdmm.models.families.base import Family
from ssdmm.models.kernels import elliptical
from ssdmm.models.part import Block
from ssdmm.models.priors import Linked, Resolved, log_gamma_draws


@dataclass(frozen=True)
class Elliptical(Family):
    """Normal or, with ``dof``, Student components. The first of ``own`` is their mean."""

    kernels = (elliptical,)

    @property
    @abstractmethod
    def basis(self) -> np.ndarray:
        """The matrix from columns to the variables that ``U`` acts on."""

    @abstractmethod
    def prior_rows(self, priors: Resolved) -> float:
        """The degrees of freedom of the Wishart prior on one precision matrix."""

    @property
    def rank(self) -> int:
        """The size of ``U``."""
        return len(self.basis)

    @property
    def work(self) -> float:
        return self.columns * (0.5 + self.columns / 12)

    @cached_property
    def above(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of the couplings."""
        return np.triu_indices(self.rank, 1)

    @property
    def _mean(self) -> str:
        return next(iter(self.own))

    def options(self, priors: Resolved) -> tuple[list[int], np.ndarray]:
        flags = [self.columns - self.rank, "dof" in self.own, bool(self.shared)]
        return flags, np.zeros((0, 0))

    def pairs(self, names: list[str]) -> dict[str, list]:
        """Labels for the couplings between these variables."""
        pairs = [f"{first}, {second}" for first, second in combinations(names, 2)]
        return {"pair": pairs} if pairs else {}

    def to_theta(self, linked: Linked) -> np.ndarray:
        pieces = [linked[self._mean][..., : self.rank], linked["precision"]]
        if "coupling" in self.own:
            pieces.append(linked["coupling"] * np.exp(-linked["precision"] / 2)[..., self.above[0]])
        if "dof" in self.own:
            pieces.append(linked["dof"][..., None])
        return np.concatenate(pieces, axis=-1)

    def from_theta(self, theta: np.ndarray) -> Linked:
        ends = np.cumsum([self.rank, self.rank, len(self.above[0])])
        mean, precision, slopes, _ = np.split(theta, ends, axis=-1)
        if self.rank < self.columns:
            mean = np.concatenate([mean, -mean.sum(-1, keepdims=True)], axis=-1)
        coupling = slopes * np.exp(precision / 2)[..., self.above[0]]
        every = {self._mean: mean, "precision": precision, "coupling": coupling}
        return {name: every.get(name, theta[..., -1]) for name in self.own}

    def factor(self, linked: Linked) -> np.ndarray:
        """``U``, after any leading axes."""
        factor = np.exp(linked["precision"] / 2)[..., None] * np.eye(self.rank)
        factor[..., *self.above] = linked.get("coupling", 0.0)
        return factor

    def from_factor(self, factor: np.ndarray) -> Linked:
        """The inverse of ``factor``."""
        precision = 2 * np.log(np.diagonal(factor, axis1=-2, axis2=-1))
        return {"precision": precision, "coupling": factor[..., *self.above]}

    def noise(self, linked: Linked, rng: np.random.Generator) -> np.ndarray:
        """One deviation from the mean, in the ``basis``, for each set of parameters."""
        offset = rng.normal(size=linked["precision"].shape)
        for d in reversed(range(self.rank)):
            if d < self.rank - 1:
                coupling = linked["coupling"][:, self.above[0] == d]
                offset[:, d] -= (coupling * offset[:, d + 1 :]).sum(1)
            offset[:, d] *= np.exp(-linked["precision"][:, d] / 2)
        return offset * student_scale(linked, rng)

    def roots(self, coordinates: np.ndarray, counts: np.ndarray, priors: Resolved) -> list[Block]:
        # Each row of U is a regression on the later variables, whose own precision matrix, and so
        # the covariance of its coefficients, has the rest of U for a root.
        linked, rank = self.from_theta(coordinates[self.places]), self.rank
        factors, blocks = self.factor(linked), []
        centring = self.basis[:, :rank] - self.basis[:, rank:].sum(1, keepdims=True)
        starts = 2 * rank + np.searchsorted(self.above[0], np.arange(rank + 1))
        for k, (factor, places) in enumerate(zip(factors, self.places, strict=True)):
            pull = priors[self._mean][1][k, :rank] ** -2
            stacked = np.vstack([np.sqrt(counts[k]) * factor @ centring, np.diag(np.sqrt(pull))])
            blocks.append((places[:rank], invert_upper(np.linalg.qr(stacked, "r")).T))
            if "dof" in self.own:
                blocks.append((places[-1:], dof_sd(linked["dof"][k], rank, counts[k])))
            if k and self.shared:
                continue
            rows = (counts.sum() if self.shared else counts[k]) + self.prior_rows(priors)
            freedom = rows - np.arange(rank)
            blocks.append((places[rank : 2 * rank], np.sqrt(2 / freedom)))
            for i, scale in enumerate((np.diag(factor) * np.sqrt(freedom))[:-1].tolist()):
                blocks.append((places[starts[i] : starts[i + 1]], factor[i + 1 :, i + 1 :] / scale))
        return blocks

    def factor_tensor(self, parameters: dict[str, Any]) -> Any:
        """``U`` in PyTensor."""
        import pytensor.tensor as pt

        factor = pt.sqrt(parameters["precision"])[..., None] * np.eye(self.rank)
        return factor[..., *self.above].set(parameters["coupling"]) if self.rank > 1 else factor

    def log_density(self, parameters: dict[str, Any], values: Any, present: np.ndarray) -> Any:
        import pytensor.tensor as pt

        shape = self.components, self.rank, self.rank
        factor = pt.broadcast_to(self.factor_tensor(parameters), shape)
        root = pt.linalg.solve_triangular(factor, pt.eye(self.rank), lower=False, b_ndim=2)
        root = np.eye(self.columns, self.rank) @ root
        law = parameters[self._mean], root @ root.mT, parameters.get("dof")
        return by_pattern(*law, values, present, self.rank < self.columns)


def by_pattern(
    mean: Any, covariance: Any, dof: Any, values: Any, present: np.ndarray, ratios: bool
) -> Any:
    """PyMC's normal or Student log density of the present columns, or of their ``ratios``."""
    import pymc as pm
    import pytensor.tensor as pt

    total = pt.zeros((len(present), mean.shape[0]))
    patterns, which = np.unique(present, axis=0, return_inverse=True)
    for at, pattern in enumerate(patterns):
        rows, basis = np.flatnonzero(which.ravel() == at), np.eye(len(pattern))[pattern]
        if len(basis := basis[:-1] - basis[-1] if ratios else basis):
            centre, scale = mean @ basis.T, basis @ covariance @ basis.T
            law = (
                pm.MvNormal.dist(centre, scale)
                if dof is None
                else pm.MvStudentT.dist(dof, mu=centre, scale=scale)
            )
            total = total[rows].set(pm.logp(law, values[rows] @ basis.T))
    return total


def student_scale(linked: Linked, rng: np.random.Generator) -> np.ndarray | float:
    """What turns a normal row into a Student one, for each set of parameters with a ``dof``."""
    if "dof" not in linked:
        return 1.0
    half = np.exp(linked["dof"]) / 2
    logs = (np.log(half) - log_gamma_draws(half, rng)) / 2
    return np.exp(np.minimum(logs, 30.0))[:, None]  # With next to no dof, it would overflow.


def invert_upper(upper: np.ndarray) -> np.ndarray:
    """The inverse of an upper triangular matrix."""
    return linalg.lapack.dtrtri(upper)[0]


def precision_factor(covariance: np.ndarray) -> np.ndarray:
    """Upper triangular ``U``, with ``U'U`` the inverse of a covariance matrix."""
    return invert_upper(np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1])


def dof_sd(log_dof: float, rank: int, rows: float) -> np.ndarray:
    """The SD of ``log dof``, from the information in Lange, Little and Taylor (1989)."""
    dof = np.exp(min(log_dof, 7.0))
    curvature = (special.zeta(2, dof / 2) - special.zeta(2, (dof + rank) / 2)) / 4
    each = dof**2 * curvature - dof * rank * (dof + rank + 4) / (
        2 * (dof + rank) * (dof + rank + 2)
    )
    return np.full(1, (each * rows + 2) ** -0.5)  # The prior's share is about its shape.
