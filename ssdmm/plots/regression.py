"""What covariates do: the composition along one of them, and the effects of all."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from math import ceil
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.constants import golden

from ssdmm.errors import InputError, listing
from ssdmm.estimators.table import as_frame
from ssdmm.models.design import in_order
from ssdmm.plots.common import (
    as_fitted,
    chosen_parts,
    colour,
    fitted_columns,
    is_composition,
    literal,
    named_rows,
    rows_to_draw,
    stripe,
)

if TYPE_CHECKING:
    from ssdmm.estimators.classifier import MixtureClassifier
    from ssdmm.estimators.mixture import Mixture

_STEPS, _MOST_PARTS, _MOST_TERMS, _MOST_LINES = 40, 12, 24, 10
_NEW_GROUP = "(a new group)"
_WEIGHT = "(weight)"


def plot_along(
    mixture: "Mixture",
    covariate: str,
    X: Any = None,
    covariates: Any = None,
    *,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    values: Sequence | None = None,
    parts: Sequence[str] | None = None,
    prob: float = 0.9,
    limits: Any = None,
) -> Figure:
    """Draw each part's typical share along a covariate, with credible bands and the rows.

    Parameters
    ----------
    X, covariates, limits : the rows to draw; by default the training rows, if the model holds them.
    by : a second, categorical covariate, with a line for each of its levels.
    at : values for the other covariates. By default a number is at its median, a category at its
        commonest level, and a group is an average one. Rows of other levels are drawn in grey.
    values : where to evaluate it; by default over the rows' range, or at every level.
    parts : by default the 12 largest.
    """
    columns = fitted_columns(mixture)
    varied, at = [covariate] if by is None else [covariate, by], dict(at or {})
    _check_covariates(mixture, [*varied, *at])
    frame = None
    if X is None and covariates is not None:
        frame = as_fitted(mixture, as_frame(covariates))
    elif X is not None or mixture.training_ is not None:
        X, frame = rows_to_draw(mixture, X, covariates, limits)
    held = _held(mixture, frame, varied, at)
    numeric = mixture.covariates_[covariate].kind == "number"
    grid = _grid(mixture, covariate, frame, values)
    levels = [None] if by is None else _lines(mixture, by, covariate)

    usual = pd.DataFrame([mixture.census_.usual], columns=columns)
    parts = chosen_parts(usual, parts, _MOST_PARTS)
    count = mixture.n_components_
    weights = count > 1 and mixture.membership is not None
    figure, panels = _panels([*parts, *[_WEIGHT] * weights], sharex=True)
    places = np.asarray(grid, float) if numeric else np.arange(len(grid))
    for line, level in enumerate(levels):
        settings = pd.DataFrame({**held, covariate: grid} | ({} if by is None else {by: level}))
        profiles = mixture.profiles(prob, covariates=settings)
        for k, dashes in zip(range(count), cycle(("-", "--", ":", "-.") if by else "-")):
            names = [f"{by} = {level}"] * (by is not None) + [f"component {k}"] * (count > 1)
            style: dict[str, Any] = {"color": colour(line if by else k)}
            style |= {
                "label": literal(", ".join(names)),
                "linestyle": dashes if numeric else "none",
            }
            dodge = 0 if numeric else 0.6 * ((line * count + k + 0.5) / len(levels) / count - 0.5)
            own = profiles[profiles.component == k]
            for part in parts:
                _draw(panels[part], places + dodge, own[own.part == part], numeric, style)
            if weights:
                marker = "" if numeric else "o"
                along = own.groupby("row").weight.first()
                panels[_WEIGHT].plot(places + dodge, along, marker=marker, **style)
    if X is not None and frame is not None:
        shades = _shades(mixture, X, frame, held, by)
        x = frame[covariate].to_numpy(float) if numeric else _scattered(frame[covariate], grid)
        rows, size = named_rows(mixture, X), float(np.clip(2000 / len(x), 2, 14))
        for part in parts:
            panels[part].scatter(x, rows[part], size, c=shades, linewidths=0, zorder=1)

    for name, ax in panels.items():
        if is_composition(mixture) or name == _WEIGHT:
            ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
            ax.set_ylim(bottom=0)
        if not numeric:
            crowded = sum(len(str(level)) + 2 for level in grid) > 30
            ax.set_xticks(places, map(literal, grid), rotation=90 * crowded, size="small")
    _finish(figure, _title(mixture, held, prob), covariate)
    return figure


def plot_effects(
    model: "Mixture | MixtureClassifier",
    terms: Sequence[str] | None = None,
    parts: Sequence[str] | None = None,
    prob: float = 0.9,
    *,
    of: str | None = None,
    groups: bool = False,
) -> Figure:
    """Draw ``effects()``: a panel for each of up to 24 ``terms``, with a line for each part.

    A filled point's interval leaves out zero. Of over 30 parts, those surest to be moved are shown.
    """
    if not hasattr(model, "effects"):
        raise InputError("Plot a Mixture or MixtureClassifier that was fitted with a formula.")
    table = model.effects(prob, of=of, groups=groups)
    known = table.term.unique().tolist()
    if unknown := [term for term in terms or () if term not in known]:
        raise InputError(f"There is no term {listing(unknown)}; choose from {listing(known, 30)}.")
    shown = list(terms or known[:_MOST_TERMS])
    table = table[table.term.isin(shown)]
    names = "component " + table.component.astype(str)
    table = table.assign(
        who=names if "class" not in table else table["class"].astype(str) + ", " + names
    )
    weights = (table.part == _WEIGHT).all()
    if weights:
        table = table.assign(part=table.who)
        lines = table.part.unique().tolist()
    else:
        sureness = table.estimate.abs() / (table.upper - table.lower).replace(0, 1)
        lines = chosen_parts(sureness.groupby(table.part, sort=False).max().to_frame().T, parts, 30)
    figure, panels = _panels(shown, height=1.0 + 0.25 * len(lines), sharey=True)
    for term, ax in panels.items():
        own = table[table.term == term]
        series = list(own.groupby("who", sort=False))
        shared = all(
            np.allclose(rows.estimate, series[0][1].estimate, atol=0) for _, rows in series
        )
        if weights or shared:
            series = [("", own.drop_duplicates("part"))]
        for k, (name, rows) in enumerate(series):
            rows, shade = rows.set_index("part").loc[lines], colour(k) if name else "0.15"
            y = np.arange(len(lines)) + 0.7 * ((k + 0.5) / len(series) - 0.5)
            ax.hlines(y, rows.lower, rows.upper, color=shade, label=literal(name))
            sure = (rows.lower * rows.upper > 0) & (rows.upper > rows.lower)
            faces = [shade if filled else "white" for filled in sure]
            ax.scatter(rows.estimate, y, 20, facecolors=faces, edgecolors=shade, zorder=3)
        ax.axvline(0, color="0.5", linewidth=0.8)
        ax.locator_params(axis="x", nbins=4)
        stripe(ax, lines)
    scale = (
        "the columns' units" if model.embed == "whiten" and not weights else "centred log-ratios"
    )
    title = f"Effects on the {'weights' if weights else 'location'}"
    title += f", with {prob:.0%} credible intervals" * (model.method != "ml")
    if terms is None and len(known) > len(shown):
        title += f"\nthe first {len(shown)} of {len(known)} terms"
    _finish(figure, title, f"change for one unit, in {scale}")
    return figure


def _check_covariates(mixture: "Mixture", names: list[str]) -> None:
    if not (known := list(mixture.covariates_)):
        raise InputError("This model has no covariates. Fit it with location='depth', say.")
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"The model has no covariate {listing(unknown)}; choose from {listing(known, 30)}."
        )


def _held(
    mixture: "Mixture", frame: pd.DataFrame | None, varied: list[str], at: dict[str, Any]
) -> dict[str, Any]:
    """Return a value for each covariate that does not vary in the plot."""
    held = {}
    for name, use in mixture.covariates_.items():
        if name in varied:
            continue
        if name in at:
            held[name] = use.read(name, pd.DataFrame({name: [at[name]]})).iloc[0]
        elif use.kind == "group":
            held[name] = _NEW_GROUP
        elif use.kind == "category":
            held[name] = use.levels[0] if frame is None else frame[name].mode().iloc[0]
        elif frame is None:
            raise InputError(
                f"This model holds no training rows, so give covariates=, or at={{'{name}': ...}}."
            )
        else:
            held[name] = frame[name].quantile(0.5, "nearest")
    return held


def _grid(mixture: "Mixture", name: str, frame: pd.DataFrame | None, values: Any) -> list:
    use = mixture.covariates_[name]
    if values is not None:
        given = use.read(name, pd.DataFrame({name: list(values)}))
        return sorted(given) if use.kind == "number" else given.unique().tolist()
    if use.levels:
        return list(use.levels if use.kind == "category" else in_order(pd.Series(use.levels)))
    if frame is None:
        raise InputError(
            f"This model holds no training rows, so give covariates=, or the values= of {name}."
        )
    if use.kind != "number":
        return frame[name].unique().tolist()
    return np.linspace(frame[name].min(), frame[name].max(), _STEPS).tolist()


def _lines(mixture: "Mixture", by: str, covariate: str) -> list:
    levels = mixture.covariates_[by].levels
    if by == covariate or not 0 < len(levels) <= _MOST_LINES:
        raise InputError(
            f"by must be another covariate, with at most {_MOST_LINES} levels. To set {by} to one "
            f"value, give at={{'{by}': ...}}."
        )
    return list(levels)


def _draw(ax: Axes, x: np.ndarray, profile: pd.DataFrame, numeric: bool, style: dict) -> None:
    if numeric:
        ax.fill_between(x, profile.lower, profile.upper, color=style["color"], alpha=0.25, lw=0)
    else:
        ax.vlines(x, profile.lower, profile.upper, color=style["color"], linewidth=2)
    ax.plot(x, profile["mean"], marker="" if numeric else "D", ms=4, mec="0.15", mew=0.6, **style)


def _shades(
    mixture: "Mixture", X: Any, frame: pd.DataFrame, held: dict[str, Any], by: str | None
) -> np.ndarray:
    """Return the colour of each row's line, or grey where it has none."""
    if by is not None:
        lines = pd.Index(mixture.covariates_[by].levels).get_indexer(frame[by])
    elif mixture.n_components_ > 1:
        lines = mixture.predict(X, covariates=frame)
    else:
        lines = np.zeros(len(frame), int)
    for name, value in held.items():
        if mixture.covariates_[name].kind != "number" and value != _NEW_GROUP:
            lines = np.where(frame[name] == value, lines, -1)
    palette = [(*colour(line)[:3], 0.55) for line in range(lines.max() + 1)]
    return np.array([*palette, (0.6, 0.6, 0.6, 0.3)])[lines]


def _scattered(labels: pd.Series, levels: list) -> np.ndarray:
    places = pd.Index(levels).get_indexer(labels)
    jitter = 0.6 * (np.arange(len(places)) * golden % 1 - 0.5)  # Evenly spread, in any order.
    return np.where(places < 0, np.nan, places + jitter)


def _title(mixture: "Mixture", held: dict[str, Any], prob: float) -> str:
    title = f"Typical {'shares' if is_composition(mixture) else 'values'}"
    title += f", with {prob:.0%} credible intervals" * (mixture.method != "ml")
    settings = [
        f"an average {name}"
        if value == _NEW_GROUP
        else f"{name} = {value if isinstance(value, str) else format(value, '.4g')}"
        for name, value in held.items()
    ]
    return title + f"\nat {listing(settings)}" * bool(settings)


def _panels(
    names: list[str], height: float = 2.4, **sharing: Any
) -> tuple[Figure, dict[str, Axes]]:
    lines = ceil(len(names) / 4)
    across = ceil(len(names) / lines)
    size = max(5.0, 2.8 * across + 0.6), height * lines + 1.0
    figure, grid = plt.subplots(
        lines, across, figsize=size, layout="constrained", squeeze=False, **sharing
    )
    for spare in range(len(names), grid.size):
        grid.flat[spare].remove()
        grid.flat[spare - across].tick_params(labelbottom=True)
    for name, ax in zip(names, grid.flat, strict=False):
        ax.set_title(literal(name), size="medium")
    return figure, dict(zip(names, grid.flat, strict=False))


def _finish(figure: Figure, title: str, across: str) -> None:
    figure.suptitle(literal(title), size="medium")
    figure.supxlabel(literal(across), size="medium")
    found = (ax.get_legend_handles_labels() for ax in figure.axes)
    handles, labels = max(found, key=lambda both: len(both[1]))
    if labels:
        figure.set_figwidth(figure.get_figwidth() + 0.6 + 0.075 * max(map(len, labels)))
        figure.legend(handles, labels, loc="outside right center", frameon=False, fontsize="small")
