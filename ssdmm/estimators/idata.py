"""A fit as ArviZ expects it."""

from typing import TYPE_CHECKING

import numpy as np

from ssdmm.estimators.density import Density
from ssdmm.estimators.table import Table

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr


def inference_data(
    density: Density, stats: dict[str, np.ndarray], columns: list[str], table: Table | None
) -> "xr.DataTree":
    """The draws, the sampler's statistics and any training rows, in which a blank is NaN."""
    import xarray as xr

    posterior, leading = density.posterior, ("chain", "draw")
    sizes = zip(leading, posterior.draws["weights"].shape, strict=False)
    samples = {dim: np.arange(size) for dim, size in sizes}
    variables = {
        name: ((*leading, *law.dims), law.constrain(posterior.draws[name]))
        for name, law in posterior.model.layout.items()
    }
    groups = {"posterior": xr.Dataset(variables, samples | _coords(density, columns))}
    if table is not None:
        rows = density.reading.embedding.rows(density.reading(table)[0])
        axes = _observed_axes(density, table)
        groups["observed_data"] = xr.Dataset({"y": (tuple(axes), rows)}, axes)
    if stats:
        groups["sample_stats"] = xr.Dataset({k: (leading, v) for k, v in stats.items()}, samples)
    return xr.DataTree.from_dict(groups)


def pymc_model(density: Density, table: Table) -> "pm.Model":
    """The model that the draws are from."""
    from ssdmm.models.declare import declare

    axes, reading = _observed_axes(density, table), density.reading
    coords = _coords(density, table.columns) | axes
    return declare(
        density.posterior.model, reading(table)[0], reading.embedding, coords, tuple(axes)
    )


def _coords(density: Density, columns: list[str]) -> dict[str, list]:
    model = density.posterior.model
    return model.coords(density.reading.embedding.names(columns, model.family.columns))


def _observed_axes(density: Density, table: Table) -> dict[str, list]:
    """The rows' labels, and the user's columns, which are the ``part`` axis if no map mixes them."""
    same = _coords(density, table.columns)["part"] == table.columns
    return {"row": table.rows.tolist(), "part" if same else "column": table.columns}
