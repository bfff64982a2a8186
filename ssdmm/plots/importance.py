"""The parts that differ between components or classes."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from ssdmm.plots.common import axes, colour, literal

if TYPE_CHECKING:
    from ssdmm.estimators.classifier import MixtureClassifier
    from ssdmm.estimators.mixture import Mixture


def plot_importance(
    model: "Mixture | MixtureClassifier", most: int = 25, prob: float = 0.9, ax: Axes | None = None
) -> Axes:
    """Draw ``importance()`` for the ``most`` parts likeliest to differ."""
    every = model.importance(prob)
    table = every.dropna().sort_values(["probability", "size"], ascending=False)[:most]
    ax, places = axes(ax, 7, 1.4 + 0.22 * len(table)), np.arange(len(table))
    for number, group in enumerate(sorted(set(table.highest))):
        own, at = table[table.highest == group], places[table.highest == group]
        ax.hlines(at, own.lower, own.upper, color=colour(number))
        ax.plot(own["size"], at, "o", ms=4, c=colour(number), label=literal(f"highest in {group}"))
    ax.axvline(0, color="0.5", linewidth=0.8)
    names = [f"{literal(part)} ({chance:.2f})" for part, chance in table.probability.items()]
    ax.set_yticks(places, names)
    measure = (
        f"log ratio, relative to {every.attrs['relative_to']}"
        if model.embed != "whiten"
        else "difference"
    )
    ax.set(ylim=(len(table) - 0.5, -0.5), xlabel=f"largest {measure}")
    ax.set_title(f"Parts, their probability of differing, and {prob:.0%} intervals", size="medium")
    ax.legend(loc="lower right", frameon=False, fontsize="small")
    return ax
