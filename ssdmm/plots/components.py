"""A mixture's components: what each is like, how sure the rows are, and how many there are."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation

from ssdmm.errors import InputError
from ssdmm.estimators.routing import apply
from ssdmm.plots.common import (
    axes,
    chosen_parts,
    colour,
    fitted_columns,
    is_composition,
    stripe,
    training_rows,
)

if TYPE_CHECKING:
    from ssdmm.estimators.mixture import Mixture

_NOTE_INCHES = 0.95  # The width of "present in 100%".


def plot_profiles(
    mixture: "Mixture",
    parts: Sequence[str] | None = None,
    prob: float = 0.9,
    ax: Axes | None = None,
    *,
    covariates: Any = None,
) -> Axes:
    """Draw each component's typical row with credible intervals, for at most 30 parts.

    Shares of very different sizes are shown as multiples of each part's geometric mean, and
    features that are no composition in standard deviations from their means. A part that can be
    zero has its chance of being present beside it. A regression is drawn at its mean covariates,
    or at one row of ``covariates``.
    """
    columns = fitted_columns(mixture)
    census = mixture.census_
    usual, spread = pd.Series(census.usual, columns), pd.Series(census.spread, columns)
    parts = chosen_parts(usual.fillna(0).to_frame().T, parts, 30)
    profiles = mixture.profiles(prob, covariates=covariates).set_index(["component", "part"])
    if not profiles.index.is_unique:
        raise InputError("Give one row of covariates, or draw several with plot_along.")
    components, table = profiles.index.unique("component"), profiles[["mean", "lower", "upper"]]
    if is_composition(mixture):
        table = table.where(table > 0)
    quantity, names = "share", list(parts)
    relative = is_composition(mixture) and usual[parts].max() > 30 * usual[parts].min()
    if relative:
        table = table.div(usual, axis=0, level="part")
        quantity = "share, as a multiple of the geometric mean (in brackets)"
        names = [part + f" ({100 * usual[part]:.3g}%)" * int(usual[part] > 0) for part in parts]
    elif not is_composition(mixture):
        table = table.sub(usual, axis=0, level="part").div(spread, axis=0, level="part")
        quantity = "standardised value"
    notes = _gaps(profiles).loc[:, parts] if "presence" in profiles else None
    room = 0.16 + 0.04 * len(components) if notes is None else 0.08 + 0.15 * len(components)
    ax = axes(ax, 7 + _NOTE_INCHES * (notes is not None), 1.4 + len(parts) * room)
    margin = {"size": "x-small", "va": "center", "transform": ax.get_yaxis_transform()}
    for k in components:
        profile = table.loc[k].loc[parts]
        at = np.arange(len(parts)) + 0.85 * ((k + 0.5) / len(components) - 0.5)
        ax.hlines(at, profile["lower"], profile["upper"], color=colour(k))
        ax.plot(profile["mean"], at, "o", ms=4, c=colour(k), label=f"component {k}")
        for place, note in zip(at, () if notes is None else notes.loc[k], strict=False):
            if note:
                ax.text(1.01, place, note, margin, c=colour(k))
    stripe(ax, names)
    title = "Components" + " at the mean covariates" * bool(
        mixture.covariates_ and covariates is None
    )
    ax.set_title(
        title + f", with {prob:.0%} credible intervals" * (mixture.method != "ml"), size="medium"
    )
    if relative:
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:.2g}")
    ax.set_xlabel(f"typical {quantity}")
    inches = 0 if notes is None else _NOTE_INCHES
    past = ax.transAxes + ScaledTranslation(inches, 0, ax.figure.dpi_scale_trans)
    ax.legend(
        loc="upper left",
        bbox_to_anchor=(1, 1),
        bbox_transform=past,
        frameon=False,
        fontsize="small",
    )
    return ax


def _gaps(profiles: pd.DataFrame) -> pd.DataFrame:
    """Return what there is to say of zeros and blanks, by component and part."""
    presence = profiles["presence"]
    notes = presence.map("present in {:.0%}".format).where(presence < 1, "")
    notes = notes.mask(profiles["mean"] == 0, "never seen")
    return notes.mask(profiles["mean"].isna(), "not measured").unstack("part")


def plot_membership(
    mixture: "Mixture",
    X: Any = None,
    ax: Axes | None = None,
    *,
    covariates: Any = None,
    limits: Any = None,
) -> Axes:
    """Stack each row's probabilities of the components, from the surest row to the least sure."""
    if X is None:
        X, covariates, limits = training_rows(mixture, covariates, limits)
    probabilities = np.asarray(
        apply(mixture, "predict_proba", X, covariates=covariates, limits=limits)
    )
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
