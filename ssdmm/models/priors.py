"""Priors: what users may state, and the laws that parameters draw on."""

from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from ssdmm.errors import InputError
from ssdmm.models.kernels import laws

type Law = Literal["Gamma", "Dirichlet", "Beta", "Normal", "ZeroSumNormal", "Positive", "Real"]
type Resolved = dict[str, tuple[np.ndarray, ...]]
# Parameters on their link scales, each with any leading axes, such as chain and draw.
type Linked = dict[str, np.ndarray]

# Each law's arguments, and its number in the kernels. The last two are no priors of their own:
# they mark the support of a parameter whose prior its part states jointly with others'.
_LAWS: dict[str, tuple[tuple[str, ...], int]] = {
    "Gamma": (("shape", "rate"), laws.GAMMA),
    "Dirichlet": (("concentration",), laws.DIRICHLET),
    "Beta": (("successes", "failures"), laws.BETA),
    "Normal": (("mean", "sd"), laws.NORMAL),
    "ZeroSumNormal": (("mean", "sd"), laws.NORMAL),
    "Positive": ((), laws.FLAT),
    "Real": ((), laws.FLAT),
}
_POSITIVE = ("Gamma", "Dirichlet", "Positive")


@dataclass(frozen=True)
class Priors:
    """Priors of a mixture. Any left as ``None`` is scaled to the data.

    Every number may be an array that broadcasts to the parameter's shape in ``idata_``: by part
    ``(D,)``, by component ``(K, 1)``, or by both ``(K, D)``. ``a``, ``weights``, ``spread`` and
    ``dof`` have one value a component, ``(K,)``.

    Attributes:
        alpha: ``(shape, rate)`` of the Gamma prior on the shapes.
        a: ``(shape, rate)`` of the Gamma prior on the scale.
        lam: Concentration of the Dirichlet prior on the location.
        weights: Concentration of the Dirichlet prior on the weights.
        presence: The two parameters of the Beta prior on the chance that a part is not zero.
        rate: ``(shape, rate)`` of the Gamma prior on the rates of the ``gamma`` family.
        mean: ``(mean, sd)`` of the Normal prior on the means of the Gaussian families.
        centre: The same for the centred log-ratios of correlated components; one ``sd`` each.
        precision: ``(shape, rate)`` of the Gamma prior on the Gaussian families' precisions.
        covariance: ``(variance, rows)`` under ``correlation``: the variance of each log part that
            covariances are drawn towards, and how many rows that pull is worth.
        loading: ``(mean, sd)`` of the Normal prior on the loadings, under ``correlation`` in a
            wide table; ``precision`` is then that of each part's own noise.
        spread: ``(shape, rate)`` of the Gamma prior on the SD of ``log a`` between rows.
        dof: ``(shape, rate)`` of the Gamma prior on the degrees of freedom of Student tails.
        location, location_by_component, membership: ``(mean, sd)`` of the Normal priors on the
            slopes of those regressions, for one unit of each term.
        location_sd, membership_sd: ``(shape, rate)`` of the Gamma priors on the SDs of their
            group intercepts.
    """

    alpha: Any = None
    a: Any = None
    lam: Any = None
    weights: Any = None
    presence: Any = None
    rate: Any = None
    mean: Any = None
    precision: Any = None
    centre: Any = None
    covariance: Any = None
    loading: Any = None
    spread: Any = None
    dof: Any = None
    location: Any = None
    location_by_component: Any = None
    membership: Any = None
    location_sd: Any = None
    membership_sd: Any = None

    def stated(self) -> dict[str, Any]:
        """The priors that are not left to the defaults."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}


class Parameter(NamedTuple):
    """One entry of a model's layout: the law of its prior, and its axes with their sizes.

    A parameter with a ``component`` axis follows the components' labels, and one without is
    shared. Inference holds it on its link scale: the logarithm of what is positive, and the logit
    under a Beta prior. There a share of 1e-400 is an ordinary number.
    """

    law: Law
    axes: dict[str, int]

    @property
    def dims(self) -> tuple[str, ...]:
        """The names of one draw's axes."""
        return tuple(self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one draw."""
        return tuple(self.axes.values())

    @property
    def code(self) -> int:
        """The law's number in the kernels."""
        return _LAWS[self.law][1]

    @property
    def has_prior(self) -> bool:
        """Whether the law is a prior of its own."""
        return bool(_LAWS[self.law][0])

    @property
    def component_axis(self) -> int | None:
        """Where the components are, counted from the last axis."""
        dims = self.dims
        return dims.index("component") - len(dims) if "component" in dims else None

    def constrain(self, linked: np.ndarray) -> np.ndarray:
        """From the link scale to the parameter's own."""
        if self.law == "Beta":
            return special.expit(linked)
        return np.exp(linked) if self.law in _POSITIVE else linked

    def link(self, value: np.ndarray) -> np.ndarray:
        """The inverse of ``constrain``."""
        if self.law == "Beta":
            return special.logit(value)
        return np.log(value) if self.law in _POSITIVE else value

    def resolve(self, name: str, prior: Any) -> tuple[np.ndarray, ...]:
        """Check a prior and give each of its arguments the shape of the parameter."""
        names = _LAWS[self.law][0]
        arrays = broadcast_prior(
            f"{self.law} prior on {name}", prior, dict.fromkeys(names, self.shape)
        )
        if self.law == "ZeroSumNormal" and (arrays[0].any() or np.ptp(arrays[1], axis=-1).any()):
            raise InputError(
                f"{name} sums to zero over each {self.dims[-1]}, so its prior takes a mean of 0 "
                f"and the same sd for every {self.dims[-1]}."
            )
        return arrays

    def log_constant(self, prior: tuple[np.ndarray, ...]) -> float:
        """The terms of the prior's log density that do not hold the parameter."""
        first, last = prior[0], prior[-1]
        match self.law:
            case "Gamma":
                terms = first * np.log(last) - special.gammaln(first)
            case "Dirichlet":
                terms = special.gammaln(first.sum(-1)) - special.gammaln(first).sum(-1)
            case "Beta":
                terms = -special.betaln(first, last)
            case _:
                free = last[..., 1:] if self.law == "ZeroSumNormal" else last
                terms = -np.log(free * np.sqrt(2 * np.pi))
        return float(terms.sum())

    def centre(self, prior: tuple[np.ndarray, ...]) -> np.ndarray:
        """The prior mean, on the link scale."""
        if self.code == laws.NORMAL:
            return prior[0]
        below = prior[0].sum(-1, keepdims=True) if self.law == "Dirichlet" else prior[1]
        return np.log(prior[0] / below)

    def draw(
        self, prior: tuple[np.ndarray, ...], rng: np.random.Generator, leading: tuple[int, ...] = ()
    ) -> np.ndarray:
        """Draws for each entry of the prior's arrays, on the link scale."""
        first, last = (np.broadcast_to(prior[at], leading + prior[0].shape) for at in (0, -1))
        if self.code == laws.NORMAL:
            noise = rng.normal(0, last)
            return first + noise - noise.mean(-1, keepdims=True) * (self.law == "ZeroSumNormal")
        logs = log_gamma_draws(first, rng)
        if self.law == "Dirichlet":
            return logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True)
        return logs - (np.log(last) if self.law == "Gamma" else log_gamma_draws(last, rng))

    def describe(self, prior: tuple[np.ndarray, ...]) -> str:
        """The prior in a line."""
        return describe_prior(self.law, dict(zip(_LAWS[self.law][0], prior, strict=True)))

    def declare(self, name: str, prior: tuple[np.ndarray, ...]) -> Any:
        """The parameter as a variable of the open PyMC model."""
        import pymc as pm

        axes = {"shape": self.shape, "dims": self.dims}
        match self.law:
            case "Positive" | "Real":
                return (pm.Flat if self.law == "Real" else pm.HalfFlat)(name, **axes)
            case "Dirichlet" if self.shape[-1] == 1:
                return pm.Deterministic(name, pm.math.ones(self.shape), dims=self.dims)
            case "ZeroSumNormal":
                return pm.ZeroSumNormal(name, prior[1][..., :1], **axes)
        return getattr(pm, self.law)(name, *prior, **axes)


def broadcast_prior(what: str, prior: Any, shapes: dict[str, tuple]) -> tuple[np.ndarray, ...]:
    """Check a prior's arguments, and broadcast each to its shape."""
    try:
        given = (prior,) if len(shapes) == 1 else prior
        arrays = tuple(
            np.broadcast_to(np.asarray(value, float), shape).copy()
            for value, shape in zip(given, shapes.values(), strict=True)
        )
    except (TypeError, ValueError):
        raise InputError(
            f"The {what} takes ({', '.join(shapes)}), each a number or an array that broadcasts "
            f"to {next(iter(shapes.values()))}, but got {prior!r}."
        ) from None
    for argument, array in zip(shapes, arrays, strict=True):
        if not np.isfinite(array).all() or (argument != "mean" and (array <= 0).any()):
            raise InputError(f"The {argument} of the {what} must be finite and > 0.")
    return arrays


def describe_prior(law: str, arguments: dict[str, np.ndarray]) -> str:
    """A law and its arguments in a line, with the range of any that varies."""
    spans = (
        f"{name}={array.min():.3g}" + (f" to {array.max():.3g}" if np.ptp(array) else "")
        for name, array in arguments.items()
    )
    return f"{law}({', '.join(spans)})"


def log_gamma_draws(shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Logarithms of Gamma draws, exact also where the draws themselves would underflow."""
    return np.log(rng.gamma(shape + 1.0)) - rng.exponential(size=shape.shape) / shape
