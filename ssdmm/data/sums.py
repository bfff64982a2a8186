"""Columns that add up: to one whole in every row, or to another column."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

ENOUGH_ROWS = 10  # With fewer, a loose pattern in the values can be chance.
_SAMPLE = 400
_CLOCKS = np.array([24, 168, 360, 1440, 86400])  # Wholes besides the powers of ten.
_EXACT = 0.0015  # What rounding percentages to one decimal leaves.
_LOOSE = 0.03  # Chemical analyses are accepted with totals of 97 to 103.
_MOST_OUTSIDE = 20  # Columns that the search takes away, one at a time.
_MOST_CONSTANTS = 4  # Constant columns, of which every subset is tried.
_MOST_FOR_RUNS = 60  # Up to this many columns, every run of neighbours is tried.


@dataclass(frozen=True)
class Whole:
    """A sum that some columns have in every row.

    It fails without a column in ``needed``, and with one in ``outside``; the others are too small
    to tell. It is ``sure`` if it is exact, or near a round number such as 100.
    """

    value: float
    needed: np.ndarray
    outside: np.ndarray
    sure: bool


def sample(values: np.ndarray) -> np.ndarray:
    """Return a few hundred evenly spaced rows."""
    return values[:: len(values) // _SAMPLE + 1]


def is_closed(values: np.ndarray) -> bool:
    """Tell whether all the columns together add up to a round number, such as 1 or 100."""
    sums = _filled(values).sum(axis=1, keepdims=True)
    return bool(_miss(sums, _nearest_round(np.median(sums, axis=0)))[0] < _EXACT)


def find_whole(values: np.ndarray) -> Whole | None:
    """Return the whole that some of the columns add up to most nearly, if there is one."""
    grid = _filled(values)
    sets = np.array(list(_candidates(grid)), bool).reshape(-1, grid.shape[1])
    sums = grid @ sets.T
    middle = np.median(sums, axis=0)
    round_ = _nearest_round(middle)
    off_round, off_middle = _miss(sums, round_), _miss(sums, middle)
    # Parts of a whole vary against each other, so their sum varies far less than they do.
    scale = np.sqrt(sets @ _spread(grid) ** 2) + 1e-100
    cancels = _spread(sums) < 0.3 * scale
    few = len(grid) < ENOUGH_ROWS
    is_round = off_round < _EXACT if few else cancels & (off_round < _LOOSE)
    constants = np.ptp(grid, axis=0) == 0  # Only a round sum can show that one belongs.
    is_level = cancels & (len(grid) >= 5) & (off_middle < (1e-9 if few else _LOOSE / 2))
    is_level &= ~sets[:, constants].any(axis=1)
    # A round whole wins unless another is met three times as nearly.
    misses = np.array([off_round * round_, 3 * off_middle * middle + 1e-6 * scale]) / scale
    scores = np.where([is_round, is_level], misses.clip(1e-9, 1e9), np.inf)
    if not np.isfinite(scores).any():
        return None
    kind, best = np.unravel_index(scores.argmin(), scores.shape)
    sure = bool(kind == 0 or (off_middle[best] < _EXACT and scores[kind, best] < 0.03))
    if not sure and is_round.any():  # Ask about every column that the round one leaves out.
        kind, best = np.unravel_index(scores[0].argmin(), scores.shape)
    value = float((round_, middle)[kind][best])
    needed, outside = _members(grid, sets[best], value)
    return Whole(value, needed, outside if kind == 0 else outside & ~constants, sure)


def find_totals(values: np.ndarray, fewest_rows: int) -> Iterator[tuple[int, list[int]]]:
    """Yield each column that is the sum of all the others or of a run of them, and those."""
    grid = np.nan_to_num(sample(values))
    width = grid.shape[1]
    ends = np.column_stack([np.zeros(len(grid)), grid.cumsum(axis=1)])
    runs = np.array(np.triu_indices(width + 1, 2) if width <= _MOST_FOR_RUNS else [[], []], int)
    # The first sum is that of the other columns; the means rule out most of the rest at once.
    means = ends.mean(axis=0)[runs[1]] - ends.mean(axis=0)[runs[0]]
    for place, column in enumerate(grid.T):
        near = np.abs(means - column.mean()) <= 0.2 * column.mean()
        starts, stops = runs[:, near & ((place < runs[0]) | (place >= runs[1]))]
        sums = np.column_stack([ends[:, -1] - column, ends[:, stops] - ends[:, starts]])
        used = (sums != 0) | (column != 0)[:, None]
        agree = used & np.isclose(sums, column[:, None], rtol=5e-3, atol=0)
        for at in np.flatnonzero(agree.sum(axis=0) >= np.maximum(0.9 * used.sum(axis=0), 1)):
            run = range(starts[at - 1], stops[at - 1]) if at else range(width)
            addends = [other for other in run if other != place]
            rows = grid[agree[:, at]][:, addends]
            shared = rows[rows.max(axis=1) < 0.98 * rows.sum(axis=1)]  # No copy of one column.
            if len(np.unique(shared, axis=0)) >= (
                max(fewest_rows, ENOUGH_ROWS) if at else fewest_rows
            ):
                yield place, addends
                break


def _filled(values: np.ndarray) -> np.ndarray:
    """Return a sample of the complete rows or, where those are few, of all with blanks as 0."""
    grid = sample(values)
    complete = grid[np.isfinite(grid).all(axis=1)]
    enough = len(complete) >= min(ENOUGH_ROWS, len(grid) / 2)
    return complete if enough else np.where(np.isfinite(grid), grid, 0)


def _candidates(grid: np.ndarray) -> Iterator[np.ndarray]:
    """Yield sets of columns to try, each with and without the constant ones."""
    places = np.arange(grid.shape[1])
    varies = np.ptp(grid, axis=0) > 0
    usable = varies & ((grid < 0).mean(axis=0) < 0.25)
    sets = [usable]
    # Among many columns and few rows, some set would add up by chance.
    search = len(grid) >= ENOUGH_ROWS or 2 < len(grid) >= len(places) / 2
    for _ in range(min(_MOST_OUTSIDE, int(usable.sum()) - 2) if search else 0):
        kept = grid[:, sets[-1]]
        spreads = _spread(kept.sum(axis=1, keepdims=True) - kept)
        sets.append(sets[-1] & (places != places[sets[-1]][spreads.argmin()]))
    if len(places) <= _MOST_FOR_RUNS and search:
        pairs = zip(*np.triu_indices(len(places), 1), strict=True)
        sets += [usable & (first <= places) & (places <= last) for first, last in pairs]
    constants = ~varies & (grid[0] > 0)
    few = places[constants][:_MOST_CONSTANTS]
    subsets = (some for size in range(len(few) + 1) for some in combinations(few, size))
    extras = [np.isin(places, some) for some in subsets] + [constants] * int(
        constants.sum() > len(few)
    )
    indicators = np.isin(grid, (0, 1)).all(axis=0)  # One for each class adds up to 1, too.
    for chosen in sets:
        if chosen.sum() > 1 and not indicators[chosen].all():
            yield from (chosen | extra for extra in extras)


def _members(grid: np.ndarray, chosen: np.ndarray, whole: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns that the whole needs and that spoil it, judged where each is not 0."""
    error = grid[:, chosen].sum(axis=1) - whole
    noise = np.quantile(np.abs(error), 0.8) + 1e-9 * whole
    exact = noise < _EXACT * whole
    allowed = 4 * noise if exact else max(2.5 * noise, _LOOSE * whole)
    needed, outside = np.zeros((2, grid.shape[1]), bool)
    for place, column in enumerate(grid.T):
        if (rows := column != 0).any():
            rest = (error - column * chosen[place])[rows]
            without, within = np.median(np.abs([rest, rest + column[rows]]), axis=1)
            needed[place] = without > max(2 * within + 1e-9 * whole, 0 if exact else 2 * noise)
            outside[place] = within > max(allowed, 3 * without)
    return needed, outside


def _nearest_round(sums: np.ndarray) -> np.ndarray:
    power = 10 ** np.log10(np.maximum(sums, 1)).round()
    clock = _CLOCKS[np.abs(sums[:, None] - _CLOCKS).argmin(axis=1)]
    return np.where(np.abs(sums - clock) < np.abs(sums - power), clock, power)


def _miss(sums: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Return the share of the whole that four rows in five are within, or all of a few."""
    share = 0.8 if len(sums) >= ENOUGH_ROWS else 1
    return np.quantile(np.abs(sums - whole), share, axis=0) / np.maximum(whole, 1e-300)


def _spread(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [0.1, 0.9], axis=0)
    return high - low
