"""Fitting a target by ``pm.sample`` and the Gibbs step."""

import multiprocessing
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.backends.ndarray import NDArray

from ssdmm.inference.atlas import Atlas, pick
from ssdmm.inference.gibbs import GibbsStep, default_steps, from_values
from ssdmm.inference.gibbs_reader import Point
from ssdmm.inference.laplace import evaluate
from ssdmm.inference.runs import Effort, Run, overdispersed
from ssdmm.inference.settings import Settings
from ssdmm.models.declare import declare
from ssdmm.models.families.base import Conjugate
from ssdmm.models.target import Target
from ssdmm.progress import is_shown

TUNE = 300


class FittingStep(GibbsStep):
    """The step for a model declared from a target, whose modes are known."""

    def __init__(
        self, _: Any = None, *, target: Target, atlas: Atlas, origins: np.ndarray, **options: Any
    ) -> None:
        self.target, self.atlas, self.origins = target, atlas, origins
        super().__init__(**options)

    def _connect(self, model: pm.Model, observed: Any) -> tuple[Any, dict[str, Any], Any]:
        return lambda _: (self.target, np.zeros(1)), {rv.name: rv for rv in model.free_RVs}, None

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        try:
            return super().step(point)
        except KeyboardInterrupt as interrupt:  # PyMC would only go on to the next chain.
            raise RuntimeError("Interrupted") from interrupt

    def _before_sweep(
        self, target: Target, log_weights: np.ndarray, theta: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        atlas, rng = self.atlas, self.rng
        if self.iteration == 0:
            mode = pick(atlas.log_mass / 2, rng.random())
            z = overdispersed(lambda z: target(atlas.place(z, mode))[0], self.origins, rng)
            return target.split(atlas.place(z, mode))
        if len(atlas.centre) > 1:
            return target.split(atlas.jump(target, target.join(log_weights, theta), rng))
        return log_weights, theta


class _ValueTrace(NDArray):
    """Records the transformed values as they are, which spares evaluating a graph each draw."""

    def setup(self, draws: int, chain: int, sampler_vars: Any = None) -> None:
        self.samples: dict = {}  # PyMC makes each chain's trace as a shallow copy.
        super().setup(draws, chain, sampler_vars)


def sample(
    target: Target,
    atlas: Atlas,
    origins: np.ndarray,
    settings: Settings,
    effort: Effort,
    rng: np.random.Generator,
) -> Run:
    """Run ``pm.sample`` with the Gibbs step on the target's PyMC model."""
    # PyTensor only evaluates the first point, so it interprets, and compiles nothing.
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""), declare(target) as model:
        step = FittingStep(target=target, atlas=atlas, origins=origins, sweeps=effort.thin)
        first = step._values(target, *target.split(atlas.centre[0]))
        try:
            trace = pm.sample(
                settings.draws,
                tune=(TUNE if settings.tune is None else settings.tune) * effort.warm_up,
                chains=settings.chains,
                cores=1 if multiprocessing.current_process().daemon else settings.cores,
                step=step,
                trace=_ValueTrace(
                    vars=model.value_vars,
                    fn=lambda *values: values,
                    var_shapes={name: value.shape for name, value in first.items()},
                    var_dtypes=dict.fromkeys(first, float),
                ),
                random_seed=int(rng.integers(2**31)),
                quiet=not is_shown(settings.progress),
                progressbar="combined",
                compute_convergence_checks=False,
                idata_kwargs={"include_transformed": True},
            )
        except ValueError as error:
            if "Not enough samples" in str(error):  # PyMC's word for an interrupted warm-up.
                raise KeyboardInterrupt from None
            raise
    shape = settings.chains, settings.draws
    if trace.sample_stats["occupied"].shape != shape:
        raise KeyboardInterrupt  # PyMC catches an interrupt and returns what it has.

    linked = from_values({role: trace.posterior[name].values for role, name in step.names.items()})
    theta = target.family.pack(linked)
    positions = target.join(linked.get("weights", np.zeros((*shape, 1))), theta)
    heights = evaluate(target, positions.reshape(-1, target.size), settings)[0]
    rates = np.ma.masked_invalid(np.array(trace.sample_stats["walk_acceptance"].values.tolist()))
    stats = {"lp": heights.reshape(shape), "acceptance_rate": rates.mean(-1).filled(1.0)}
    steps = 1 if isinstance(target.family, Conjugate) else default_steps(theta.shape[-1])
    return Run(positions, stats, heights.size * effort.thin * (steps / target.components / 2 + 20))
