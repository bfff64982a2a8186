"""How shares give rise to counts."""

from dataclasses import replace

import numpy as np

from ssdmm.models.maps import Counts, close_logs
from ssdmm.models.sample import Sample


def read_to(shares: Sample, totals: np.ndarray | float, rng: np.random.Generator) -> Sample:
    """Multinomial counts of rows of true log shares; a blank part is not counted."""
    chances = np.nan_to_num(np.exp(close_logs(shares.values)))
    drawn = rng.multinomial(np.asarray(totals, np.int64), chances)
    counts = np.where(np.isnan(shares.values), np.nan, drawn)
    return replace(shares, values=Counts().forward(counts)[0], counts=counts)


def observe(like: Sample, values: np.ndarray, rng: np.random.Generator) -> Sample:
    """Rows with these true values: counted to the same totals, if ``like`` has counts."""
    rows = replace(like, values=values)
    return rows if like.counts is None else read_to(rows, np.nansum(like.counts, axis=1), rng)
