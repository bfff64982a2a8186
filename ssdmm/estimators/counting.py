"""Whether a table holds counts, and the checks that counts must pass."""

from typing import NamedTuple

import numpy as np

from ssdmm.errors import InputError, listing
from ssdmm.estimators.table import Table
from ssdmm.models.families.counted import COUNTED

# Totals vary where their 95th percentile is this many times their 5th. Rounded percentages, and
# diaries that nearly fill a day, stay well within it.
_VARYING = 1.1
# Small counts are common where this share of the entries above zero are 1 or 2.
_COMMON = 0.02
# Counts scatter at least as a multinomial does. A column is steadier than that where its variance
# falls short by this many standard errors, and by this ratio.
_ERRORS, _STEADIER = 5.0, 0.8
# Past this total, rounding error in a row's log probability passes 0.01.
MOST_TOTAL = 1e12
_MOST_CELLS = 5_000_000  # The choice rests on rows with about so many cells.


class Counting(NamedTuple):
    """Whether rows are taken as counts, and why; no reason is given where none is in doubt."""

    counts: bool = False
    reason: str = ""


def check_argument(counts: object, family: str, embed: str) -> None:
    """Refuse a ``counts`` that is none of its choices, or that the other arguments rule out."""
    if not isinstance(counts, bool | np.bool_) and not (
        isinstance(counts, str) and counts == "auto"
    ):
        raise InputError(f"counts must be 'auto', True or False, not {counts!r}.")
    if counts != "auto" and counts and (family not in COUNTED or embed != "closure"):
        raise InputError(
            f"counts=True needs embed='closure' and one of the families {listing(COUNTED)}, not "
            f"embed={embed!r} and family={family!r}."
        )


def choose(table: Table, counts: bool | str, family: str, embed: str) -> Counting:
    """What the argument ``counts`` means for this table."""
    if counts != "auto":
        return Counting(bool(counts), f"counts={bool(counts)}" * bool(counts))
    if family not in COUNTED or embed != "closure" or _fractions(table.values).any():
        return Counting()
    if table.limits is not None:
        return Counting(False, "some are below a detection limit")
    rows = table.values if table.weight is None else table.values[table.weight > 0]
    rows = rows[:: 1 + rows.size // _MOST_CELLS]
    totals = np.nansum(rows, axis=1)
    low, high = np.quantile(totals, [0.05, 0.95])
    small = np.isin(rows, (1, 2)).sum() / (rows > 0).sum()
    if high < _VARYING * low:
        return Counting(False, "their totals hardly vary")
    if small < _COMMON or not all((rows == entry).any() for entry in (0, 1, 2)):
        return Counting(False, "entries of 0, 1 and 2 are rare")
    if (steady := _steady(rows)).any():
        names = listing(np.array(table.columns)[steady])
        return Counting(False, f"column {names} varies less than counting alone would make it")
    return Counting(
        True,
        f"they are whole numbers, their totals run from {totals.min():,.0f} to "
        f"{totals.max():,.0f}, and {small:.0%} of the entries above zero are 1 or 2",
    )


def _fractions(values: np.ndarray) -> np.ndarray:
    return values > np.floor(values)


def _steady(rows: np.ndarray) -> np.ndarray:
    """Which columns scatter less than counts can, as rounded measurements do: Pearson's test."""
    rows = rows[~np.isnan(rows).any(1)]
    shares = rows.sum(0) / max(rows.sum(), 1)
    expected = np.outer(rows.sum(1), shares)
    # A squared residual says little where under half a count is expected, of this or of the rest.
    variance = expected * (1 - shares)
    used = variance >= 0.5
    inverse, count = used / np.maximum(variance, 0.5), np.maximum(used.sum(0), 1)
    ratio = ((rows - expected) ** 2 * inverse).sum(0) / count
    error = np.sqrt(2 * count + inverse.sum(0)) / count
    return ratio < np.minimum(1 - _ERRORS * error, _STEADIER)


def check_structure(counting: Counting, correlation: str, tails: str, stated: dict) -> None:
    """Refuse what a model of counts does not have."""
    asked = [f"correlation={correlation!r}"] * (correlation not in ("auto", "none"))
    asked += [f"tails={tails!r}"] * (tails not in ("auto", "light"))
    asked += [f"a prior on {name}" for name in ("a", "presence") if name in stated]
    if counting.counts and asked:
        raise InputError(
            f"The rows are taken as counts ({counting.reason}), and a model of counts cannot have "
            f"{' or '.join(asked)}. Leave that out, or take the rows as exact shares with "
            "counts=False (--counts no)."
        )


def check_counts(table: Table) -> None:
    """Refuse rows that a model of counts cannot take."""
    table.refuse(
        table.below,
        "Entries below a detection limit",
        "Counts take no limits: give the counts, or fit with counts=False (--counts no).",
    )
    table.refuse(
        _fractions(table.values),
        "Values that are not whole numbers",
        "This is a model of counts: give the raw counts, not shares or normalised values, or fit "
        "with counts=False (--counts no).",
    )
    if (huge := np.nansum(table.values, axis=1) > MOST_TOTAL).any():
        raise InputError(
            f"The counts of row {listing(table.rows[huge])} add up to more than {MOST_TOTAL:.0e}. "
            "So many are exact shares: fit with counts=False (--counts no)."
        )


def totals_for(totals: object, rows: int) -> np.ndarray:
    """The totals of so many simulated rows, as a column."""
    try:
        found = np.broadcast_to(np.asarray(totals, float), rows)
    except (TypeError, ValueError):
        found = np.zeros(1)
    if not ((found >= 1) & (found <= MOST_TOTAL)).all() or _fractions(found).any():
        raise InputError(
            f"totals must be a whole number from 1 up, or one for each of the {rows:,} samples."
        )
    return found[:, None]
