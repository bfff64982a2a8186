"""ArviZ's PSIS leave-one-out, computed a block of rows at a time."""

import dataclasses
import warnings
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats import loo as arviz_loo
from arviz_stats.base import array_stats

from ssdmm.inference.posterior import Posterior, log_mean
from ssdmm.models.sample import Sample

FEWEST_DRAWS = 50
_ENTRIES = 10_000_000


def loo(
    posterior: Posterior, sample: Sample, jacobian: np.ndarray, rows: np.ndarray, cores: int
) -> Any:
    """The result of ``arviz.loo``, pointwise, for the rows as the user gave them.

    A row of weight ``w`` stands for ``w`` rows, of which one is left out.
    """
    weight, shape = sample.weights, posterior.draws["weights"].shape[:2]
    block, efficiency = max(1, _ENTRIES // len(posterior)), None
    pieces, fitted = [], []
    for first in range(0, len(sample), block):
        at = slice(first, first + block)
        table = posterior.reduce(sample[at], lambda densities, _: densities.T, cores)
        table = (table + jacobian[at, None]).reshape(-1, *shape)
        fitted.append(log_mean(table.reshape(len(table), -1).T))
        if efficiency is None:
            ess = array_stats.ess(table[:: 1 + len(table) // 20], method="mean", relative=True)
            efficiency = float(np.nanmean(ess)) if shape[0] > 1 else 1.0
        # ArviZ cannot fit a tail to tied values, as a row of one part has in every draw.
        table += np.linspace(0, 1e-9, len(posterior)).reshape(shape)
        array = xr.DataArray(table, dims=("row", "chain", "draw"), coords={"row": rows[at]})
        tree = xr.DataTree.from_dict({"log_likelihood": array.to_dataset(name="y")})
        with warnings.catch_warnings(action="ignore"):  # The caller names the influential rows.
            piece = arviz_loo(tree, pointwise=True, reff=efficiency)
        pieces.append(dataclasses.replace(piece, log_weights=None))
    each = xr.concat([piece.elpd_i for piece in pieces], "row")
    total = float(weight @ each.values)
    return dataclasses.replace(
        pieces[0],
        elpd=total,
        se=float(np.sqrt(weight @ (each.values - total / weight.sum()) ** 2)),
        p=float(weight @ np.concatenate(fitted)) - total,
        n_data_points=len(each),
        warning=any(piece.warning for piece in pieces),
        elpd_i=each,
        pareto_k=xr.concat([piece.pareto_k for piece in pieces], "row"),
    )
