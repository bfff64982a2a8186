"""Plots of a cross-validation. Curves and counts pool the test predictions of all repeats."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.calibration import calibration_curve
from sklearn.metrics import ConfusionMatrixDisplay, roc_curve

from ssdmm.evaluation.metrics import BINS, forecasts
from ssdmm.plots.common import axes, literal

if TYPE_CHECKING:
    from ssdmm.evaluation.results import Results


def plot_roc(results: "Results", ax: Axes | None = None) -> Axes:
    """Draw each model's ROC curve; without a positive class, the mean over the classes."""
    ax = _square(ax, "False-positive rate", "Detection rate")
    rates = np.linspace(0, 1, 501)
    positive = results.positive_column
    for truth, scores, style in _curves(results):
        columns = np.unique(truth) if positive is None else [positive]
        curves = [np.interp(rates, *roc_curve(truth == c, scores[:, c])[:2]) for c in columns]
        ax.plot(np.r_[0, rates], np.r_[0, np.mean(curves, axis=0)], **style)
    return _with_legend(ax)


def plot_calibration(results: "Results", ax: Axes | None = None) -> Axes:
    """Draw how often the positive (or else likeliest) class was right, in bins of equal size."""
    ax = _square(ax, "Stated probability", "Observed frequency")
    bins = int(np.clip(len(np.unique(np.hstack([s.test for s in results.splits]))) // 40, 3, BINS))
    for truth, scores, style in _curves(results, probabilities=True):
        stated, happened = forecasts(truth, scores.clip(0, 1), results.positive_column)
        observed, mean = calibration_curve(
            happened, stated, n_bins=bins, strategy="quantile", pos_label=1
        )
        ax.plot(mean, observed, marker="o", markersize=3, **style)
    return _with_legend(ax)


def plot_confusion(results: "Results", model: str, ax: Axes | None = None) -> Axes:
    """Draw one model's counts by true and predicted class."""
    counts = results.confusion(model)
    display = ConfusionMatrixDisplay(counts.to_numpy(), display_labels=counts.index.map(literal))
    display.plot(ax=axes(ax, 4.4, 4), cmap="Blues", colorbar=False, values_format="d")
    display.ax_.set_title(literal(model))
    return display.ax_


def _curves(
    results: "Results", probabilities: bool = False
) -> Iterator[tuple[np.ndarray, np.ndarray, dict[str, Any]]]:
    """Yield each model's truth, scores and line; a family keeps one colour, dashed for ML."""
    stems = [model.removesuffix("-ML").removesuffix("-B") for model in results.models]
    for model, stem in zip(results.models, stems, strict=True):
        fits = results.finished(model)
        if fits and (fits[0].probabilities or not probabilities):
            style = {
                "label": literal(model),
                "color": f"C{list(dict.fromkeys(stems)).index(stem)}",
                "linestyle": "--" if model.endswith("-ML") else "-",
                "linewidth": 1.3,
            }
            yield results.truth[results.pooled(fits)], results.pooled(fits, "scores"), style


def _square(ax: Axes | None, across: str, up: str) -> Axes:
    ax = axes(ax, 6.2, 4.4)
    ax.plot([0, 1], [0, 1], color="0.75", linewidth=0.8, linestyle=":")
    ax.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    return ax


def _with_legend(ax: Axes) -> Axes:
    if lines := ax.lines[1:]:
        ax.legend(handles=lines, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    return ax
