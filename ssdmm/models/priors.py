"""Priors: what users may state, and the four laws that the families draw on."""

from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from ssdmm.errors import InputError

type Law = Literal["Gamma", "Dirichlet", "Beta", "Normal"]
type Resolved = dict[str, tuple[np.ndarray, ...]]

_ARGUMENTS = {
    "Gamma": ("shape", "rate"),
    "Dirichlet": ("concentration",),
    "Beta": ("successes", "failures"),
    "Normal": ("mean", "sd"),
}


@dataclass(frozen=True)
class Priors:
    """Priors of a mixture. Any left as ``None`` is scaled to the data.

    Every number may be an array: by part ``(D,)``, by component ``(K, 1)``, or by both ``(K, D)``.
    ``a`` and ``weights`` have one value a component, ``(K,)``.

    Attributes:
        alpha: ``(shape, rate)`` of the Gamma prior on the shapes.
        a: ``(shape, rate)`` of the Gamma prior on the scale.
        lam: Concentration of the Dirichlet prior on the location.
        weights: Concentration of the Dirichlet prior on the weights.
        presence: The two parameters of the Beta prior on the chance that a part is not zero.
        rate: ``(shape, rate)`` of the Gamma prior on the rates of the ``gamma`` family.
        mean: ``(mean, sd)`` of the Normal prior on the means of the two Gaussian families.
        precision: ``(shape, rate)`` of the Gamma prior on their conditional precisions.
    """

    alpha: Any = None
    a: Any = None
    lam: Any = None
    weights: Any = None
    presence: Any = None
    rate: Any = None
    mean: Any = None
    precision: Any = None

    def stated(self) -> dict[str, Any]:
        """The priors that are not left to the defaults."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}


class Variable(NamedTuple):
    """A parameter of every component, with the law of its prior.

    Inference holds it on its link scale: the logarithm under a Gamma or Dirichlet prior and the
    logit under a Beta prior. There a share of 1e-400 is an ordinary number.
    """

    law: Law
    dim: str | None = None
    size: int = 1

    @property
    def dims(self) -> tuple[str, ...]:
        """The names of one draw's axes."""
        return ("component", self.dim) if self.dim else ("component",)

    def shape(self, components: int) -> tuple[int, ...]:
        """The shape of one draw."""
        return (components, self.size) if self.dim else (components,)

    def constrain(self, linked: np.ndarray) -> np.ndarray:
        """From the link scale to the parameter's own."""
        if self.law == "Normal":
            return linked
        return special.expit(linked) if self.law == "Beta" else np.exp(linked)

    def resolve(self, name: str, prior: Any, components: int) -> tuple[np.ndarray, ...]:
        """Check a prior and give each of its arguments the shape of the variable."""
        names, shape = _ARGUMENTS[self.law], self.shape(components)
        try:
            given = (prior,) if len(names) == 1 else prior
            arrays = tuple(
                np.broadcast_to(np.asarray(value, float), shape).copy()
                for value, _ in zip(given, names, strict=True)
            )
        except (TypeError, ValueError):
            raise InputError(
                f"The {self.law} prior on {name} takes ({', '.join(names)}), each a number or an "
                f"array that broadcasts to {shape}, but got {prior!r}."
            ) from None
        for argument, array in zip(names, arrays, strict=True):
            if not np.isfinite(array).all() or (argument != "mean" and (array <= 0).any()):
                raise InputError(f"The {argument} of the prior on {name} must be finite and > 0.")
        return arrays

    def log_constant(self, prior: tuple[np.ndarray, ...]) -> float:
        """The terms of the prior's log density that do not hold the variable."""
        first, last = prior[0], prior[-1]
        match self.law:
            case "Gamma":
                terms = first * np.log(last) - special.gammaln(first)
            case "Dirichlet":
                terms = special.gammaln(first.sum(-1)) - special.gammaln(first).sum(-1)
            case "Beta":
                terms = -special.betaln(first, last)
            case "Normal":
                terms = -np.log(last * np.sqrt(2 * np.pi))
        return float(terms.sum())

    def centre(self, prior: tuple[np.ndarray, ...]) -> np.ndarray:
        """The prior mean, on the link scale."""
        if self.law == "Normal":
            return prior[0]
        below = prior[0].sum(-1, keepdims=True) if self.law == "Dirichlet" else prior[1]
        return np.log(prior[0] / below)

    def draw(self, prior: tuple[np.ndarray, ...], rng: np.random.Generator) -> np.ndarray:
        """One draw for each entry of the prior's arrays, on the link scale."""
        if self.law == "Normal":
            return rng.normal(*prior)
        logs = log_gamma_draws(prior[0], rng)
        if self.law == "Dirichlet":
            return logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True)
        return logs - (np.log(prior[1]) if self.law == "Gamma" else log_gamma_draws(prior[1], rng))

    def describe(self, prior: tuple[np.ndarray, ...]) -> str:
        """The prior in a line, with the range of any argument that varies."""
        spans = (
            f"{name}={array.min():.3g}" + (f" to {array.max():.3g}" if np.ptp(array) else "")
            for name, array in zip(_ARGUMENTS[self.law], prior, strict=True)
        )
        return f"{self.law}({', '.join(spans)})"


WEIGHTS = Variable("Dirichlet")


def log_gamma_draws(shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Logarithms of Gamma draws, exact also where the draws themselves would underflow."""
    return np.log(rng.gamma(shape + 1.0)) - rng.exponential(size=shape.shape) / shape
