"""Correlated components for wide tables: a few factors in place of a whole covariance matrix.

See McLachlan, Peel and Bean, "Modelling high-dimensional data by mixtures of factor analyzers".
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import linalg

from ssdmm.models.families.centred import Centred
from ssdmm.models.families.elliptical import by_pattern, dof_sd, student_scale
from ssdmm.models.kernels import censored_factors, factors
from ssdmm.models.maps import close_logs
from ssdmm.models.part import Block
from ssdmm.models.pilot import k_means
from ssdmm.models.priors import Linked, Parameter, Resolved
from ssdmm.models.sample import Sample

MOST_FACTORS = 10  # Each adds a parameter a part.
_PILOT_ROWS = 2000


@dataclass(frozen=True)
class LowRank(Centred):
    """Components with a ``centre``, each part's own ``precision``, and a ``loading`` by factor.

    Rotating the factors changes nothing, so the ``anchors`` fix them: the first of these parts has
    no loadings, the second loads on one factor, and so on. There is one more than the factors.
    """

    anchors: tuple[int, ...] = (0, 1)

    kernels = (factors,)
    censoring: ClassVar[Any] = censored_factors

    @cached_property
    def free(self) -> np.ndarray:
        """Which loadings are not zero, ``(factor, part)``."""
        free = np.ones((len(self.anchors) - 1, self.columns), bool)
        free[:, self.anchors] = ~np.tri(len(free), len(self.anchors), dtype=bool)
        return free

    @cached_property
    def own(self) -> dict[str, Parameter]:
        return {
            "centre": Parameter("ZeroSumNormal", {"part": self.columns}),
            "precision": Parameter("Gamma", {"part": self.columns}),
            "loading": Parameter("Normal", {"link": int(self.free.sum())}),
        } | ({"dof": Parameter("Gamma", {})} if self.heavy else {})

    @property
    def shared(self) -> tuple[str, ...]:
        return ("precision", "loading") if self.common else ()

    @property
    def work(self) -> float:
        return self.columns * (1 + len(self.anchors) / 2)

    def options(self, priors: Resolved) -> tuple[list[int], np.ndarray]:
        return [self.heavy], self.free

    def coords(self, parts: list[str]) -> dict[str, list]:
        links = [f"{parts[d]}, factor {j}" for j, d in np.argwhere(self.free)]
        return super().coords(parts) | {"link": links}

    def shaped(self, values: np.ndarray) -> Self:
        """As many factors as stand out of the noise within pilot clusters, on the best anchors."""
        rng = np.random.default_rng(0)
        values = values[rng.permutation(len(values))[:_PILOT_ROWS]]
        within = self._within(values, k_means(self.points(values), self.components, rng))[1]
        sd = within.std(0) + 1e-9
        _, spreads, axes = np.linalg.svd(within / sd / np.sqrt(len(values)), full_matrices=False)
        # Noise alone reaches the edge of Marchenko and Pastur's law.
        count = np.clip((spreads > 1 + np.sqrt(self.columns / len(values))).sum(), 1, MOST_FACTORS)
        axes = axes[:count] * spreads[:count, None]
        seen = np.isfinite(values).mean(0) ** 2
        pivots = linalg.qr(np.vstack([np.median(sd) / sd, axes]) * seen, pivoting=True)[2]
        return replace(self, anchors=tuple(pivots[: count + 1].tolist()))

    def _within(
        self, values: np.ndarray, labels: np.ndarray
    ) -> tuple[dict[int, np.ndarray], np.ndarray]:
        centres, within = {}, np.zeros(values.shape)
        for k in np.unique(labels[labels >= 0]).tolist():
            centres[k], within[labels == k] = self.deviations(values[labels == k])
        return centres, within

    def default_priors(self, sample: Sample, variance: np.ndarray) -> dict[str, Any]:
        # The factors may explain most of a part's variance, but not all of it.
        spread = np.sqrt(variance + variance[self.anchors[0]])
        loading = 0.0, np.broadcast_to(spread, self.free.shape)[self.free]
        return super().default_priors(sample, variance) | {
            "precision": (1.5, variance / 3),
            "loading": loading,
        }

    def to_theta(self, linked: Linked) -> np.ndarray:
        pieces = [linked["centre"][..., :-1], linked["precision"], linked["loading"]]
        return np.concatenate(pieces + ([linked["dof"][..., None]] if self.heavy else []), axis=-1)

    def from_theta(self, theta: np.ndarray) -> Linked:
        ends = np.cumsum([self.columns - 1, self.columns, self.free.sum()])
        head, precision, loading, _ = np.split(theta, ends, axis=-1)
        centre = np.concatenate([head, -head.sum(-1, keepdims=True)], axis=-1)
        every = {
            "centre": centre,
            "precision": precision,
            "loading": loading,
            "dof": theta[..., -1],
        }
        return {name: every[name] for name in self.own}

    def loadings(self, linked: Linked) -> np.ndarray:
        """All the loadings, ``(..., factor, part)``."""
        found = np.zeros((*linked["loading"].shape[:-1], *self.free.shape))
        found[..., self.free] = linked["loading"]
        return found

    def identified(self, linked: Linked) -> list[np.ndarray]:
        # A weak factor can flip or turn and change nothing, so the covariances stand in for the
        # loadings: those of each centred log-ratio with itself and with the next.
        loadings = self.loadings(linked)
        loadings -= loadings.mean(-1, keepdims=True)
        products = [(loadings * np.roll(loadings, lag, -1)).sum(-2) for lag in (0, 1)]
        others = (name for name in self.own if name != "loading")
        return products + [self.own[name].constrain(linked[name]) for name in others]

    def estimate(self, values: np.ndarray, variance: np.ndarray, priors: Resolved) -> Linked:
        """Principal components of rows that are centred already, turned to suit the anchors."""
        count, sd = (
            len(self.free),
            np.sqrt((values**2).sum(0) + variance) / np.sqrt(len(values) + 1),
        )
        padded = (
            np.vstack([values, np.zeros((count, self.columns))])
            / sd
            / np.sqrt(len(values) + 2 * count)
        )
        _, spreads, axes = np.linalg.svd(padded, full_matrices=False)
        loadings = (spreads[:count, None] + 1e-3) * axes[:count] * sd
        left = np.maximum(sd**2 - (loadings**2).sum(0), sd**2 / 20)
        loadings -= loadings[:, self.anchors[:1]]
        turn, upper = np.linalg.qr(loadings[:, self.anchors[1:]])
        loadings = np.sign(np.diag(upper))[:, None] * (turn.T @ loadings)
        return {"precision": -np.log(left), "loading": loadings[self.free]}

    def start(
        self, values: np.ndarray, labels: np.ndarray, variance: np.ndarray, priors: Resolved
    ) -> Linked:
        linked = {name: array.copy() for name, array in self.centre(priors).items()}
        centres, within = self._within(values, labels)
        if self.common:
            linked |= self.estimate(within[labels >= 0], variance, priors)
        for k, centre in centres.items():
            own = {} if self.common else self.estimate(within[labels == k], variance, priors)
            for name, array in (own | {"centre": centre - centre.mean()}).items():
                linked[name][k] = array
        return linked

    def draw(self, linked: Linked, rng: np.random.Generator) -> np.ndarray:
        scores = rng.normal(size=(len(linked["centre"]), 1, len(self.free)))
        noise = rng.normal(size=linked["centre"].shape) * np.exp(-linked["precision"] / 2)
        noise += (scores @ self.loadings(linked))[:, 0]
        return close_logs(linked["centre"] + noise * student_scale(linked, rng))

    def roots(self, coordinates: np.ndarray, counts: np.ndarray, priors: Resolved) -> list[Block]:
        # The centre and each factor's loadings are about as uncertain as a mean of the rows.
        linked, parts, blocks = self.from_theta(coordinates[self.places]), self.columns, []
        ends = 2 * parts - 1 + np.cumsum([0, *self.free.sum(1)])
        for k, (loadings, places) in enumerate(
            zip(self.loadings(linked), self.places, strict=True)
        ):
            covariance = loadings.T @ loadings + np.diag(np.exp(-linked["precision"][k]))
            centred = covariance - covariance.mean(0)
            centred = (centred - centred.mean(1, keepdims=True))[:-1, :-1]
            prior = priors["centre"][1][k, 0] ** 2 / np.diag(centred).mean()
            blocks.append((places[: parts - 1], linalg.cholesky(centred / (counts[k] + 1 / prior))))
            if self.heavy:
                blocks.append((places[-1:], dof_sd(linked["dof"][k], parts - 1, counts[k])))
            if k and self.common:
                continue
            rows, first = (counts.sum() if self.common else counts[k]) + 2, self.anchors[0]
            blocks.append((places[parts - 1 : ends[0]], np.full(parts, np.sqrt(2 / rows))))
            # With the anchors held, what is left of their covariance with the others is fixed too.
            ratios = (
                covariance - covariance[first] - covariance[:, [first]] + covariance[first, first]
            )
            for j, free in enumerate(self.free):
                blocks.append(
                    (
                        places[ends[j] : ends[j + 1]],
                        linalg.cholesky(ratios[np.ix_(free, free)] / rows),
                    )
                )
        return blocks

    def precision_matrix(self, linked: Linked) -> np.ndarray:
        loadings, own = (
            np.vstack([self.loadings(linked), np.ones(self.columns)]),
            np.exp(linked["precision"]),
        )
        pulled, prior = loadings * own, np.diag(np.arange(len(loadings)) < len(self.free))
        return np.diag(own) - pulled.T @ np.linalg.solve(prior + pulled @ loadings.T, pulled)

    def precision_tensor(self, parameters: dict[str, Any]) -> Any:
        import pytensor.tensor as pt

        inverse: Any = pt.linalg.inv(self._covariance_tensor(parameters))
        level = inverse.sum(-1, keepdims=True)
        return inverse - level @ level.mT / level.sum(-2, keepdims=True)

    def _covariance_tensor(self, parameters: dict[str, Any]) -> Any:
        import pytensor.tensor as pt

        loadings = pt.zeros((self.components, *self.free.shape))
        loadings = loadings[:, *np.nonzero(self.free)].set(parameters["loading"])
        return loadings.mT @ loadings + np.eye(self.columns) / parameters["precision"][..., None]

    def log_density(self, parameters: dict[str, Any], values: Any, present: np.ndarray) -> Any:
        covariance = self._covariance_tensor(parameters)
        return by_pattern(
            parameters["centre"], covariance, parameters.get("dof"), values, present, True
        )
