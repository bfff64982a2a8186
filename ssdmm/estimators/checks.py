"""Checks of users' rows and arguments, with errors that name the row, the column and the fix."""

from numbers import Integral
from typing import Any

import numpy as np

from ssdmm.errors import InputError, listing
from ssdmm.estimators.table import Table
from ssdmm.models.embedding import COMPOSITIONAL


def check_values(table: Table, embed: str, allows_gaps: bool) -> None:
    """Refuse values that the embedding cannot take; ``allows_gaps`` admits zeros and blanks."""
    values = table.values
    if not allows_gaps:
        table.refuse(
            table.below,
            "Entries below a detection limit",
            "Only embed='closure' with the ssd, scaled-dirichlet or dirichlet family takes limits. "
            "Use that, or fill them first with its impute() or with --below-limit 0.65.",
        )
    table.refuse(np.isinf(values), "Infinite values (inf)", "Correct them or drop those rows.")
    if embed not in COMPOSITIONAL:
        table.refuse(np.isnan(values), "Missing values (NaN)", "Fill them in or drop those rows.")
        return
    table.refuse(
        values < 0,
        "Negative values",
        "Parts of a composition cannot be negative. If the columns are ordinary features, use "
        "embed='whiten' (--embed whiten).",
    )
    if not allows_gaps:
        advice = (
            "Only embed='closure' with the ssd, scaled-dirichlet or dirichlet family models "
            "those exactly: use that, or replace them yourself."
        )
        table.refuse(np.isnan(values), "Missing parts (NaN)", advice)
        table.refuse(values == 0, "Zero parts", advice)
    if (empty := ~(values > 0).any(1)).any():
        raise InputError(
            f"Row {listing(table.rows[empty])} has no part above zero"
            + " and its detection limit" * (table.limits is not None)
            + ", so it is no composition. Drop such rows."
        )


def check_training(table: Table, embed: str, components: int, scale: Table | None = None) -> None:
    """Refuse a table that cannot support the model, before any time is spent on it.

    Columns must vary in ``scale``, which is by default the table itself.
    """
    spread = (table if scale is None else scale).values
    values, (rows, columns) = table.values, table.values.shape
    if rows < (least := max(3, 2 * components)):
        raise InputError(
            f"Too few rows: {rows} sample(s), and {components} component(s) need at least {least}. "
            "Give more rows or ask for fewer components."
        )
    if columns < 2 and embed != "whiten":
        raise InputError(
            f"embed='{embed}' needs at least 2 columns, but the table has 1 feature(s). For a "
            "single feature use embed='whiten'."
        )

    def named(bad: np.ndarray) -> str:
        return listing(np.array(table.columns)[bad])

    if embed in COMPOSITIONAL:
        if (unknown := np.isnan(values).all(0)).any():
            raise InputError(f"Column {named(unknown)} is blank in every row. Leave it out.")
        head = values[:: 1 + rows // 10_000]
        values = np.nan_to_num(head / np.nansum(head, axis=1, keepdims=True)).round(10)
    elif (flat := np.ptp(spread, axis=0) <= 1e-14 * np.abs(spread).max(0)).any():
        raise InputError(f"Column {named(flat)} has the same value in every row. Leave it out.")
    elif embed == "whiten" and _is_closed(values):
        raise InputError(
            "The rows all have the same sum, so they are compositions, and embed='whiten' is "
            "singular on them. Use embed='logratio'."
        )
    enough = max(3, components + 1)
    if len(np.unique(values[:200], axis=0)) >= enough:
        return
    if (distinct := len(np.unique(values, axis=0))) < enough:
        raise InputError(
            f"Too few distinct rows: {distinct}, and {components} component(s) need at least "
            f"{enough}. Drop the duplicates and ask for fewer components."
        )


def _is_closed(values: np.ndarray) -> bool:
    """Whether the rows are shares of one total, up to rounding."""
    sums = values.sum(1)
    wobble = min(0.1 * np.sqrt(values.var(0).sum()), 0.01 * sums.mean())
    return bool((values >= 0).all() and sums.std() < wobble)


def check_choice(name: str, value: Any, choices: Any) -> None:
    """Refuse an argument that is none of its choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {listing(choices, 10)}, not {value!r}.")


def check_count(name: str, value: Any, least: int, most: int) -> None:
    """Refuse an argument that is no whole number in its range."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def interval_ends(prob: float) -> list[float]:
    """The quantiles that bound an equal-tailed interval."""
    if not 0 < prob < 1:
        raise InputError(f"prob must lie between 0 and 1, such as 0.9, not {prob!r}.")
    return [(1 - prob) / 2, (1 + prob) / 2]
