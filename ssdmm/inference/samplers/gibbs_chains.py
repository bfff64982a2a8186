"""Fitting a target by chains of Gibbs sweeps, each in a thread of its own."""

import threading
from collections.abc import Iterator
from itertools import count

import numpy as np

from ssdmm.inference.modes.atlas import Atlas, pick
from ssdmm.inference.samplers.gibbs import Sweeper, default_steps
from ssdmm.inference.samplers.langevin import Langevin
from ssdmm.inference.samplers.laplace import evaluate
from ssdmm.inference.samplers.runs import Effort, Run, overdispersed
from ssdmm.inference.settings import Settings
from ssdmm.models.target import Target
from ssdmm.progress import progress_bar
from ssdmm.tasks import in_threads

TUNE = 300

# A position, its acceptance rate, and the seconds that it took.
type Sweeps = Iterator[tuple[np.ndarray, float, float]]


def sample(
    atlas: Atlas, origins: np.ndarray, settings: Settings, effort: Effort, rng: np.random.Generator
) -> Run:
    """Run the chains, each from its own point, spread wider than the posterior."""
    warm_up = (TUNE if settings.tune is None else settings.tune) * effort.warm_up * effort.thin
    total, stop = warm_up + settings.draws * effort.thin, threading.Event()
    repeated = _repeated(atlas.target)

    def chain(own: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
        if repeated is None:
            sweeps = _summed_out(atlas, origins, warm_up, own)
        else:
            sweeps = _allocated(repeated, atlas, origins, warm_up, own)
        positions, rates = np.empty((settings.draws, atlas.target.size)), np.empty(settings.draws)
        seconds = 0.0
        with np.errstate(invalid="ignore", over="ignore"):
            for number, (position, rate, cost) in zip(range(total), sweeps, strict=False):
                if stop.is_set():
                    break
                if number >= warm_up:
                    at, seconds = (number - warm_up) // effort.thin, seconds + cost
                    positions[at], rates[at] = position, rate
                bar.update()
        return positions, rates, seconds

    with progress_bar(None, "Gibbs", total=total * settings.chains, show=settings.progress) as bar:
        runs = in_threads(chain, rng.spawn(settings.chains), settings.cores, stop)
    positions, rates, seconds = map(np.array, zip(*runs, strict=True))
    heights = evaluate(atlas.target, positions.reshape(-1, positions.shape[-1]), settings)[0]
    return Run(
        positions, {"lp": heights.reshape(rates.shape), "acceptance_rate": rates}, seconds.sum()
    )


def _repeated(target: Target) -> Target | None:
    """The target with every row counted once, if the paper's sweep can take it."""
    if not target.separable or (target.sample.weights % 1).any():
        return None
    rows = target.sample.repeated()
    return target.on(rows) if len(rows) == target.rows else None


def _allocated(
    target: Target, atlas: Atlas, origins: np.ndarray, warm_up: int, rng: np.random.Generator
) -> Sweeps:
    mode, sweeper = int(pick(atlas.log_mass / 2, rng)), Sweeper(warm_up)
    z = overdispersed(lambda z: target(atlas.place(z, mode))[0], origins, rng)
    position, steps = atlas.place(z, mode), default_steps(target.own_places.shape[1])
    for number in count():
        if len(atlas) > 1:
            position = atlas.jump(position, rng)
        position, _, rates = sweeper.sweep(target, position, number < warm_up, rng)
        walked = rates[np.isfinite(rates)]
        # A step evaluates one component on its own rows, without the gradient.
        gradients = 20 + steps * len(walked) / (2 * target.components**2)
        yield position, walked.mean() if len(walked) else 1.0, gradients * target.seconds


def _summed_out(
    atlas: Atlas, origins: np.ndarray, warm_up: int, rng: np.random.Generator
) -> Sweeps:
    z, sweeper = overdispersed(lambda z: atlas(z)[0], origins, rng), Langevin(atlas)
    for number in count():
        before = sweeper.gradients
        z, rate = sweeper.sweep(z, number < warm_up, rng)
        yield atlas.land(z[None], rng)[0][0], rate, (sweeper.gradients - before) * atlas.seconds
