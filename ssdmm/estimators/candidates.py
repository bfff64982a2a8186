"""Which structures a fit may take, given its arguments and the size of its table."""

from itertools import product

import numpy as np

from ssdmm.errors import InputError, listing
from ssdmm.inference.fit import MOST_DENSE
from ssdmm.models.blueprint import Blueprint
from ssdmm.models.families import CORRELATIONS, MOST_UNFACTORED, TAILS, Structure
from ssdmm.models.families.low_rank import MOST_FACTORS

# "auto" tries covariance matrices up to this many entries in all, which NUTS draws in about a
# minute, and those that are asked for go up to the larger number.
_MOST_TRIED, MOST_ENTRIES = 4500, 50_000
# The most work, in multiplications, that it lets patterns of gaps add to a gradient.
_MOST_GAP_WORK = 3e7


def entries(correlation: str, columns: int, components: int) -> int:
    """How many numbers the covariances hold, at most."""
    each = (columns - 1) / 2 if columns <= MOST_UNFACTORED else MOST_FACTORS + 1
    return {"none": 0, "shared": 1, "full": components}[correlation] * int(columns * each)


def can_correlate(family: str, correlation: str, columns: int) -> bool:
    """Whether the model may hold correlation itself, so that its map need not remove any."""
    affordable = columns > 2 and entries("shared", columns, 1) <= _MOST_TRIED
    return family == "ssd" and (affordable if correlation == "auto" else correlation != "none")


def candidates(
    blueprint: Blueprint, correlation: str, tails: str, components: int, method: str
) -> list[Structure]:
    """The structures that the arguments allow and that have every stated prior, simplest first."""
    found, values = [Structure(blueprint.family)], blueprint.sample.values
    if blueprint.family == "ssd" and blueprint.sample.counts is None:
        columns, correlations = values.shape[1], [correlation]
        if correlation == "auto":
            gaps = np.unique(~np.isfinite(values[:10_000]), axis=0).sum(1)
            work = (
                (gaps**3).sum()
                if columns <= MOST_UNFACTORED
                else len(gaps) * columns * MOST_FACTORS**2
            )
            cheap = columns > 2 and work * components <= _MOST_GAP_WORK
            most = (MOST_DENSE // 2 if method == "laplace" else _MOST_TRIED) * cheap
            correlations = [c for c in CORRELATIONS if entries(c, columns, components) <= most]
        elif (count := entries(correlation, columns, components)) > MOST_ENTRIES:
            raise InputError(
                f"correlation={correlation!r} needs {count:,} parameters for {columns} parts, and "
                f"the limit is {MOST_ENTRIES:,}. Use correlation='auto', or merge parts."
            )
        pairs = product(correlations, TAILS if tails == "auto" else [tails])
        found = [Structure("ssd", *pair) for pair in pairs]
    takes = {structure: blueprint.takes(structure) for structure in found}
    if proper := [s for s in found if blueprint.stated.keys() <= set(takes[s])]:
        return proper
    nearest = min(takes.values(), key=lambda names: len(blueprint.stated.keys() - set(names)))
    lacking = listing(sorted(blueprint.stated.keys() - set(nearest)))
    raise InputError(
        f"This {blueprint.family} model has no {lacking}, so it cannot take a prior on that. It "
        f"takes {', '.join(nearest)}."
    )
