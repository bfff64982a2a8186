"""Plots of a cross-validation. Curves and counts pool the test predictions of all repeats."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import ConfusionMatrixDisplay

from ssdmm.errors import InputError
from ssdmm.plots.common import axes, literal

type Curve = tuple[np.ndarray, np.ndarray]


class Scored(Protocol):
    """What these plots read, as ``ssdmm.evaluation.Results`` gives it."""

    @property
    def models(self) -> list[str]: ...
    def finished(self, model: str) -> list[Any]: ...
    def roc(self, model: str) -> Curve: ...
    def calibration(self, model: str) -> Curve: ...
    def decision_curve(self, model: str) -> pd.DataFrame: ...
    def confusion(self, model: str) -> pd.DataFrame: ...


def plot_roc(results: Scored, ax: Axes | None = None) -> Axes:
    """Draw each model's ROC curve; without a positive class, the mean over the classes."""
    ax = _square(ax, "False-positive rate", "Detection rate")
    for model, style in _styles(results):
        ax.plot(*results.roc(model), **style)
    return _with_legend(ax)


def plot_calibration(results: Scored, ax: Axes | None = None) -> Axes:
    """Draw how often the positive (or else likeliest) class was right, in bins of equal size."""
    ax = _square(ax, "Stated probability", "Observed frequency")
    for model, style in _styles(results):
        if results.finished(model)[0].probabilities:
            ax.plot(*results.calibration(model), marker="o", markersize=3, **style)
    return _with_legend(ax)


def plot_decision_curve(results: Scored, ax: Axes | None = None) -> Axes:
    """Draw the net benefit of acting on each model, beside that of treating all and none."""
    ax, curve = axes(ax, 6.2, 4.4), None
    ax.axhline(0, color="0.3", linewidth=0.8, label="Treat none")
    for model, style in _styles(results):
        if results.finished(model)[0].probabilities:
            curve = results.decision_curve(model)
            ax.plot(curve["threshold"], curve["net_benefit"], **style)
    if curve is None:
        raise InputError("A decision curve needs a model that gives probabilities.")
    ax.plot(curve["threshold"], curve["treat_all"], color="0.5", linestyle=":", label="Treat all")
    top = max(0.05, *(np.asarray(line.get_ydata()).max() for line in ax.lines))
    ax.set(xlabel="Threshold probability", ylabel="Net benefit", xlim=(0, 1))
    ax.set_ylim(-0.2 * top, 1.05 * top)
    return _with_legend(ax)


def plot_confusion(results: Scored, model: str, ax: Axes | None = None) -> Axes:
    """Draw one model's counts by true and predicted class."""
    counts = results.confusion(model)
    display = ConfusionMatrixDisplay(counts.to_numpy(), display_labels=counts.index.map(literal))
    display.plot(ax=axes(ax, 4.4, 4), cmap="Blues", colorbar=False, values_format="d")
    display.ax_.set_title(literal(model))
    return display.ax_


def _styles(results: Scored) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each scored model with its line; a family keeps one colour, dashed for ML."""
    stems = [model.removesuffix("-ML").removesuffix("-B") for model in results.models]
    for model, stem in zip(results.models, stems, strict=True):
        if results.finished(model):
            style = {
                "label": literal(model),
                "color": f"C{list(dict.fromkeys(stems)).index(stem)}",
                "linestyle": "--" if model.endswith("-ML") else "-",
                "linewidth": 1.3,
            }
            yield model, style


def _square(ax: Axes | None, across: str, up: str) -> Axes:
    ax = axes(ax, 6.2, 4.4)
    ax.plot([0, 1], [0, 1], color="0.75", linewidth=0.8, linestyle=":", gid="diagonal")
    ax.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    return ax


def _with_legend(ax: Axes) -> Axes:
    if lines := [line for line in ax.lines if line.get_gid() != "diagonal"]:
        ax.legend(handles=lines, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    return ax
