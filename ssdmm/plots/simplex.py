"""Maps of the rows: the ternary diagram and the log-ratio biplot."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from scipy.special import softmax
from scipy.stats import gaussian_kde
from sklearn.decomposition import PCA

from ssdmm.errors import InputError
from ssdmm.plots.common import (
    axes,
    chosen_parts,
    colour,
    is_composition,
    literal,
    named_rows,
    rows_to_draw,
    simulated,
)

if TYPE_CHECKING:
    from ssdmm.estimators.mixture import Mixture

CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])
_MASSES = (0.95, 0.8, 0.5)
_SHADES = ("0.91", "0.82", "0.7")


def plot_ternary(
    mixture: "Mixture",
    X: Any = None,
    parts: Sequence[str] | None = None,
    ax: Axes | None = None,
    *,
    covariates: Any = None,
    limits: Any = None,
) -> Axes:
    """Draw rows by component, over the regions with 50, 80 and 95% of the predictive density.

    With more than three parts, the three ``parts`` (by default the largest) are closed again,
    and their density is smoothed from the mixture's draws. So is a regression's, over the rows'
    ``covariates``. A row that has one of the three blank, or all of them zero, has no place.
    """
    X, covariates = rows_to_draw(mixture, X, covariates, limits)
    rows = named_rows(mixture, X)
    parts = chosen_parts(rows, parts, 3)
    if not is_composition(mixture) or len(parts) != 3:
        raise InputError("A ternary plot needs three parts of a composition. Try plot_biplot.")
    ax = axes(ax, 6.4, 5.4)
    shares = rows[parts].div(rows[parts].sum(axis=1, skipna=False), axis=0).to_numpy()
    placed = np.isfinite(shares).all(axis=1)
    shares = shares[placed]
    # Rows that fill only a corner get the smaller triangle in which each part is above its least.
    least = np.floor(20 * shares.min(axis=0, initial=1) - 0.4).clip(0) / 20
    least *= 0.4 <= least.sum() < 1
    outline = _draw_triangle(ax, parts, least)
    _draw_density(ax, mixture, covariates, parts, least, outline)
    _scatter(ax, _place(shares, least), mixture.predict(X, covariates=covariates)[placed])
    if not placed.all():
        note = f"{(~placed).sum()} of {len(placed)} rows are left out: "
        note += "a part is blank, or all three are zero."
        ax.text(0.5, -0.13, note, ha="center", va="top", size="small")
    for mass, shade in zip(_MASSES, _SHADES, strict=True):
        ax.fill([], [], color=shade, label=f"{mass:.0%} region")
    ax.legend(loc="upper left", frameon=False, fontsize="small")
    return ax


def plot_biplot(
    mixture: "Mixture",
    X: Any = None,
    arrows: int = 12,
    ax: Axes | None = None,
    *,
    covariates: Any = None,
    limits: Any = None,
) -> Axes:
    """Draw rows by component on the first two principal axes of their centred log-ratios.

    The distance between two arrow tips shows how much the ratio of those parts varies. Features
    that are no composition are standardised instead. For the picture alone, a zero stands at
    0.65 of its part's smallest share, and a blank at the median.
    """
    X, covariates = rows_to_draw(mixture, X, covariates, limits)
    rows = named_rows(mixture, X)
    if is_composition(mixture):
        rows = rows.loc[:, (rows > 0).any()]
        logs = np.log(rows.mask(rows == 0, 0.65 * rows[rows > 0].min(), axis=1))
        logs = logs.fillna(logs.median())
        values = logs.sub(logs.mean(axis=1), axis=0)
    else:
        values = ((rows - rows.mean()) / rows.std()).fillna(0)
    if min(values.shape) < 2:
        raise InputError("A biplot needs at least two rows and two columns.")
    pca = PCA(2, random_state=0)
    scores = pca.fit_transform(values.to_numpy())
    loadings = pca.components_.T * np.sqrt(pca.explained_variance_)
    scores /= scores.std(axis=0) + 1e-9 * scores.std()
    lengths = np.linalg.norm(loadings, axis=1)
    loadings *= 0.9 * np.quantile(np.linalg.norm(scores, axis=1), 0.99) / lengths.max()
    ax = axes(ax, 6.4, 5.4)
    _scatter(ax, scores, mixture.predict(X, covariates=covariates))
    longest = np.argsort(-lengths)[:arrows]
    _draw_arrows(ax, loadings[longest], values.columns[longest], np.ptp(scores, axis=0).max())
    ax.update_datalim(1.25 * loadings)
    ax.autoscale_view()
    first, second = pca.explained_variance_ratio_
    ax.set(xlabel=f"first axis ({first:.0%} of variance)", ylabel=f"second axis ({second:.0%})")
    ax.set_aspect("equal", adjustable="datalim")
    ax.legend(fontsize="small")
    return ax


def _scatter(ax: Axes, points: np.ndarray, components: np.ndarray) -> None:
    size = float(np.clip(5000 / max(len(points), 1), 2, 22))
    for component in np.unique(components):
        x, y = points[components == component].T
        ax.scatter(
            x,
            y,
            s=size,
            color=colour(component),
            linewidths=0,
            alpha=0.85,
            zorder=3,
            label=f"component {component}",
        )


def _draw_arrows(ax: Axes, tips: np.ndarray, names: Sequence[str], span: float) -> None:
    """Draw arrows from the origin, moving each name down until it is clear of the others."""
    placed: list[np.ndarray] = []
    for at in np.argsort(-tips[:, 1]):
        tip = tips[at]
        ax.annotate("", tip, (0, 0), arrowprops={"arrowstyle": "->", "color": "0.25", "lw": 0.8})
        place = tip + np.array([np.copysign(0.03 * span, tip[0]), 0])
        for other in placed:
            if abs(other[0] - place[0]) < 0.15 * span and other[0] * place[0] > 0:
                place[1] = min(place[1], other[1] - 0.035 * span)
        placed.append(place)
        ax.plot(*np.transpose([tip, place]), ":", color="0.25", linewidth=0.6, zorder=4)
        box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.5}
        side = "left" if tip[0] > 0 else "right"
        x, y = place
        ax.text(x, y, literal(names[at]), ha=side, va="center", size="small", bbox=box, zorder=5)


def _place(shares: np.ndarray, least: np.ndarray) -> np.ndarray:
    return (shares - least) / (1 - least.sum()) @ CORNERS


def _draw_triangle(ax: Axes, parts: Sequence[str], least: np.ndarray) -> Polygon:
    (outline,) = ax.fill(*CORNERS.T, fill=False, edgecolor="0.2", zorder=2)
    for part, name in enumerate(parts):
        corner, after, before = np.roll(CORNERS, -part, axis=0)
        outward = corner - CORNERS.mean(axis=0)
        x, y = corner + 0.12 * outward
        ax.text(x, y, literal(name), ha="center", va="center", weight="bold")
        for share in (0.2, 0.4, 0.6, 0.8):
            ends = share * corner + (1 - share) * np.array([after, before])
            ax.plot(*ends.T, color="0.6", linewidth=0.4, zorder=2)
            x, y = ends[1] + 0.045 * (before - after)
            value = least[part] + share * (1 - least.sum())
            ax.text(x, y, f"{value:.0%}", ha="center", va="center", size="x-small", color="0.4")
    ax.set(xlim=(-0.12, 1.12), ylim=(-0.08, 0.97), aspect="equal")
    ax.set_axis_off()
    return outline


def _draw_density(
    ax: Axes,
    mixture: "Mixture",
    covariates: pd.DataFrame | None,
    parts: list[str],
    least: np.ndarray,
    outline: Polygon,
) -> None:
    draws = simulated(mixture, 4000, covariates)[parts].to_numpy()
    draws = draws[(draws > 0).all(axis=1)]
    if len(draws) < 50:
        return  # The three parts are hardly ever present together.
    # A grid in log-ratios follows the mass, however near an edge it lies.
    ratios = np.log(draws[:, :2] / draws[:, 2:])
    low, high = np.quantile(ratios, [0.001, 0.999], axis=0)
    mesh = np.meshgrid(*np.linspace(low - 0.2 * (high - low), high + 0.2 * (high - low), 90).T)
    grid = softmax(np.stack([*mesh, np.zeros_like(mesh[0])], axis=-1), axis=-1)
    points = np.vstack([grid.reshape(-1, 3), draws / draws.sum(axis=1, keepdims=True)])
    if len(mixture.columns_) == 3 and covariates is None:
        log_density = mixture.score_samples(_in_fitted_order(mixture, points, parts))
    else:
        smooth = gaussian_kde(ratios.T, bw_method=0.15)
        log_density = smooth.logpdf(np.log(points[:, :2] / points[:, 2:]).T)
        log_density -= np.log(points).sum(axis=1)
    on_grid, on_draws = np.split(log_density, [mesh[0].size])
    levels = [*np.quantile(on_draws, 1 - np.array(_MASSES)), log_density.max() + 1]
    x, y = np.moveaxis(_place(grid, least), -1, 0)
    regions = ax.contourf(x, y, on_grid.reshape(x.shape), levels, colors=_SHADES, zorder=1)
    regions.set_clip_path(outline)


def _in_fitted_order(mixture: "Mixture", points: np.ndarray, parts: list[str]) -> Any:
    frame = pd.DataFrame(points, columns=parts)[list(mixture.columns_)]
    return frame if hasattr(mixture, "feature_names_in_") else frame.to_numpy()
