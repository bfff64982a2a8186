"""Prior and posterior predictive checks."""

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ssdmm.plots.common import (
    chosen_parts,
    is_composition,
    literal,
    named_rows,
    rows_to_draw,
    simulated,
)

if TYPE_CHECKING:
    from ssdmm.estimators.mixture import Mixture


def plot_predictive(
    mixture: "Mixture",
    X: Any = None,
    prior: bool = False,
    parts: Sequence[str] | None = None,
    *,
    covariates: Any = None,
    limits: Any = None,
) -> Figure:
    """Compare the data with rows drawn from the posterior, or with ``prior`` from the prior.

    Each part, up to 15, gets a histogram. The last panel compares the correlation of each pair
    of them, which shows dependence that the family cannot express. A regression's draws are at
    the rows' ``covariates``.
    """
    X, covariates = rows_to_draw(mixture, X, covariates, limits)
    observed, drawn = named_rows(mixture, X), simulated(mixture, 10_000, covariates, prior)
    parts = chosen_parts(observed, parts, 15)
    columns = min(4, len(parts) + 1)
    lines = ceil((len(parts) + 1) / columns)
    figure = plt.figure(figsize=(2.6 * columns, 2.1 * lines + 0.5), layout="constrained")
    logs = is_composition(mixture)
    for place, part in enumerate(parts, 1):
        _histograms(figure.add_subplot(lines, columns, place), observed[part], drawn[part], logs)
    last = figure.add_subplot(lines, columns, len(parts) + 1)
    last.axline((0, 0), slope=1, color="0.7", linewidth=0.8)
    last.scatter(_correlations(observed[parts], logs), _correlations(drawn[parts], logs), s=10)
    last.set(xlim=(-1.05, 1.05), ylim=(-1.05, 1.05), xlabel="data", ylabel="model")
    last.yaxis.set(ticks_position="right", label_position="right")
    last.set_title("correlations" + " of logs" * logs, size="medium")
    handles = figure.axes[0].get_legend_handles_labels()[0]
    names = ["data", f"{'prior' if prior else 'posterior'} predictive"]
    figure.legend(handles, names, loc="outside upper center", ncols=2, frameon=False)
    return figure


def _histograms(ax: Axes, observed: pd.Series, drawn: pd.Series, logs: bool) -> None:
    title = literal(observed.name)
    samples = [observed.dropna().to_numpy(), drawn.dropna().to_numpy()]
    if logs:
        if (samples[0] == 0).any():
            title += "\nzeros: {:.0%}, model {:.0%}".format(*((s == 0).mean() for s in samples))
        samples = [np.log10(sample[sample > 0]) for sample in samples]
    seen, model = samples
    # Show all the data and the bulk of the draws, but keep a vague prior from hiding the data.
    ends = np.concatenate([seen, np.quantile(model, [0.01, 0.99]) if len(model) else []])
    if len(seen) > 1:
        ends = np.clip(ends, seen.min() - 2 * np.ptp(seen), seen.max() + 2 * np.ptp(seen))
    edges = np.histogram_bin_edges(ends, int(np.clip(2 * np.sqrt(len(seen)), 12, 40)))
    styles: list[dict[str, Any]] = [{"fill": True, "color": "0.75"}, {"color": "C0", "lw": 1.5}]
    for sample, style in zip(samples, styles, strict=True):
        heights = np.histogram(sample, edges)[0] / max(len(sample), 1)
        ax.stairs(heights, edges, label="rows", **style)
    ax.set_title(title, size="medium")
    ax.set(yticks=[], xlabel="log10 share" if logs else "")
    ax.locator_params(axis="x", nbins=4)


def _correlations(rows: pd.DataFrame, logs: bool) -> np.ndarray:
    matrix = (np.log(rows.where(rows > 0)) if logs else rows).corr().to_numpy()
    return matrix[np.triu_indices_from(matrix, 1)]
