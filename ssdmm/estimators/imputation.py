"""Filling blanks and non-detects from a posterior, in the units of the rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ssdmm.estimators.table import Table, places
from ssdmm.inference import new_groups
from ssdmm.inference.posterior import Posterior
from ssdmm.inference.settings import computing
from ssdmm.models.maps import close_logs
from ssdmm.models.sample import Sample

# One value is the mean of so many draws, which add 0.2% to its error. Large tables get fewer, to
# keep to about so many rows drawn in all, but never so few that they add 2%.
_MOST_DRAWS, _FEWEST_DRAWS, _ROWS_DRAWN = 256, 32, 400_000
_CELLS_AT_ONCE = 1_000_000


def _draws_to_average(table: Table) -> int:
    """How many draws stand behind each single value."""
    rows = int(table.unknown.any(1).sum())
    return int(np.clip(_ROWS_DRAWN // max(rows, 1), _FEWEST_DRAWS, _MOST_DRAWS))


def draw_values(
    posterior: Posterior, sample: Sample, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Completed values ``(draw, row, part)``. The rows of one draw share their parameters."""
    chosen = np.resize(rng.permutation(len(posterior)), count)
    few = replace(posterior, draws={n: a[None, chosen] for n, a in posterior.flat.items()})
    model, flat, found = few.model, few.flat, []
    sets = {n: a.reshape(-1, *a.shape[2:]) for n, a in model.family.by_component(flat).items()}
    block = max(1, _CELLS_AT_ONCE // (count * model.family.columns))
    with computing():
        for first in range(0, len(sample), block):
            own = sample[first : first + block]
            draw, row = np.divmod(np.arange(count * len(own)), len(own))
            shares = few.evaluate(own)[1].transpose(0, 2, 1).reshape(len(row), -1)
            k = (shares / rng.exponential(size=shares.shape)).argmax(1)
            rows = own[row]
            offsets = model.offsets(flat, draw, k, rows)
            offsets += new_groups.draw_intercepts(model, flat, draw, k, rows.less(offsets), rng)
            which = draw * model.components + k
            values = model.family.complete(sets, which, rows.less(offsets), rng) + offsets
            if parts := list(model.presence.parts):
                blank = (np.isnan(rows.values) & ~rows.below)[:, parts]
                zero = rng.random(blank.shape) > special.expit(flat["presence"][draw, k])
                values[:, parts] = np.where(blank & zero, -np.inf, values[:, parts])
            values = np.where(np.isnan(rows.values), np.fmin(values, rows.bounds), rows.values)
            found.append(values.reshape(count, len(own), -1))
    return np.concatenate(found, axis=1)


def uncensored(posterior: Posterior, sample: Sample, rng: np.random.Generator) -> Sample:
    """The sample with each non-detect at one draw, to compare with rows from the model.

    Those cannot be censored alike, since a measured entry's limit need not be known. See Gelman
    et al., "Multiple imputation for model checking".
    """
    if not sample.censored:
        return sample
    drawn = np.where(sample.below, draw_values(posterior, sample, 1, rng)[0], sample.values)
    return replace(sample, values=close_logs(drawn), limits=None)


def filled(table: Table, draw: Callable[[Table, int], np.ndarray], draws: int | None) -> np.ndarray:
    """The table's values ``(draw, row, column)``, completed by ``draw(rows, count)``.

    With no ``draws`` there is one: the geometric mean, or 0 where a part is more likely absent.
    """
    out, count = (
        np.repeat(table.values[None], draws or 1, axis=0),
        draws or _draws_to_average(table),
    )
    gappy = np.flatnonzero(table.unknown.any(1))
    # Several draws are made at once, since all rows of each must share its parameters.
    pieces = 1 if draws else 1 + len(gappy) * count * out.shape[2] // (10 * _CELLS_AT_ONCE)
    for rows in np.array_split(gappy, pieces) if len(gappy) else ():
        own = table[rows]
        logs = draw(own, count)
        if draws is None:
            present = np.isfinite(logs)
            mean = logs.sum(0, where=present) / np.maximum(present.sum(0), 1)
            logs = np.where(present.mean(0) >= 0.5, mean, -np.inf)[None]
        amounts = np.exp(np.minimum(logs + np.log(np.nansum(own.values, 1, keepdims=True)), 700))
        amounts = np.where(np.isfinite(logs), np.maximum(amounts, np.finfo(float).tiny), 0.0)
        if own.limits is not None:  # Rounding must not lift one to its limit.
            amounts = np.where(own.below, np.minimum(amounts, np.nextafter(own.limits, 0)), amounts)
        out[:, rows] = np.where(own.unknown, amounts, own.values)
    return out


def like_given(X: Any, table: Table, values: np.ndarray, several: bool) -> Any:
    """Completed values in the order of ``X``'s columns; one table is a frame if ``X`` is."""
    values = values[..., np.argsort(places(X, table))]
    if several:
        return values
    return pd.DataFrame(values[0], X.index, X.columns) if isinstance(X, pd.DataFrame) else values[0]
