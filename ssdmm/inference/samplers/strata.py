"""Sampling the modes of a large model one at a time, and mixing their draws.

With hundreds of parameters, a chain that moves between modes pays for all of them at every step,
and is caught for long by whatever their charts miss. Here each mode's share of the posterior gets
chains of its own. Each chain then weighs the modes by its own bridge and mixes its own draws, so
that any error in the weights shows in R-hat.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ssdmm.inference.modes.atlas import Atlas, pick
from ssdmm.inference.samplers.bridge import bridge
from ssdmm.inference.samplers.runs import Effort, Run
from ssdmm.inference.settings import Settings

type Sampler = Callable[[Atlas, np.ndarray, Settings, Effort, np.random.Generator], Run]

# A mode gets this many times its expected share of the draws, and no fewer than so many.
_SPARE, _FEWEST = 1.5, 100
_PROPOSALS = 400  # For each chain and mode; the error is then about 0.15 nats.


def sample_apart(
    sample: Sampler, atlas: Atlas, settings: Settings, effort: Effort, rng: np.random.Generator
) -> Run:
    """Run a sampler in each mode, and draw from the runs in proportion to the modes' masses."""
    runs, log_mass, size = [], [], atlas.target.size
    for m, share in enumerate(np.exp(atlas.log_mass)):
        draws, own = (
            int(min(max(_SPARE * share * settings.draws, _FEWEST), settings.draws)),
            atlas.only(m),
        )
        runs.append(sample(own, np.zeros((1, size)), replace(settings, draws=draws), effort, rng))

        def log_ratios(z: np.ndarray, own: Atlas = own) -> np.ndarray:
            return np.nan_to_num(own.log_density(z), nan=-np.inf) + (z**2).sum(1) / 2

        home = (log_ratios(atlas.standardise(chain, m)) for chain in runs[-1].positions)
        log_mass.append(
            [bridge(h, log_ratios(rng.normal(size=(_PROPOSALS, size))), 1)[0] for h in home]
        )
    modes = pick(np.repeat(np.transpose(log_mass)[:, None], settings.draws, axis=1), rng)
    positions = np.empty((*modes.shape, size))
    stats = {name: np.empty(modes.shape, array.dtype) for name, array in runs[0].stats.items()}
    for m, run in enumerate(runs):
        for chain, chosen in enumerate(modes == m):
            at = np.linspace(0, run.positions.shape[1] - 1, chosen.sum()).round().astype(int)
            positions[chain, chosen] = run.positions[chain, at]
            for name, array in stats.items():
                array[chain, chosen] = run.stats[name][chain, at]
    return Run(positions, stats, sum(run.seconds for run in runs))
