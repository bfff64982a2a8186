"""nutpie's NUTS (Hoffman and Gelman, "The No-U-Turn Sampler"), in the modes' standard space."""

from contextlib import suppress
from typing import Any

import numpy as np
import nutpie

from ssdmm.inference.modes.atlas import Atlas
from ssdmm.inference.samplers.nutpie_adapter import native_model
from ssdmm.inference.samplers.runs import Effort, Run, overdispersed
from ssdmm.inference.settings import Settings
from ssdmm.progress import progress_bar
from ssdmm.tasks import in_threads

# The coordinates come whitened, so warm-up has little left to learn.
TUNE = 150
_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "tree_depth": "depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "acceptance_rate": "mean_tree_accept",
    "lp": "logp",
}


def sample(
    atlas: Atlas,
    origins: np.ndarray,
    settings: Settings,
    effort: Effort,
    rng: np.random.Generator,
) -> Run:
    """Run the chains, each from its own point, spread wider than the posterior."""
    tune = (TUNE if settings.tune is None else settings.tune) * effort.warm_up

    def start(seed: int) -> np.ndarray:
        own = np.random.default_rng(seed)
        return overdispersed(lambda z: atlas(z)[0], origins, own)

    recorded = atlas.handle.value.recorded
    recorded[0] = 0
    draws = settings.draws * effort.thin
    sampler = nutpie.sample(
        native_model(atlas, start),
        draws=draws,
        tune=max(tune, 1),
        chains=settings.chains,
        cores=min(settings.cores, settings.chains),
        seed=int(rng.integers(2**31)),
        target_accept=effort.accept,
        maxdepth=settings.depth,
        save_warmup=False,
        progress_bar=False,
        blocking=False,
    )
    trace = _wait(sampler, recorded, settings.chains * (tune + draws), settings.progress)

    blocks = {
        name: trace.sample_stats[theirs].values.reshape(settings.chains, -1, effort.thin)
        for name, theirs in _STATS.items()
    }
    stats = {name: block[..., -1] for name, block in blocks.items()}
    # A thinned draw answers for all the transitions that led to it.
    stats["diverging"], stats["n_steps"] = blocks["diverging"].any(-1), blocks["n_steps"].sum(-1)
    z = trace.posterior["z"].values[:, effort.thin - 1 :: effort.thin]
    if len(atlas) == 1:  # Then the chains' own log density is the posterior's.
        positions, stats["lp"] = atlas.place(z, 0), stats["lp"] - atlas.log_det[0]
    else:
        chains = zip(z, rng.spawn(len(z)), strict=True)
        landed = in_threads(lambda chain: atlas.land(*chain), chains, settings.cores)
        positions, stats["lp"] = map(np.array, zip(*landed, strict=True))
    return Run(positions, stats, float(stats["n_steps"].sum()) * atlas.seconds)


def _wait(sampler: Any, recorded: np.ndarray, total: int, show: bool) -> Any:
    """Wait under a progress bar. An interrupt stops the chains and is passed on."""
    try:
        with progress_bar(None, "NUTS", total=total, show=show) as bar:
            while True:
                with suppress(TimeoutError):
                    return sampler.wait(timeout=0.2)
                bar.update(int(recorded[0]) - bar.n)
    except KeyboardInterrupt:
        sampler.cancel()
        raise
