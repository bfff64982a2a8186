"""The shifted-scaled Dirichlet family, the two that pin some of it, and its heavy-tailed form."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special

from ssdmm.models.completion import complete_gammas
from ssdmm.models.families.base import OnSimplex
from ssdmm.models.kernels import censored_dirichlet, dirichlet, scales
from ssdmm.models.kernels.dirichlet import OFFSET
from ssdmm.models.maps import close_logs
from ssdmm.models.priors import Linked, Parameter, Resolved, log_gamma_draws
from ssdmm.models.sample import Sample

# Gauss's five-point rule for the standardised log scale of Student's law with four degrees of
# freedom, minus the logarithm of a Gamma(2) variable. Its long upper tail takes in the far rows
# that a normal's five nodes would leave to a component of their own.
_NODES = np.array([-1.557, -0.393, 1.099, 3.241, 6.639])
_CHANCES = np.array([0.12091, 0.55664, 0.29821, 0.02405, 0.00019])


@dataclass(frozen=True)
class ShiftedScaled(OnSimplex):
    """Components with shapes ``alpha``, a location ``lam`` and a scale ``a``."""

    name = "ssd"
    kernels: ClassVar[tuple] = (dirichlet,)
    censoring: ClassVar[Any] = censored_dirichlet
    free: ClassVar[tuple[str, ...]] = ("alpha", "lam", "a")

    @cached_property
    def own(self) -> dict[str, Parameter]:
        by_part = {"part": self.columns}
        every = {"alpha": Parameter("Gamma", by_part), "lam": Parameter("Dirichlet", by_part)}
        return {name: every.get(name, Parameter("Gamma", {})) for name in self.free}

    @property
    def entries(self) -> dict[str, int]:
        return {"alpha": self.columns, "lam": self.columns, "a": 1} | super().entries

    def options(self, priors: Resolved) -> tuple[list[int], np.ndarray]:
        return ["lam" in self.free, "a" in self.free], np.zeros((0, 0))

    def log_constant(self, priors: Resolved) -> float:
        centring = self.components * np.log(self.columns) * ("lam" in self.free)  # of mu
        return super().log_constant(priors) + centring

    def to_theta(self, linked: Linked) -> np.ndarray:
        log_a = linked["a"][..., None] if "a" in self.free else np.zeros(1)
        pieces = [linked["alpha"] - 2 * log_a]
        if "lam" in self.free:
            mu = linked["lam"] + _shift(linked["alpha"], log_a)
            pieces.append((mu - mu.mean(-1, keepdims=True))[..., :-1])
        return np.concatenate(pieces + [linked[name][..., None] for name in self.free[2:]], -1)

    def from_theta(self, theta: np.ndarray) -> Linked:
        parts = self.columns
        linked = {name: theta[..., 2 * parts - 1 + i] for i, name in enumerate(self.free[2:])}
        log_a = linked["a"][..., None] if "a" in self.free else np.zeros(1)
        linked["alpha"] = theta[..., :parts] + 2 * log_a
        if "lam" in self.free:
            mu = theta[..., parts : 2 * parts - 1]
            mu = np.concatenate([mu, -mu.sum(-1, keepdims=True)], axis=-1)
            linked["lam"] = close_logs(mu - _shift(linked["alpha"], log_a))
        return {name: linked[name] for name in self.free}

    def default_priors(self, sample: Sample, variance: np.ndarray) -> dict[str, Any]:
        shape, mean = 1.0, 3 * self._typical_alpha(sample.values, variance)
        if "a" in self.free:
            # The data say little along the ridge of alpha and a, and every part's prior pulls
            # along it. So the pulls are kept small in sum, and balance where a is one.
            shape, mean = float(np.clip(4.5 / self.columns, 0.5, 1.5)), mean / 3
        # A spread of 0.4 gives about the tails of Student's law with four degrees of freedom.
        every = {"alpha": (shape, shape / mean), "lam": 1.0, "a": (2.0, 2.0), "spread": (2.0, 5.0)}
        return {name: every[name] for name in self.free}

    def _typical_alpha(self, values: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return 1 / variance + 0.5  # Inverts the trigamma function, nearly.

    def estimate(self, values: np.ndarray, variance: np.ndarray, priors: Resolved) -> Linked:
        mean, squares, freedom = self.moments(values)
        alpha = self._typical_alpha(mean[None], (squares + 2 * variance) / (freedom + 2))
        lam = close_logs(mean - special.digamma(alpha))
        return {"alpha": np.log(alpha), "lam": lam, "a": np.zeros(())}

    def draw(self, linked: Linked, rng: np.random.Generator) -> np.ndarray:
        logs = log_gamma_draws(np.exp(linked["alpha"]), rng)
        return self.typical(linked | {"alpha": logs})

    def typical(self, linked: Linked) -> np.ndarray:
        """The mode of the log-ratios."""
        scale = np.exp(linked.get("a", np.zeros(1)))[..., None]
        return close_logs(linked.get("lam", 0.0) + scale * linked["alpha"])

    def level(self, linked: Linked) -> np.ndarray:
        """The mean of the log-ratios."""
        return self.typical(linked | {"alpha": special.digamma(np.exp(linked["alpha"]))})

    def _pinned(self, parameters: dict[str, Any]) -> list[Any]:
        import pytensor.tensor as pt

        lam = np.full((self.components, self.columns), 1 / self.columns)
        every = {"lam": lam, "a": np.ones(self.components)} | parameters
        return [pt.as_tensor(every[name]) for name in ("alpha", "lam", "a")]

    def distribution(self, parameters: dict[str, Any]) -> Any:
        from ssdmm.models.distribution import ShiftedScaledDirichlet

        return ShiftedScaledDirichlet.dist(*self._pinned(parameters))

    def log_density(self, parameters: dict[str, Any], values: Any, present: np.ndarray) -> Any:
        import pytensor.tensor as pt

        from ssdmm.models.distribution import log_ratio_density

        alpha, lam, a = self._pinned(parameters)
        return log_ratio_density(values - pt.log(lam), alpha, a, present[:, None])

    def log_below(
        self, parameters: dict[str, Any], values: Any, present: np.ndarray, below: np.ndarray
    ) -> Any:
        import pytensor.tensor as pt

        from ssdmm.models.censored_laws import gammas_below

        alpha, lam, a = self._pinned(parameters)
        return gammas_below((values - pt.log(lam)) / a[:, None], alpha, present, below)

    def complete(
        self, linked: Linked, which: np.ndarray, rows: Sample, rng: np.random.Generator
    ) -> np.ndarray:
        log_alpha = linked["alpha"]
        a = np.exp(linked.get("a", np.zeros(len(log_alpha))))[:, None]
        heavy = "spread" in linked
        by_node = a * np.exp(np.exp(linked["spread"])[:, None] * _NODES) if heavy else a
        log_lam = (
            linked.get("lam", 0 * log_alpha)[:, None]
            + (a - by_node)[..., None] * log_alpha[:, None]
        )
        own = np.exp(log_alpha)[which], log_lam[which], by_node[which]
        return complete_gammas(*own, np.log(_CHANCES) if heavy else np.zeros(1), rows, rng)


@dataclass(frozen=True)
class HeavyTailed(ShiftedScaled):
    """Each row has its own scale: ``a * exp(spread * z)``, where ``z`` takes five values."""

    free = ("alpha", "lam", "a", "spread")
    kernels = (scales, dirichlet)

    @property
    def work(self) -> float:
        return len(_NODES) * super().work

    @property
    def censored_work(self) -> float:
        return len(_NODES) * super().censored_work

    def options(self, priors: Resolved) -> tuple[list[int], np.ndarray]:
        return super().options(priors)[0], np.array([_NODES, np.log(_CHANCES)])

    def draw(self, linked: Linked, rng: np.random.Generator) -> np.ndarray:
        centre, z = self.typical(linked), rng.choice(_NODES, linked["a"].shape, p=_CHANCES)
        factor = np.exp(np.exp(linked["spread"]) * z)[..., None]
        return close_logs(centre + factor * (super().draw(linked, rng) - centre))

    def distribution(self, parameters: dict[str, Any]) -> Any:
        return None

    def _nodes(self, parameters: dict[str, Any], values: Any, present: np.ndarray) -> tuple:
        """Each node's chance times its density ``(row, node, component)``, and its ``log G``."""
        import pytensor.tensor as pt

        from ssdmm.models.distribution import log_ratio_density

        alpha, lam, a = self._pinned(parameters)
        by_node = a * pt.exp(parameters["spread"] * _NODES[:, None])
        shifted = values[:, None] - pt.log(lam) - (a - by_node)[..., None] * pt.log(alpha)
        nodes = log_ratio_density(shifted, alpha, by_node, present[:, None, None])
        return nodes + np.log(_CHANCES)[:, None], shifted / by_node[..., None]

    def log_density(self, parameters: dict[str, Any], values: Any, present: np.ndarray) -> Any:
        import pytensor.tensor as pt

        return pt.logsumexp(self._nodes(parameters, values, present)[0], axis=1)

    def log_below(
        self, parameters: dict[str, Any], values: Any, present: np.ndarray, below: np.ndarray
    ) -> Any:
        import pytensor.tensor as pt

        from ssdmm.models.censored_laws import gammas_below

        nodes, logs = self._nodes(parameters, values, present)
        chances = gammas_below(logs, parameters["alpha"], present, below)
        return pt.logsumexp(pt.special.log_softmax(nodes, axis=1) + chances, axis=1)


@dataclass(frozen=True)
class ScaledDirichlet(ShiftedScaled):
    """The scale is pinned at one."""

    name = "scaled-dirichlet"
    free = ("alpha", "lam")


@dataclass(frozen=True)
class Dirichlet(ShiftedScaled):
    """The scale is pinned at one, and the location at equal shares."""

    name = "dirichlet"
    free = ("alpha",)

    def _typical_alpha(self, values: np.ndarray, variance: np.ndarray) -> np.ndarray:
        # The shapes also carry the location here, so they must reach a part's larger shares.
        shares = np.exp(np.nan_to_num(values[:: 1 + len(values) // 2000], nan=-np.inf))
        total = (self.columns - 1) / (shares.mean(0) @ variance)
        return total * np.quantile(shares, 0.95, axis=0) + 0.5


def _shift(log_alpha: np.ndarray, log_a: np.ndarray) -> np.ndarray:
    return np.exp(log_a) * np.log(np.exp(log_alpha) + OFFSET)
