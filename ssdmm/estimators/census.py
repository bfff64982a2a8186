"""Totals over the training rows, which let a model describe itself without keeping them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ssdmm.estimators.density import Density
from ssdmm.estimators.table import Table
from ssdmm.models.maps import close_logs
from ssdmm.models.non_detects import roughly_complete


@dataclass(frozen=True)
class Census:
    """Counts and averages of the training rows.

    Attributes:
        rows, zeros, missing: How many rows, zero parts and missing parts there were.
        usual, spread: Each column's mean and SD; for shares, geometric and of logs.
        present, measured: By component and column, how many of its rows are not zero or blank,
            and how many are not blank.
        censored: How many parts were below a detection limit.
        detected: By component and column, how many of its rows were measured above zero, where
            some were ``censored``.
    """

    rows: int
    zeros: int
    missing: int
    usual: np.ndarray
    spread: np.ndarray
    present: np.ndarray
    measured: np.ndarray
    censored: int = 0
    detected: np.ndarray | None = None

    @classmethod
    def take(cls, density: Density, table: Table, composition: bool) -> Self:
        """Count the rows of a table."""
        values, posterior = table.values, density.posterior
        blank, zero = np.isnan(values), (values == 0) & composition & ~table.below
        censored, detected = int(table.below.sum()), None
        present = measured = np.ones((posterior.model.components, values.shape[1])) * len(table)
        # A count of zero is no absence, so it leaves a part its share.
        absent = zero & (not density.reading.embedding.is_counts)
        if blank.any() or absent.any() or censored:
            sample = density.reading(table)[0]
            shares = posterior.for_rows(len(table), 50).memberships(sample, 1).T * sample.weights
            present, measured = shares @ ~(blank | absent), shares @ ~blank
        if censored:
            detected = shares @ (values > 0)
            values = np.exp(roughly_complete(sample).values)
        usual, spread = values.mean(0), values.std(0)
        if density.reading.embedding.is_counts:
            logs = density.reading.embedding.forward(values)[0]
            usual, spread = np.exp(np.nanmean(logs, 0)), np.nanstd(logs, 0)
        elif composition:
            with np.errstate(divide="ignore"):
                logs = np.ma.masked_invalid(close_logs(np.log(values)))
            usual, spread = np.exp(logs.mean(0).filled(np.nan)), logs.std(0).filled(np.nan)
        counts = len(table), int(zero.sum()), int(blank.sum())
        return cls(*counts, usual, spread, present, measured, censored, detected)

    def of(self, components: np.ndarray, rows: int) -> Self:
        """The census of these components, which hold so many rows."""
        chosen = {"present": self.present[components], "measured": self.measured[components]}
        detected = None if self.detected is None else self.detected[components]
        return replace(self, rows=rows, detected=detected, **chosen)
