"""Effects of covariates and groups, on the components' location or on their weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssdmm.models.kernels.regression import REGRESSION, Predictor
from ssdmm.models.kernels.rows import in_blocks
from ssdmm.models.part import Part, Round
from ssdmm.models.priors import Linked, Parameter, Resolved
from ssdmm.models.sample import Sample, Terms

REGRESSIONS = ("location", "location_by_component", "membership")

# A slope's prior SD, for one SD of its term, in SDs of the outcome: the weakly informative
# default of Gelman et al., "A weakly informative default prior distribution" (2008).
_WIDTH = 2.5
# The shape of the prior on a group SD, which keeps its mode off zero (Chung et al., "A
# nondegenerate penalized likelihood estimator for variance parameters in multilevel models").
_SD_SHAPE = 2.0
# About the variance that one row leaves in a log odds of membership.
_LOGIT_VARIANCE = 8.0


@dataclass(frozen=True)
class Regression(Part):
    """A linear predictor with an output for each part, or for each component.

    Attributes:
        name: One of ``REGRESSIONS``, and the name of the slopes.
        components, outputs: How many there are.
        zero_sum: Whether only differences between outputs matter, as in a composition.
        terms: The names of the slopes' columns, which are centred.
        groupings: The names of the levels of each grouping.
        level_rows: How many training rows each level has; it shapes the coordinates only.
        noise: The variance by output that one row leaves; it shapes the coordinates only.
    """

    name: str
    components: int
    outputs: int = 0
    zero_sum: bool = False
    terms: tuple[str, ...] = ()
    groupings: tuple[tuple[str, tuple[str, ...]], ...] = ()
    level_rows: tuple[float, ...] = ()
    noise: tuple[float, ...] = (_LOGIT_VARIANCE,)

    @property
    def _sets(self) -> int:
        return self.components if self.name == "location_by_component" else 1

    @property
    def _free(self) -> int:
        return self.outputs - self.zero_sum

    @property
    def grouping(self) -> np.ndarray:
        """Which grouping each level belongs to."""
        sizes = [len(levels) for _, levels in self.groupings]
        return np.repeat(np.arange(len(sizes)), sizes)

    @property
    def _information(self) -> np.ndarray:
        return np.outer(self.level_rows, np.ones(self.outputs) / self.noise)

    @property
    def parameters(self) -> dict[str, Parameter]:
        name, found = self.name, {}
        output = {"component" if name == "membership" else "part": self.outputs}
        if self.terms:
            sets = {"component": self.components} if name == "location_by_component" else {}
            axes = sets | {f"{name}_term": len(self.terms)} | output
            found[name] = Parameter("ZeroSumNormal" if self.zero_sum else "Normal", axes)
        if self.groupings:
            groupings, levels = len(self.groupings), len(self.grouping)
            found[f"{name}_sd"] = Parameter("Gamma", {f"{name}_grouping": groupings} | output)
            found[f"{name}_group"] = Parameter("Real", {f"{name}_level": levels} | output)
        return found

    @property
    def size(self) -> int:
        by_group = (len(self.grouping) + len(self.groupings)) * self.outputs
        return self._sets * len(self.terms) * self._free + by_group

    def _conditional_sd(self, log_sd: np.ndarray) -> np.ndarray:
        return (np.exp(-2 * log_sd[..., self.grouping, :]) + self._information) ** -0.5

    def _moved(self, intercepts: np.ndarray, log_sd: np.ndarray, to_prior: bool) -> np.ndarray:
        """Add a constant by group, so that one weighted mean takes the other's value in SDs."""
        if not self.zero_sum:
            return intercepts
        prior = np.exp(-2 * log_sd[..., self.grouping, :])
        old, new = (prior + self._information, prior)[:: 1 if to_prior else -1]
        was, will = (np.sqrt(weights.sum(-1, keepdims=True)) for weights in (old, new))
        return intercepts + ((old / was - new / will) * intercepts).sum(-1, keepdims=True) / will

    def pack(self, linked: Linked, priors: Resolved) -> np.ndarray:
        name, pieces = self.name, []
        if self.terms:
            slopes = linked[name] / priors[name][1]
            if self.zero_sum:
                slopes = slopes[..., :-1] - slopes[..., -1:] / (1 + np.sqrt(self.outputs))
            pieces.append(slopes.reshape(*slopes.shape[: -priors[name][1].ndim], -1))
        if self.groupings:
            log_sd = linked[f"{name}_sd"]
            intercepts = self._moved(linked[f"{name}_group"], log_sd, to_prior=False)
            for array in (intercepts / self._conditional_sd(log_sd), log_sd):
                pieces.append(array.reshape(*array.shape[:-2], -1))
        return np.concatenate(pieces, axis=-1)

    def unpack(self, coordinates: np.ndarray, priors: Resolved) -> Linked:
        name, linked, leading = self.name, {}, coordinates.shape[:-1]
        head, rest = np.split(coordinates, [self._sets * len(self.terms) * self._free], axis=-1)
        if self.terms:
            slopes = head.reshape(*leading, *priors[name][1].shape[:-1], -1)
            if self.zero_sum:
                last = -slopes.sum(-1, keepdims=True) / np.sqrt(self.outputs)
                slopes = np.concatenate([slopes + last / (1 + np.sqrt(self.outputs)), last], -1)
            linked[name] = slopes * priors[name][1]
        if self.groupings:
            rest = rest.reshape(*leading, -1, self.outputs)
            z, log_sd = np.split(rest, [len(self.grouping)], axis=-2)
            intercepts = self._moved(z * self._conditional_sd(log_sd), log_sd, to_prior=True)
            linked |= {f"{name}_sd": log_sd, f"{name}_group": intercepts}
        return linked

    def default_priors(self, sample: Sample, variance: np.ndarray) -> dict[str, Any]:
        """``variance`` is that of each output over all rows."""
        priors = {}
        if self.terms:
            scale = np.sqrt(variance.mean() if self.zero_sum else variance)
            spread = sample.terms[self.name].columns.std(0)[:, None]
            priors[self.name] = 0.0, _WIDTH * scale / spread
        if self.groupings:
            priors[f"{self.name}_sd"] = _SD_SHAPE, 2 * _SD_SHAPE / np.sqrt(variance)
        return priors

    def centre(self, priors: Resolved) -> Linked:
        zeros = np.zeros((len(self.grouping), self.outputs))
        return super().centre(priors) | ({f"{self.name}_group": zeros} if self.groupings else {})

    def draw_prior(
        self, priors: Resolved, rng: np.random.Generator, leading: tuple[int, ...]
    ) -> Linked:
        linked = super().draw_prior(priors, rng, leading)
        if self.groupings:
            sd = np.exp(linked[f"{self.name}_sd"][..., self.grouping, :])
            linked[f"{self.name}_group"] = rng.normal(0, sd)
        return linked

    def log_constant(self, priors: Resolved) -> float:
        units = np.log(priors[self.name][1][..., : self._free]).sum() if self.terms else 0.0
        intercepts = len(self.grouping) * self.outputs
        return super().log_constant(priors) + units - intercepts * np.log(2 * np.pi) / 2

    def declare(self, priors: Resolved) -> dict[str, Any]:
        import pymc as pm

        found = {name: law.declare(name, priors[name]) for name, law in self._with_priors().items()}
        if self.groupings:
            name, sd = f"{self.name}_group", found[f"{self.name}_sd"][self.grouping]
            law = self.parameters[name]
            found[name] = pm.Normal(name, 0, sd, shape=law.shape, dims=law.dims)
        return found

    def predict(self, parameters: dict[str, Any], terms: Terms) -> Any:
        """The definition, in NumPy or PyTensor: ``(row, output)``, after any axis of components."""
        total = terms.columns @ parameters[self.name] if self.terms else 0.0
        if self.groupings:
            total = total + parameters[f"{self.name}_group"][terms.levels].sum(-2)
        return total

    def predict_drawn(self, linked: Linked, draw: np.ndarray, k: np.ndarray, terms: Terms) -> Any:
        """The predictor ``(row, output)``, where each row has its own ``draw`` and component.

        A new group adds nothing.
        """
        total = 0.0
        if self.terms:
            slopes = linked[self.name]
            own = slopes[draw, k] if self.name == "location_by_component" else slopes[draw]
            total = np.einsum("nj,njd->nd", terms.columns, own)
        if self.groupings:
            intercepts = linked[f"{self.name}_group"][draw[:, None], terms.levels]
            total = total + (intercepts * (terms.levels >= 0)[..., None]).sum(1)
        return total

    def draw_new(
        self, linked: Linked, draw: np.ndarray, terms: Terms, rng: np.random.Generator
    ) -> np.ndarray | float:
        """What new groups add to that: intercepts from their prior, afresh for each row."""
        if not (new := terms.levels < 0).any():
            return 0.0
        return rng.normal(0, np.exp(linked[f"{self.name}_sd"][draw]) * new[..., None]).sum(1)

    def fuse(self, at: int, priors: Resolved, sample: Sample) -> Predictor:
        def by_output(name: str) -> np.ndarray:
            if name not in self.parameters:
                return np.zeros((0, self.outputs, 2))
            return np.stack(priors[name], -1).reshape(-1, self.outputs, 2)

        nothing = np.zeros((len(sample), 0))
        columns, levels = sample.terms[self.name] if self.size else (nothing, nothing)
        return Predictor(
            REGRESSION.routines() if self.size else np.zeros(0),
            at,
            self._free,
            in_blocks(columns),
            in_blocks(levels, np.uint32),
            by_output(self.name),
            self.grouping,
            self._information,
            by_output(f"{self.name}_sd"),
        )

    def rounds(self) -> list[Round]:
        slopes = self._sets * len(self.terms) * self._free
        rounds = [list(np.arange(slopes).reshape(self._sets, -1))]
        rest = np.arange(slopes, self.size).reshape(-1, self.outputs)
        levels, sds = np.split(rest, [len(self.grouping)])
        return [*rounds, *(list(levels[self.grouping == g]) for g in range(len(sds))), list(sds)]

    def coords(self, parts: list[str]) -> dict[str, list]:
        labels = {
            "term": list(self.terms),
            "grouping": [name for name, _ in self.groupings],
            "level": [f"{name}[{level}]" for name, levels in self.groupings for level in levels],
        }
        return {f"{self.name}_{axis}": names for axis, names in labels.items() if names}
