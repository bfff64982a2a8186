"""Multinomial counts of shares that are Dirichlet or scaled Dirichlet."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ssdmm.models.count_pilot import CountPilot, principal_axes
from ssdmm.models.families.dirichlet import ShiftedScaled
from ssdmm.models.kernels import counts as kernel
from ssdmm.models.kernels.cells import list_cells
from ssdmm.models.kernels.rows import Rows, pack
from ssdmm.models.maps import Counts, close_logs
from ssdmm.models.part import Block
from ssdmm.models.priors import Linked, Resolved, describe_prior
from ssdmm.models.sample import Sample

# Up to so many parts, measuring a component's whole curvature costs little.
_MOST_MEASURED = 12
# The priors' least variance, over their squared mean. With more, a rare part's few counts tie
# each row to its component, so that chains mix slowly and new rows are predicted no better.
_LEAST_VARIANCE = 0.3
# Dividing one population by k-means leaves a cluster that is about this much tighter than it.
_USUAL_TIGHTEST = 2.0


class _Centred(NamedTuple):
    """A scaled Dirichlet prior, which can centre on any ``lam`` with any spread."""

    concentration: np.ndarray
    scale: np.ndarray


@dataclass(frozen=True)
class ScaledCounts(ShiftedScaled):
    """Counts whose shares are scaled Dirichlet: negative binomials, given their total."""

    pilot: CountPilot = field(kw_only=True)

    name = "scaled-dirichlet"
    kernels: ClassVar[tuple] = (kernel,)
    free: ClassVar[tuple[str, ...]] = ("alpha", "lam")

    def __post_init__(self) -> None:
        # The kernel trusts these sizes, and a damaged file must not get past them.
        if self.pilot.information.shape != (self.columns,):
            raise ValueError("the parts do not fit the model")

    @property
    def entries(self) -> dict[str, int]:
        return {"alpha": self.columns, "lam": self.columns}

    @property
    def separable(self) -> bool:
        return False  # A random walk is lost among the hundreds of parts that counts have.

    @property
    def work(self) -> float:
        return (100.0 + self.columns) * (3 if "lam" in self.free else 1)

    @cached_property
    def _constants(self) -> np.ndarray:
        """The kernel's ``shear`` and ``balance``.

        A negative binomial's mean and shape are orthogonal, and the prior's ``lam`` and shape
        are, so the shear goes with the share of the information that the rows give. The balance
        is a reflection that leaves the coordinates uncorrelated, were each part's own.
        """
        weight = 1 / _LEAST_VARIANCE + self.pilot.information * self.pilot.rows / self.components
        ratio = np.sqrt(weight[-1] / weight.sum())
        return np.array(
            [1 - 1 / (_LEAST_VARIANCE * weight), weight / (weight.sum() * ratio * (1 + ratio))]
        )

    def options(self, priors: Resolved) -> tuple[list[int], np.ndarray]:
        scale = priors["lam_scale"][0] if "lam" in self.free else np.ones(self.columns)
        return ["lam" in self.free], np.vstack(
            [self._constants, np.log(scale).reshape(self.columns)]
        )

    def log_constant(self, priors: Resolved) -> float:
        volume = np.log1p(self._constants[kernel.BALANCE, :-1].sum()) * ("lam" in self.free)
        return super(ShiftedScaled, self).log_constant(priors) + self.components * volume

    def to_theta(self, linked: Linked) -> np.ndarray:
        if "lam" not in self.free:
            return linked["alpha"]
        z = linked["lam"] + self._constants[kernel.SHEAR] * linked["alpha"]
        z, balance = z[..., :-1] - z[..., -1:], self._constants[kernel.BALANCE, :-1]
        z -= (z @ balance)[..., None] / (1 + balance.sum())
        return np.concatenate([linked["alpha"], z], -1)

    def from_theta(self, theta: np.ndarray) -> Linked:
        alpha, z = np.split(theta, [self.columns], axis=-1)
        if "lam" not in self.free:
            return {"alpha": alpha}
        z = np.concatenate([z, -(z @ self._constants[kernel.BALANCE, :-1])[..., None]], -1)
        return {"alpha": alpha, "lam": close_logs(z - self._constants[kernel.SHEAR] * alpha)}

    def lay_out(self, sample: Sample) -> Rows:
        """The kernel's ``values`` are minus any offsets that the sample's values have lost."""
        assert sample.counts is not None
        values = sample.values - Counts().forward(sample.counts)[0]
        shifted = any(name.startswith("location") for name in sample.terms)
        cells = list_cells(sample.counts, shifted or bool((np.abs(values) > 1e-12).any()))
        return pack(values, sample.weights)._replace(cells=cells)

    def roots(self, coordinates: np.ndarray, counts: np.ndarray, priors: Resolved) -> list[Block]:
        if self.columns <= _MOST_MEASURED:
            return []
        linked = self.from_theta(coordinates[self.places])
        alpha, lam = np.exp(linked["alpha"]), np.exp(linked.get("lam", np.zeros(1)))
        odds = self.pilot.totals[2::4, None, None] * lam / (alpha * lam).sum(1, keepdims=True)
        p, rows = odds / (1 + odds), counts[:, None]
        by_mean = rows * alpha * p.mean(0)
        # The information on a negative binomial's log shape has no closed form. This has its
        # limits for small means and for large shapes, and is within a third in between.
        first = np.maximum(alpha * (np.log1p(odds) - p), 1e-300)
        most = np.maximum(p**2 * (1 + p / (1 + 2 * alpha)) / 2, 1e-300)
        by_shape = rows * (1 / (1 / first + 1 / most)).mean(0) + priors["alpha"][0]
        if "lam" in self.free:
            shear, pull = self._constants[kernel.SHEAR], priors["lam"][0]
            by_shape += by_mean * (1 - shear) ** 2 + pull * shear**2
            precision = np.hstack([by_shape, (by_mean + pull)[:, :-1]])
        else:
            precision = by_shape + by_mean * (1 - alpha / alpha.sum(1, keepdims=True))
        return [(self.places.ravel(), precision.ravel() ** -0.5)]

    def level(self, linked: Linked) -> np.ndarray:
        """Counts tell a rare part's mean share far better than the mean of its logarithm."""
        return self.typical(linked)

    def default_priors(self, sample: Sample, variance: np.ndarray) -> dict[str, Any]:
        """Components are drawn towards the table's profile, less so where clusters differ.

        A Gamma's right tail is thin, so its mean rises to meet any cluster far above the rest.
        """
        pilot = self.pilot
        shape = np.maximum(1 / (_LEAST_VARIANCE + pilot.between), 1)
        reach, tighter = np.maximum(pilot.between, 1), max(pilot.tightest / _USUAL_TIGHTEST, 1)
        mean = pilot.shares * self._precision * reach * tighter
        own = np.maximum(shape / tighter, 1)
        every = {
            "alpha": (own, own / mean),
            "lam": _Centred(shape, reach / (pilot.precision * shape)),
        }
        return {name: every[name] for name in self.free}

    def resolve(self, given: dict[str, Any]) -> Resolved:
        """Under ``lam_scale`` is what the Dirichlet draw is multiplied by; a stated prior has 1."""
        if "lam" not in self.free:
            return super().resolve(given)
        lam = given["lam"]
        concentration, scale = lam if isinstance(lam, _Centred) else (lam, np.ones(self.columns))
        return super().resolve(given | {"lam": concentration}) | {
            "lam_scale": (scale / scale.sum(),)
        }

    def _scaled(self, linked: Linked, priors: Resolved) -> Linked:
        if "lam" in linked:
            linked["lam"] = close_logs(linked["lam"] + np.log(priors["lam_scale"][0]))
        return linked

    def centre(self, priors: Resolved) -> Linked:
        return self._scaled(super().centre(priors), priors)

    def draw_prior(
        self, priors: Resolved, rng: np.random.Generator, leading: tuple[int, ...]
    ) -> Linked:
        return self._scaled(super().draw_prior(priors, rng, leading), priors)

    def describe(self, priors: Resolved) -> dict[str, str]:
        lines = super().describe(priors)
        if "lam" in lines and np.ptp(scale := priors["lam_scale"][0]):
            arguments = {"concentration": priors["lam"][0], "scale": scale}
            lines["lam"] = describe_prior("ScaledDirichlet", arguments)
        return lines

    def declare(self, priors: Resolved) -> dict[str, Any]:
        from ssdmm.models.distribution import ShiftedScaledDirichlet

        found = {"alpha": self.parameters["alpha"].declare("alpha", priors["alpha"])}
        if law := self.parameters.get("lam"):
            arguments = *priors["lam"], *priors["lam_scale"], 1.0
            found["lam"] = ShiftedScaledDirichlet("lam", *arguments, shape=law.shape, dims=law.dims)
        return found

    @property
    def _precision(self) -> np.ndarray:
        return self.pilot.precision

    def variances(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What one row leaves unknown of a log share, and about the log shares' own variance."""
        return 1 / self.pilot.information, np.log1p(self.pilot.between) + np.log1p(
            1 / self.pilot.alpha
        )

    def points(self, values: np.ndarray) -> np.ndarray:
        return principal_axes(close_logs(values))

    def estimate(self, values: np.ndarray, variance: np.ndarray, priors: Resolved) -> Linked:
        shares = Counts().shares(values)
        mean = (np.nansum(shares, 0) + self.pilot.shares) / (np.isfinite(shares).sum(0) + 1)
        return {
            "alpha": np.log(mean * self._precision),
            "lam": close_logs(-np.log(self._precision)),
        }

    def log_measure(self, values: np.ndarray) -> np.ndarray:
        return np.zeros(len(values))

    def distribution(self, parameters: dict[str, Any]) -> Any:
        return None

    def log_density(self, parameters: dict[str, Any], values: Any, present: np.ndarray) -> Any:
        """Here ``values`` are the counts, and then minus the offsets."""
        import pytensor.tensor as pt

        from ssdmm.models.count_distribution import log_probability

        (alpha, lam, _), (counts, shifted) = self._pinned(parameters), values
        return log_probability(counts, alpha * present[:, None], pt.log(lam) - shifted)


@dataclass(frozen=True)
class DirichletCounts(ScaledCounts):
    """The Dirichlet-multinomial."""

    name = "dirichlet"
    free = ("alpha",)

    @property
    def _precision(self) -> np.ndarray:
        weight = np.sqrt(self.pilot.information)
        return np.full(self.columns, np.exp(np.average(np.log(self.pilot.precision), 0, weight)))


# The SSD's scale would need an integral for each cell, so with counts it is pinned at one.
COUNTED = {"ssd": ScaledCounts, "scaled-dirichlet": ScaledCounts, "dirichlet": DirichletCounts}
