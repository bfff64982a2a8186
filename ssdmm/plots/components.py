"""A mixture's components: what each is like, how sure the rows are, and how many there are."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ssdmm.errors import InputError
from ssdmm.plots.common import (
    axes,
    chosen_parts,
    colour,
    fitted_columns,
    is_composition,
    literal,
)

if TYPE_CHECKING:
    from ssdmm.estimators.mixture import Mixture


def plot_profiles(
    mixture: "Mixture",
    parts: Sequence[str] | None = None,
    prob: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """Draw each component's typical row with credible intervals, for at most 30 parts.

    Shares of very different sizes are shown as multiples of each part's geometric mean, and features that
    are no composition in standard deviations from their means.
    """
    columns = fitted_columns(mixture)
    census = mixture.census_
    usual, spread = pd.Series(census.usual, columns), pd.Series(census.spread, columns)
    parts = chosen_parts(usual.to_frame().T, parts, 30)
    table = mixture.profiles(prob).set_index(["component", "part"])
    components, table = table.index.unique("component"), table[["mean", "lower", "upper"]]
    if is_composition(mixture):
        table = table.where(table > 0)
    quantity, names = "share", [literal(part) for part in parts]
    relative = is_composition(mixture) and usual[parts].max() > 30 * usual[parts].min()
    if relative:
        table = table.div(usual, axis=0, level="part")
        quantity = "share, as a multiple of the geometric mean (in brackets)"
        names = [f"{literal(part)} ({100 * usual[part]:.3g}%)" for part in parts]
    elif not is_composition(mixture):
        table = table.sub(usual, axis=0, level="part").div(spread, axis=0, level="part")
        quantity = "standardised value"
    ax = axes(ax, 7, 1.4 + len(parts) * (0.16 + 0.04 * len(components)))
    places = np.arange(len(parts))
    for number, component in enumerate(components):
        profile = table.loc[component].loc[parts]
        at = places + 0.7 * ((number + 0.5) / len(components) - 0.5)
        ax.hlines(at, profile["lower"], profile["upper"], color=colour(number))
        ax.plot(profile["mean"], at, "o", ms=4, c=colour(number), label=f"component {component}")
        for place in at[profile["mean"].isna()]:
            note: dict[str, Any] = {
                "size": "x-small",
                "va": "center",
                "transform": ax.get_yaxis_transform(),
            }
            ax.text(0.01, place, "never seen or not measured", c=colour(number), **note)
    for place in places[::2]:
        ax.axhspan(place - 0.5, place + 0.5, color="0.95", zorder=0)
    ax.set_title(f"Components, with {prob:.0%} credible intervals", size="medium")
    if relative:
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:.2g}")
    ax.set_yticks(places, names)
    ax.set(ylim=(len(parts) - 0.5, -0.5), xlabel=f"typical {quantity}")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return ax


def plot_membership(mixture: "Mixture", X: Any, ax: Axes | None = None) -> Axes:
    """Stack each row's probabilities of the components, from the surest row to the least sure."""
    probabilities = np.asarray(mixture.predict_proba(X))
    best, sureness = probabilities.argmax(axis=1), probabilities.max(axis=1)
    ordered = probabilities[np.lexsort((-sureness, best))]
    count = ordered.shape[1]
    ax = axes(ax, 8, 3)
    ax.stackplot(
        np.arange(len(ordered) + 1),
        np.vstack([ordered, ordered[-1]]).T,
        step="post",
        colors=[colour(number) for number in range(count)],
        labels=[f"component {number}" for number in range(count)],
        linewidth=0,
    )
    ax.set(xlim=(0, len(ordered)), ylim=(0, 1), xlabel="rows, sorted", ylabel="probability")
    ax.set_title(f"{(sureness < 0.9).sum()} of {len(ordered)} rows are less than 90% sure")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return ax


def plot_selection(mixture: "Mixture", ax: Axes | None = None) -> Axes:
    """Draw the posterior probability of each number of components."""
    selection = getattr(mixture, "selection_", None)
    if selection is None:
        raise InputError('Fit the mixture with n_components="auto" to compare numbers of them.')
    probability = selection["probability"].fillna(0)
    ax = axes(ax, 5.5, 3.2)
    shades = ["C0" if k == mixture.n_components_ else "0.7" for k in selection.index]
    bars = ax.bar(selection.index, probability, color=shades)
    ax.bar_label(bars, [f"{p:.2f}" if p >= 0.005 else "<0.01" for p in probability], size="small")
    ax.set(xticks=selection.index, ylim=(0, 1.1))
    ax.set(xlabel="number of components", ylabel="posterior probability")
    return ax
