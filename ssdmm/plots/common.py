"""What the plots share: axes, colours, literal text and the rows to draw."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ssdmm.data.limits import refuse_unstated
from ssdmm.errors import InputError, listing
from ssdmm.models.embedding import COMPOSITIONAL

if TYPE_CHECKING:
    from ssdmm.estimators.mixture import Mixture


def axes(ax: Axes | None, width: float, height: float) -> Axes:
    """Return ``ax``, or new axes in a figure of this many inches."""
    return ax or plt.subplots(figsize=(width, height), layout="constrained")[1]


def colour(number: int) -> tuple[float, float, float, float]:
    """Return the colour that a component has in every plot."""
    return plt.colormaps["tab20"]((2 * number + number // 10) % 20)


def literal(text: object) -> str:
    """Return text that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def stripe(ax: Axes, names: Sequence[str]) -> None:
    """Give each name a line of the axes, from the top down, with every other one shaded."""
    for place in range(0, len(names), 2):
        ax.axhspan(place - 0.5, place + 0.5, color="0.95", zorder=0)
    ax.set_yticks(range(len(names)), map(literal, names))
    ax.set_ylim(len(names) - 0.5, -0.5)


def fitted_columns(mixture: "Mixture") -> list[str]:
    """Return the columns that a mixture was fitted to, refusing anything but a fitted mixture."""
    if not hasattr(mixture, "profiles") or not hasattr(mixture, "columns_"):
        raise InputError("Plot a fitted Mixture; a classifier has one a class, in its mixtures_.")
    return list(mixture.columns_)


def is_composition(mixture: "Mixture") -> bool:
    """Tell whether the mixture's rows are parts of a whole."""
    return mixture.embed in COMPOSITIONAL


def training_rows(mixture: "Mixture", covariates: Any, limits: Any) -> tuple[Any, Any, Any]:
    """Return the training rows, with their own covariates and limits in place of none given."""
    if covariates is not None or limits is not None:
        given = "limits" if covariates is None else "covariates"
        raise InputError(f"There are {given}, but no rows. Give X too, or neither.")
    columns, table = fitted_columns(mixture), mixture._training("A plot without X")
    named = hasattr(mixture, "feature_names_in_")
    X = pd.DataFrame(table.values, table.rows, columns) if named else table.values
    return X, table.covariates, table.limits


def rows_to_draw(
    mixture: "Mixture", X: Any, covariates: Any, limits: Any
) -> tuple[Any, pd.DataFrame | None]:
    """Return the rows, by default the training rows, and their covariates in the same order.

    Each non-detect stands at one draw of its value.
    """
    columns = fitted_columns(mixture)
    if X is None:
        X, covariates, limits = training_rows(mixture, covariates, limits)
    if isinstance(X, pd.DataFrame) and set(columns) <= set(X.columns):
        X = X[columns]
    if limits is None:
        refuse_unstated(X)
    else:
        drawn = mixture.impute(X, limits=limits, covariates=covariates, draws=1)[0]
        drawn = np.where(pd.isna(X), np.nan, drawn)
        X = pd.DataFrame(drawn, X.index, X.columns) if isinstance(X, pd.DataFrame) else drawn
    if covariates is None and not mixture.covariates_:
        return X, None
    frame = as_fitted(mixture, mixture._read(X, covariates).frame)
    return X, frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame


def as_fitted(mixture: "Mixture", frame: pd.DataFrame) -> pd.DataFrame:
    """Return the covariates that a mixture needs, with names and levels spelled as it does."""
    uses = mixture.covariates_.items()
    return pd.DataFrame({name: use.read(name, frame) for name, use in uses}, frame.index)


def simulated(
    mixture: "Mixture", count: int, covariates: pd.DataFrame | None, prior: bool = False
) -> pd.DataFrame:
    """Return rows drawn from the model, at each row of the covariates equally often."""
    if covariates is not None:
        order = np.random.default_rng(0).permutation(len(covariates))
        covariates = covariates.iloc[np.resize(order, count)]
    draw = mixture.sample_prior if prior else mixture.sample
    return named_rows(mixture, draw(count, covariates=covariates)[0])


def named_rows(mixture: "Mixture", X: Any) -> pd.DataFrame:
    """Return rows under the mixture's names for its parts, closed if they are compositions."""
    parts = fitted_columns(mixture)
    if isinstance(X, pd.DataFrame) and set(parts) <= set(X.columns):
        X = X[parts]
    values = np.asarray(X, dtype=float)
    if values.ndim != 2 or values.shape[1] != len(parts):
        raise InputError(f"Give rows of the {len(parts)} fitted columns: {listing(parts)}.")
    rows = pd.DataFrame(values, columns=parts)
    return rows.div(rows.sum(axis=1), axis=0) if is_composition(mixture) else rows


def chosen_parts(rows: pd.DataFrame, parts: Sequence[str] | None, most: int) -> list[str]:
    """Return the parts asked for, or else at most the ``most`` largest, in their own order."""
    if parts is None:
        largest = set(rows.mean().nlargest(most).index)
        return [name for name in rows.columns if name in largest]
    if unknown := [name for name in parts if name not in rows.columns]:
        raise InputError(f"There is no part {listing(unknown)}; choose from {listing(rows, 30)}.")
    return list(parts)
