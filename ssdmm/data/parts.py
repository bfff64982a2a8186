"""Which columns of numbers are parts, which are surely not, and which are in doubt."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from ssdmm.data import names as named
from ssdmm.data.names import says
from ssdmm.data.sums import ENOUGH_ROWS, find_totals, find_whole, is_closed, sample
from ssdmm.errors import InputError, listing

_MOST_CODES = 12
_FORMULA = re.compile(r"([A-Z][a-z]?\d*){1,3}")
_STATISTIC = re.compile(r"(?i)sd|se|std|err|error|unc|lod|loq|dl|pct|percent|norm|log")


@dataclass
class Verdict:
    """The reasons to leave columns out or to ask about them, and the columns that make a whole."""

    left_out: dict[str, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)
    whole: set[str] = field(default_factory=set)


def check_parts(values: np.ndarray, columns: list[str] | None) -> None:
    """Refuse a total or an id among the parts; ``columns`` is None for a bare array."""
    if len(values) < 2 or values.shape[1] < 3 or np.isinf(sample(values)).any():
        return
    names = [f"column {at}" for at in range(values.shape[1])] if columns is None else columns
    names = [str(name) for name in names]
    rows = np.asarray(sample(values), float)
    found: dict[int, str] = {}
    fractions = _mostly_fractions(rows)
    for place in np.flatnonzero(_are_whole(rows) & (np.fmax.reduce(rows) > 1)).tolist():
        # The whole column is needed only where the sample's values all differ.
        column = values[:, place] if _are_distinct(rows[:, place]) else rows[:, place]
        if reason := _identifier(np.asarray(column, float), names[place], fractions):
            found[place] = reason
    if not found and is_closed(rows):
        return
    serial = [
        at for at, column in enumerate(rows.T) if _are_whole(column) and _are_distinct(column)
    ]
    if (found or serial) and (whole := find_whole(rows)) and whole.sure:
        found = {at: reason for at, reason in found.items() if not whole.needed[at]}
        if len(rows) >= 2 * ENOUGH_ROWS and whole.needed.sum() > whole.outside.sum():
            reason = f"an identifier, as the others add up to {whole.value:g} without it"
            found = {at: reason for at in serial if whole.outside[at]} | found
    rest = [at for at in range(len(names)) if at not in found]
    totals = _totals(rows[:, rest], [names[at] for at in rest], 8) if len(rest) > 2 else Verdict()
    reasons = {names[at]: reason for at, reason in found.items()} | totals.left_out
    if reasons:
        told = (f"{repr(name) if columns else name} is {why}" for name, why in reasons.items())
        raise InputError(
            f"X holds more than parts: {listing(told)}. "
            f"Leave {'it' if len(reasons) == 1 else 'them'} out"
            + ("" if columns is None else f" with X.drop(columns={list(reasons)!r})")
            + ". If every column is a part, divide each row by its sum first."
        )


def judge(
    values: np.ndarray, names: Sequence[str], composition: bool, amounts: Collection[str] = ()
) -> Verdict:
    """Sort columns of numbers by their sums, then by their values and names.

    ``amounts`` are known to be measured, as by a unit or a detection limit, and so are no codes.
    """
    columns = dict(zip(names, values.T, strict=True))
    verdict = _by_whole(values, names) if composition else Verdict()

    def remaining() -> tuple[np.ndarray, list[str]]:
        kept = [name not in verdict.left_out and name not in verdict.doubts for name in names]
        return values[:, kept], [name for name, keep in zip(names, kept, strict=True) if keep]

    fractions = _mostly_fractions(values)
    for name, column in columns.items():
        if name in verdict.whole or name in amounts:
            continue
        if reason := _identifier(column, name, fractions) or _unused(column, composition):
            verdict.left_out[name] = reason
            verdict.doubts.pop(name, None)
    if not verdict.whole and len(remaining()[1]) > 2:
        totals = _totals(*remaining(), 5)
        verdict.left_out |= totals.left_out
        verdict.doubts |= totals.doubts
    # One odd column can hide another, so look again until leaving them out would settle it.
    while doubts := {
        name: reason
        for name, reason in _doubts(*remaining(), composition, amounts).items()
        if name not in verdict.whole
    }:
        verdict.doubts |= doubts
    return verdict


def _by_whole(values: np.ndarray, names: Sequence[str]) -> Verdict:
    whole = find_whole(values)
    if whole is None:
        return Verdict()
    inside = [name for name, needed in zip(names, whole.needed, strict=True) if needed]
    outside = [name for name, out in zip(names, whole.outside, strict=True) if out]
    reasons = dict.fromkeys(outside, f"the parts add up to {whole.value:g} without it")
    if not whole.sure:
        return Verdict(doubts=dict.fromkeys(outside, "the others have a steady sum without it"))
    if len(outside) > 1:
        others = values[:, whole.outside]
        second = find_whole(others)
        plain = len(outside) - len(judge(others, outside, False).left_out | _by_names(outside))
        if (second and second.sure) or plain > 2 * len(inside):
            reason = f"{listing(inside, 4)} add up to {whole.value:g} by themselves"
            return Verdict(doubts=dict.fromkeys(outside, reason), whole=set(inside))
    return Verdict(left_out=reasons, whole=set(inside))


def _identifier(column: np.ndarray, name: str, among_fractions: bool) -> str | None:
    column = column[~np.isnan(column)]
    if not len(column) or not _are_whole(column):
        return None
    steps, levels = np.diff(column), np.unique(column)
    gapless = levels[-1] - levels[0] == len(levels) - 1
    # Counts fall this way by chance in fewer than one table in ten thousand.
    if gapless and len(levels) == len(column) >= (6 if (steps == 1).all() else 15):
        return "the row number"
    if says(named.IDENTIFIER, name):
        return "an identifier"
    if says(named.PERHAPS_IDENTIFIER, name) and len(levels) > 1:
        in_order = (steps >= 0).all() or len(levels) == np.count_nonzero(steps) + 1 < len(
            column
        ) / 2
        distinct = len(levels) == len(column) and named.words(name) in ("id", "sample", "specimen")
        if in_order or distinct or (among_fractions and " " not in named.words(name)):
            return "an identifier"
    return None


def _unused(column: np.ndarray, composition: bool) -> str | None:
    if len(column) >= ENOUGH_ROWS and np.nanmin(column) == np.nanmax(column):
        if not np.nanmax(column):
            return "0 in every row"
        return None if composition else "the same in every row"
    return None


def _totals(values: np.ndarray, names: list[str], fewest_rows: int) -> Verdict:
    """Leave out totals; a subtotal, or a column that a total does not count, is in doubt."""
    verdict = Verdict()
    for place, addends in find_totals(values, fewest_rows):
        name, counted = names[place], [names[at] for at in addends]
        if len(counted) == len(names) - 1:
            return Verdict({name: "the total of the other columns"})
        reason = f"the sum of {listing(counted, 4)}"
        if says(named.TOTAL, name):
            verdict.left_out[name] = reason
            uncounted = [other for other in names if other not in (name, *counted)]
            verdict.doubts |= dict.fromkeys(uncounted, f"not counted in {name}")
        else:
            verdict.doubts[name] = reason
    rows = sample(values)
    for name, column in zip(names, rows.T, strict=True):
        if says(named.TOTAL, name) and name not in verdict.left_out:
            others = np.nansum(rows, axis=1) - column
            if np.mean(column >= 0.99 * others) >= 0.9:
                verdict.left_out[name] = "a total"
    verdict.doubts = {n: why for n, why in verdict.doubts.items() if n not in verdict.left_out}
    return verdict


def _doubts(
    values: np.ndarray, names: list[str], composition: bool, amounts: Collection[str]
) -> dict[str, str]:
    if not names:
        return {}
    found = _by_names(names) if composition else {}
    columns = [column[~np.isnan(column)] for column in values.T]
    # Where many columns have few values, they are rare parts or a designed experiment.
    few = min(_MOST_CODES, len(values) / 2)
    coarse = 2 * sum(len(np.unique(column)) <= few for column in columns) > len(names)
    fractions = _mostly_fractions(values)
    sizes = np.array([np.median(np.abs(column)) for column in columns])
    for name, column, size in zip(names, columns, sizes, strict=True):
        if name in found or name in amounts:
            continue
        reason = _code(column, name, fractions, coarse, composition)
        if composition and not reason:
            reason = _no_amount(column, sizes.sum() - size if len(names) > 2 else np.inf)
        if reason:
            found[name] = reason
    return found


def _by_names(names: Sequence[str]) -> dict[str, str]:
    """Return the columns that are named like something other than an amount."""
    split = {name: set(re.findall(r"[^\W\d]+", named.words(name))) for name in names}
    # A word in most of the names, as in age bands or uses of time, says what the parts are.
    counts = Counter(word for words in split.values() for word in words)
    usual = {word for word, count in counts.items() if count > max(1, len(names) / 2)}
    axes = {"x", "y"} if {"x", "y", "z"} & set(map(str.lower, names)) == {"x", "y"} else set()
    pairs = {name: re.split(r"[_. ](?=[^_. ]+$)", name) for name in names}
    variants = {
        pair[1]
        for pair in pairs.values()
        if len(pair) == 2
        and pair[0] in pairs
        and (_FORMULA.fullmatch(pair[0]) or _STATISTIC.fullmatch(pair[1]))
    }
    found = {}
    for name, words in split.items():
        own = words - usual
        is_condition = own & named.CONDITIONS or any(map(named.CONDITION_STEMS.search, own))
        if is_condition or name.lower() in {"long", "alt", *axes}:
            found[name] = "named like a covariate"
        elif says(named.TOTAL, name):
            found[name] = "named like a total"
        elif named.is_identifier(name) and not words & usual:
            found[name] = "named like an identifier"
        elif pairs[name][1:] and pairs[name][1] in variants:
            found[name] = "named like a second measure of a part"
    return found


def _code(
    column: np.ndarray, name: str, among_fractions: bool, coarse: bool, composition: bool
) -> str | None:
    if not _are_whole(column):
        return None
    levels, counts = np.unique(column, return_counts=True)
    is_rare_part = not among_fractions and levels[0] == 0 and counts[0] == counts.max()
    repeats = len(levels) <= max(len(column) / 2, 2) or levels[-1] <= _MOST_CODES
    if says(named.CATEGORY, name) and repeats:
        few = len(levels) <= _MOST_CODES and levels[-1] <= 2 * _MOST_CODES and not is_rare_part
        if few or " " not in named.words(name):
            return "looks like a code"
    if named.is_identifier(name) and not composition:
        return "named like an identifier"
    if len(column) < ENOUGH_ROWS or len(levels) == 1:
        return None
    if len(levels) <= min(_MOST_CODES, len(column) / 4):
        from_start = levels[0] in (0, 1) and levels[-1] - levels[0] == len(levels) - 1
        # The largest value of a count is rare, and that of a code is not.
        no_tail = counts[-1] >= max(4, 0.5 * counts.mean())
        if (among_fractions and from_start) or (composition and no_tail and not coarse):
            return "looks like a code"
    if composition and not coarse and _is_lumpy(levels, counts):
        return "looks like a code"
    steps = np.diff(column)
    if (steps > 0).all() or (among_fractions and (steps >= 0).all() and counts.min() > 1):
        return "rises like an identifier"
    # Counts in so narrow a range would have about this many ties.
    ties = len(column) ** 2 / (4 * np.ptp(np.quantile(column, [0.25, 0.75])) + 1)
    if len(levels) == len(column) and ties > 12:
        return "never repeats, like an identifier"
    return None


def _is_lumpy(levels: np.ndarray, counts: np.ndarray) -> bool:
    """Tell whether common values lie far apart, with none between, as 1, 20 and 31 might."""
    if len(levels) > min(3 * _MOST_CODES, counts.sum() / 8):
        return False
    step = np.diff(levels).min()
    # Amounts are rounded to two digits at worst, and zeros can be apart from any amounts.
    reach = np.maximum(2 * step, 0.12 * np.abs(levels))
    gaps = np.diff(levels, prepend=np.nan)
    return bool(np.sum((gaps > reach) & (counts >= 8) & (levels != gaps)) >= 2)


def _no_amount(column: np.ndarray, others: float) -> str | None:
    """Say why a column is unlike a part; ``others`` is the usual sum of the other columns."""
    if (column < 0).sum() > max(1, len(column) / 10):
        return "has negative values"
    if len(column) < ENOUGH_ROWS:
        return None
    if column.min() == column.max():
        return "the same in every row"
    if _are_whole(column) and 1900 <= column.min() <= column.max() <= 2100 and others < 1900:
        return "looks like a year"
    if column.min() > 100 * others > 0 and column.max() < 2 * column.min():
        return "steady, and over 100 times all the others"
    if _are_whole(column) and _are_distinct(column) and column.min() > 20 * others > 0:
        return "far larger than the others, like a serial number"
    return None


def _are_whole(values: np.ndarray) -> np.ndarray:
    return (np.nan_to_num(values) % 1 == 0).all(axis=0)


def _are_distinct(column: np.ndarray) -> bool:
    return len(np.unique(column)) == len(column)


def _mostly_fractions(values: np.ndarray) -> bool:
    return bool(_are_whole(sample(values)).mean() < 0.5)
