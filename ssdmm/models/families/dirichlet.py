"""The shifted-scaled Dirichlet family, and the two that pin some of its parameters."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special

from ssdmm.models.families.base import Family, Linked
from ssdmm.models.families.dirichlet_kernel import OFFSET, DirichletSpec
from ssdmm.models.maps import close_logs
from ssdmm.models.priors import Resolved, Variable, log_gamma_draws


class ShiftedScaled(Family):
    """Components with shapes ``alpha``, a location ``lam`` and a scale ``a``."""

    name = "ssd"
    support = "simplex"
    spec_type = DirichletSpec
    free: ClassVar[tuple[str, ...]] = ("alpha", "lam", "a")

    @cached_property
    def variables(self) -> dict[str, Variable]:
        every = {
            "alpha": Variable("Gamma", "part", self.columns),
            "lam": Variable("Dirichlet", "part", self.columns),
            "a": Variable("Gamma"),
        }
        presence = Variable("Beta", "zero_part", len(self.zero_parts))
        return {name: every[name] for name in self.free} | (
            {"presence": presence} if self.zero_parts else {}
        )

    def layout(self) -> list[int]:
        return ["lam" in self.free, "a" in self.free, *self.zero_parts]

    def hyper(self, priors: Resolved) -> list[np.ndarray]:
        pinned = np.zeros(len(priors["alpha"][0]))
        presence = np.zeros((2, len(pinned), self.columns))
        if self.zero_parts:
            presence[..., self.zero_parts] = priors["presence"]
        lam = priors["lam"][0] if "lam" in self.free else pinned[:, None]
        scale = [argument[:, None] for argument in priors.get("a", (pinned, pinned))]
        return [*priors["alpha"], lam, *scale, *presence]

    def pack(self, linked: Linked) -> np.ndarray:
        log_a = linked["a"][..., None] if "a" in self.free else np.zeros(1)
        pieces = [linked["alpha"] - 2 * log_a]
        if "lam" in self.free:
            mu = linked["lam"] + _shift(linked["alpha"], log_a)
            pieces.append((mu - mu.mean(-1, keepdims=True))[..., :-1])
        if "a" in self.free:
            pieces.append(log_a)
        if self.zero_parts:
            pieces.append(linked["presence"])
        return np.concatenate(pieces, axis=-1)

    def unpack(self, theta: np.ndarray) -> Linked:
        parts = self.columns
        log_a = theta[..., 2 * parts - 1 : 2 * parts] if "a" in self.free else np.zeros(1)
        linked = {"alpha": theta[..., :parts] + 2 * log_a}
        if "lam" in self.free:
            mu = theta[..., parts : 2 * parts - 1]
            mu = np.concatenate([mu, -mu.sum(-1, keepdims=True)], axis=-1)
            linked["lam"] = close_logs(mu - _shift(linked["alpha"], log_a))
        if "a" in self.free:
            linked["a"] = log_a[..., 0]
        if self.zero_parts:
            linked["presence"] = theta[..., -len(self.zero_parts) :]
        return linked

    def points(self, values: np.ndarray) -> np.ndarray:
        present = np.isfinite(values)
        centred = np.where(present, values - _column_means(values, present), 0.0)
        centred -= present * (centred.sum(1) / present.sum(1))[:, None]
        return np.hstack([centred, np.isneginf(values[:, self.zero_parts])])

    def moments(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        # Each log share is a part's own term plus one that the whole row shares. A few rounds
        # of EM for that model separate the two, whichever parts are present.
        present = np.isfinite(values)
        seen, counts = present.astype(float), present.sum(0)
        mean = _column_means(values, present)
        residual = np.where(present, values - mean, 0.0)
        variance = np.full(self.columns, (residual**2).sum() / counts.sum() + 1e-12)
        for _ in range(6):
            doubt = 1 / (seen @ (1 / variance))
            own = residual - seen * (residual @ (1 / variance) * doubt)[:, None]
            squares = np.einsum("nd,nd->d", own, own) + doubt @ seen
            variance = np.where(counts > 1, squares / np.maximum(counts, 1), variance) + 1e-12
        return mean, squares, np.maximum(counts - 1.0, 0)

    def default_priors(self, values: np.ndarray, variance: np.ndarray) -> dict[str, Any]:
        shape, mean = 1.0, 3 * self._typical_alpha(values, variance)
        if "a" in self.free:
            # The data say little along the ridge of alpha and a, and every part's prior pulls
            # along it. So the pulls are kept small in sum, and balance where a is one.
            shape, mean = float(np.clip(4.5 / self.columns, 0.5, 1.5)), mean / 3
        # A flat prior would make each component pay to learn anew that a rare part is rare.
        lean = np.sqrt(self._odds_of_presence(values))
        every = {
            "alpha": (shape, shape / mean),
            "lam": 1.0,
            "a": (2.0, 2.0),
            "presence": (np.maximum(lean, 1), np.maximum(1 / lean, 1)),
        }
        return {name: every[name] for name in self.variables}

    def _odds_of_presence(self, values: np.ndarray) -> np.ndarray:
        parts = values[:, self.zero_parts]
        return (np.isfinite(parts).sum(0) + 1) / (np.isneginf(parts).sum(0) + 1)

    def _typical_alpha(self, values: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return 1 / variance + 0.5  # Inverts the trigamma function, nearly.

    def start(self, values: np.ndarray, variance: np.ndarray, priors: Resolved) -> Linked:
        mean, squares, freedom = self.moments(values)
        alpha = self._typical_alpha(mean[None], (squares + 2 * variance) / (freedom + 2))
        return {
            "alpha": np.log(alpha),
            "lam": close_logs(mean - special.digamma(alpha)),
            "a": np.zeros(()),
            "presence": np.log(self._odds_of_presence(values)),
        }

    def draw(self, linked: Linked, rng: np.random.Generator) -> np.ndarray:
        logs = log_gamma_draws(np.exp(linked["alpha"]), rng)
        logs = linked.get("lam", 0.0) + np.exp(linked.get("a", np.zeros(1)))[:, None] * logs
        zero = np.zeros(logs.shape, bool)
        again = np.full(len(logs), bool(self.zero_parts))
        while again.any():
            logit = linked["presence"][again]
            zero[np.ix_(again, self.zero_parts)] = rng.logistic(size=logit.shape) > logit
            again = zero.all(1)
        return close_logs(np.where(zero, -np.inf, logs))

    def typical(self, linked: Linked) -> np.ndarray:
        # The mode of the log-ratios, with each part scaled by its chance of being present.
        logs = (
            linked.get("lam", 0.0) + np.exp(linked.get("a", np.zeros(1)))[:, None] * linked["alpha"]
        )
        if self.zero_parts:
            logs[:, self.zero_parts] += special.log_expit(linked["presence"])
        return close_logs(logs)

    def observe(self, parameters: dict[str, Any], values: np.ndarray, dims: Any) -> None:
        from ssdmm.models.simplex_mixture import observe

        components = parameters["alpha"].type.shape[0]
        pinned = {"lam": np.full((components, self.columns), 1 / self.columns)}
        pinned["a"] = np.ones(components)
        observe(self, pinned | parameters, self.observed(values), dims)


class ScaledDirichlet(ShiftedScaled):
    """The scale is pinned at one."""

    name = "scaled-dirichlet"
    free = ("alpha", "lam")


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


def _column_means(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    counts = present.sum(0)
    means = np.sum(values, axis=0, where=present) / np.maximum(counts, 1)
    return np.where(counts > 0, means, means.min())
