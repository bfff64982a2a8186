"""A fit as ArviZ expects it."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ssdmm.estimators.density import Density
from ssdmm.estimators.imputation import uncensored
from ssdmm.estimators.table import Table
from ssdmm.inference.settings import computing
from ssdmm.models.priors import Linked
from ssdmm.models.sample import Sample, repeats

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

_LEADING = ("chain", "draw")
_PRIOR_DRAWS = 1000
# A predictive group holds at most 200 MB, and a million cells are simulated at once.
_MOST_CELLS, _CELLS_AT_ONCE = 25_000_000, 1_000_000


def inference_data(
    density: Density, stats: dict[str, np.ndarray], columns: list[str], table: Table | None
) -> "xr.DataTree":
    """The draws, the sampler's statistics and any training rows, in which a blank is NaN."""
    import xarray as xr

    groups = {"posterior": _parameters(density, columns, density.posterior.draws)}
    if table is not None:
        table = _as_counted(table)
        rows = density.reading.embedding.rows(density.reading(table)[0])
        axes = _observed_axes(density, table)
        groups["observed_data"] = xr.Dataset({"y": (tuple(axes), rows)}, axes)
    if stats:
        variables = {name: (_LEADING, array) for name, array in stats.items()}
        groups["sample_stats"] = xr.Dataset(variables, _numbers(density.posterior.draws))
    return xr.DataTree.from_dict(groups)


def extended(
    tree: "xr.DataTree",
    density: Density,
    table: Table,
    optimism: float,
    rng: np.random.Generator,
    cores: int,
) -> "xr.DataTree":
    """A copy with the log likelihood, the log prior, prior draws and both predictive groups."""
    import xarray as xr

    from ssdmm.models.declare import log_priors

    table, posterior = _as_counted(table), density.posterior
    model, (sample, jacobian) = posterior.model, density.reading(table)
    axes, numbers = _observed_axes(density, table), _numbers(posterior.draws)
    coords, shape = _coords(density, table.columns), posterior.draws["weights"].shape[:2]

    pointwise = posterior.reduce(sample, lambda densities, _: densities.T, cores).T
    pointwise += jacobian - optimism
    pointwise *= sample.weights
    likelihood = {"y": ((*_LEADING, "row"), pointwise.reshape(*shape, -1))}
    terms = {}
    for name, array in log_priors(model, coords, posterior.flat).items():
        # A prior on whole vectors has no last axis, and a potential has none at all.
        dims = model.layout[name].dims[: array.ndim - 1] if name in model.layout else ()
        terms[name] = (*_LEADING, *dims), array.reshape(*shape, *array.shape[1:])

    sample = uncensored(posterior, sample, rng)
    observed = {"y": (tuple(axes), density.reading.embedding.rows(sample))}

    def predictive(draws: Linked) -> xr.Dataset:
        chains, length = draws["weights"].shape[:2]
        every = -(-chains * length * table.values.size // _MOST_CELLS)
        few = {name: array[:, ::every] for name, array in draws.items()}
        rows = _replicate(density, few, sample, rng)
        kept = {"chain": np.arange(chains), "draw": np.arange(0, length, every)}
        return xr.Dataset({"y": ((*_LEADING, *axes), rows)}, kept | axes)

    prior = model.draw_prior(rng, (1, _PRIOR_DRAWS))
    groups = {name: node.to_dataset() for name, node in tree.children.items()} | {
        "observed_data": xr.Dataset(observed, axes),
        "log_likelihood": xr.Dataset(likelihood, numbers | {"row": axes["row"]}),
        "log_prior": xr.Dataset(terms, numbers | coords),
        "prior": _parameters(density, table.columns, prior),
        "prior_predictive": predictive(prior),
        "posterior_predictive": predictive(posterior.draws),
    }
    # ArviZ's power scaling adds an axis named alpha, and fails on a variable of that name.
    for name in ("posterior", "prior", "log_prior") if "alpha" in model.layout else ():
        groups[name] = groups[name].rename_vars(alpha="alphas")
    return xr.DataTree.from_dict(groups)


def pymc_model(density: Density, table: Table, optimism: float) -> "pm.Model":
    """The model that the draws are from."""
    from ssdmm.models.declare import declare

    table = _as_counted(table)
    axes, reading = _observed_axes(density, table), density.reading
    coords = _coords(density, table.columns) | axes
    return declare(
        density.posterior.model, reading(table)[0], reading.embedding, coords, tuple(axes), optimism
    )


def _as_counted(table: Table) -> Table:
    """Whole weights as repeated rows, the only form in which ArviZ leaves out one at a time."""
    if table.weight is None or (table.weight % 1).any():
        return table
    repeated = table[repeats(table.weight)]
    return replace(repeated, weight=None) if len(repeated) == table.weight.sum() else table


def _replicate(
    density: Density, draws: Linked, sample: Sample, rng: np.random.Generator
) -> np.ndarray:
    """The rows simulated anew for each chain and draw, in the user's columns."""
    from ssdmm.models.declare import replicate

    model, shape, count = density.posterior.model, draws["weights"].shape[:2], len(sample)
    flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in draws.items()}
    total, step, pieces = shape[0] * shape[1] * count, _CELLS_AT_ONCE // model.family.size + 1, []
    with computing():
        for first in range(0, total, step):
            draw, row = np.divmod(np.arange(first, min(first + step, total)), count)
            pieces.append(replicate(model, density.reading.embedding, flat, draw, sample[row], rng))
    return np.concatenate(pieces).reshape(*shape, count, -1)


def _parameters(density: Density, columns: list[str], draws: Linked) -> "xr.Dataset":
    import xarray as xr

    variables = {
        name: ((*_LEADING, *law.dims), law.constrain(draws[name]))
        for name, law in density.posterior.model.layout.items()
    }
    return xr.Dataset(variables, _numbers(draws) | _coords(density, columns))


def _numbers(draws: Linked) -> dict[str, np.ndarray]:
    return dict(zip(_LEADING, map(np.arange, draws["weights"].shape), strict=False))


def _coords(density: Density, columns: list[str]) -> dict[str, list]:
    model = density.posterior.model
    return model.coords(density.reading.embedding.names(columns, model.family.columns))


def _observed_axes(density: Density, table: Table) -> dict[str, list]:
    """The rows' labels, and the user's columns: the ``part`` axis, unless a map mixes them."""
    same = _coords(density, table.columns)["part"] == table.columns
    return {"row": table.rows.tolist(), "part" if same else "column": table.columns}
