"""What the SSD's correlated forms share: a centre of log-ratios, and a choice of tails."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from ssdmm.errors import InputError
from ssdmm.models.completion import complete_normals
from ssdmm.models.families.base import OnSimplex
from ssdmm.models.maps import close_logs
from ssdmm.models.priors import Linked, Resolved, broadcast_prior
from ssdmm.models.sample import Sample

# The prior on Student's degrees of freedom of Juarez and Steel, "Model-based clustering of
# non-Gaussian panel data based on skew-t distributions".
_DOF = 2.0, 0.1


@dataclass(frozen=True)
class Centred(OnSimplex):
    """Normal or ``heavy`` log-ratios about a ``centre``, with their own or a ``common`` spread."""

    common: bool = False
    heavy: bool = False

    name = "ssd"

    @property
    def separable(self) -> bool:
        return False

    def default_priors(self, sample: Sample, variance: np.ndarray) -> dict[str, Any]:
        mean, deviations = self.deviations(sample.values)
        sd = 2 * np.sqrt(max(deviations.var(0).mean(), variance.mean()))
        return {"centre": (mean, sd)} | ({"dof": _DOF} if self.heavy else {})

    def resolve(self, given: dict[str, Any]) -> Resolved:
        shape = dict.fromkeys(("mean", "sd"), self.parameters["centre"].shape)
        mean, sd = broadcast_prior("Normal prior on centre", given["centre"], shape)
        if np.ptp(sd, axis=-1).any():
            raise InputError("The prior on centre takes the same sd for every part.")
        centre = mean - mean.mean(-1, keepdims=True), sd
        return super().resolve(given | {"centre": (0.0, sd)}) | {"centre": centre}

    def log_constant(self, priors: Resolved) -> float:
        centring = self.components * np.log(self.columns) / 2
        return super().log_constant(priors) + centring

    def declare(self, priors: Resolved) -> dict[str, Any]:
        import pymc as pm

        found, (mean, sd) = super().declare(priors), priors["centre"]
        # PyMC's zero-sum normal has no mean, so this term moves it there.
        pm.Potential("centre_prior", ((found["centre"] - mean / 2) * mean / sd**2).sum())
        return found

    @abstractmethod
    def precision_matrix(self, linked: Linked) -> np.ndarray:
        """The precision of the log parts, which is zero along their common level."""

    @abstractmethod
    def precision_tensor(self, parameters: dict[str, Any]) -> Any:
        """The same in PyTensor."""

    def log_below(
        self, parameters: dict[str, Any], values: Any, present: np.ndarray, below: np.ndarray
    ) -> Any:
        from ssdmm.models.censored_laws import normals_below

        precision = self.precision_tensor(parameters) * np.ones((self.components, 1, 1))
        deviations = values - parameters["centre"]
        return normals_below(deviations, precision, parameters.get("dof"), present, below)

    def complete(
        self, linked: Linked, which: np.ndarray, rows: Sample, rng: np.random.Generator
    ) -> np.ndarray:
        centre, dof = linked["centre"][which], np.exp(linked["dof"][which]) if self.heavy else None

        def precision(at: int) -> np.ndarray:
            return self.precision_matrix({name: array[at] for name, array in linked.items()})

        return complete_normals(centre, precision, dof, which, rows, rng)

    def typical(self, linked: Linked) -> np.ndarray:
        return close_logs(linked["centre"])
