"""nutpie's NUTS on the compiled gradient, in the standard space of the modes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import nutpie

from ssdmm.inference.atlas import Atlas, warped
from ssdmm.inference.native import native_model
from ssdmm.inference.runs import Effort, Run, overdispersed
from ssdmm.inference.settings import Settings
from ssdmm.models.target import Target
from ssdmm.progress import progress_bar
from ssdmm.tasks import in_threads

# The coordinates come whitened, so warm-up has little left to learn.
TUNE = 150
_MOST_DEPTH = 8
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
    target: Target,
    atlas: Atlas,
    origins: np.ndarray,
    settings: Settings,
    effort: Effort,
    rng: np.random.Generator,
) -> Run:
    """Run the chains, each from its own point, spread wider than the posterior."""
    arguments = target.spec, target.rows, target.concentration, atlas
    tune = (TUNE if settings.tune is None else settings.tune) * effort.warm_up

    def start(seed: int) -> np.ndarray:
        own = np.random.default_rng(seed)
        return overdispersed(lambda z: warped(*arguments, z)[0], origins, own)

    model, done = native_model(target, atlas, start)
    draws = settings.draws * effort.thin
    sampler = nutpie.sample(
        model,
        draws=draws,
        tune=max(tune, 1),
        chains=settings.chains,
        cores=min(settings.cores, settings.chains),
        seed=int(rng.integers(2**31)),
        target_accept=effort.accept,
        maxdepth=_MOST_DEPTH,
        save_warmup=False,
        progress_bar=False,
        blocking=False,
    )
    trace = _wait(sampler, done, settings.chains * (tune + draws), settings.progress)

    blocks = {
        name: trace.sample_stats[theirs].values.reshape(settings.chains, -1, effort.thin)
        for name, theirs in _STATS.items()
    }
    stats = {name: block[..., -1] for name, block in blocks.items()}
    # A thinned draw answers for all the transitions that led to it.
    stats["diverging"], stats["n_steps"] = blocks["diverging"].any(-1), blocks["n_steps"].sum(-1)
    z = trace.posterior["z"].values[:, effort.thin - 1 :: effort.thin]
    if len(atlas.centre) == 1:
        positions, stats["lp"] = atlas.place(z, 0), stats["lp"] - atlas.log_det[0]
    else:
        uniforms = rng.random(z.shape[:2])

        def land(chain: int) -> list[tuple[np.ndarray, int, float]]:
            pairs = zip(np.ascontiguousarray(z[chain]), uniforms[chain], strict=True)
            return [atlas.land(target, *pair) for pair in pairs]

        landed = in_threads(land, range(len(z)), settings.cores)
        positions, stats["lp"] = (np.array([[d[i] for d in one] for one in landed]) for i in (0, 2))
    return Run(positions, stats, float(stats["n_steps"].sum()) * len(atlas.centre))


def _wait(sampler: Any, done: Callable[[], int], total: int, show: bool) -> Any:
    """Wait under a progress bar. An interrupt stops the chains and is passed on."""
    try:
        with progress_bar(None, "NUTS", total=total, show=show) as bar:
            while True:
                with suppress(TimeoutError):
                    return sampler.wait(timeout=0.2)
                bar.update(done() - bar.n)
    except KeyboardInterrupt:
        sampler.cancel()
        raise
