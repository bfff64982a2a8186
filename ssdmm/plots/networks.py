"""Plots for SGS and deep features: augmentation, training, the two kernels, and occlusion."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ssdmm.errors import InputError, listing
from ssdmm.features.networks import require
from ssdmm.features.networks.augmentation import Augmentation
from ssdmm.features.networks.pixels import read_square
from ssdmm.features.sources import Source
from ssdmm.plots.common import axes, colour, literal

if TYPE_CHECKING:
    from ssdmm.estimators.occlusion import Occlusion

PAPER_METRICS = {
    "sensitivity": "Sen",
    "specificity": "Spc",
    "precision": "Prc",
    "accuracy": "Acc",
    "f1": "F1",
    "mcc": "MCC",
    "fowlkes_mallows": "FMI",
}


def plot_augmentation(
    image: Source, augmentation: Augmentation | None = None, examples: int = 4, seed: int = 0
) -> Figure:
    """Show an image under each kind of augmentation that is on, and under all of them at once.

    The examples are the strongest quarter of the draws, since many change too little to see.
    """
    require()
    import torch

    augmentation = augmentation or Augmentation()
    kinds = [name for name, amount in dataclasses.asdict(augmentation).items() if amount]
    changes = {name: augmentation.only(name) for name in kinds} | {"all": augmentation}
    changes = {"original": augmentation.only()} | changes
    batch = torch.tensor(read_square(image, 192)).expand(4 * examples, 1, -1, -1) / 255
    generator = torch.Generator().manual_seed(seed)
    size = (1.3 * len(changes), 1.3 * examples + 0.3)
    figure, grid = plt.subplots(
        examples, len(changes), figsize=size, layout="constrained", squeeze=False
    )
    for column, (name, change) in zip(grid.T, changes.items(), strict=True):
        column[0].set_title(name)
        drawn = change(batch, generator)
        strongest = (drawn - batch).abs().sum((1, 2, 3)).topk(examples).indices
        for ax, changed in zip(column, drawn[strongest], strict=True):
            ax.imshow(changed[0].numpy(), cmap="gray", vmin=0, vmax=1)
            ax.set_axis_off()
    return figure


def plot_training(history: Any, measure: str = "accuracy", ax: Axes | None = None) -> Axes:
    """Draw a model's ``history_``, or a list of them from several folds, by epoch.

    ``measure`` is "accuracy" or "loss"; both weigh the classes equally. Training images are scored
    as augmented, so they can score worse than the validation patients. Dots mark the epochs kept.
    """
    histories = [history] if isinstance(history, Mapping | pd.DataFrame | None) else list(history)
    if not histories or any(one is None for one in histories):
        raise InputError("There are no training curves: a frozen network is not trained.")
    if measure not in ("accuracy", "loss"):
        raise InputError(f"measure must be accuracy or loss, not {measure!r}.")
    ax = axes(ax, 6, 4)
    curves = pd.concat(map(pd.DataFrame, histories), keys=range(len(histories)))
    for number, (label, key) in enumerate(
        {"training (augmented)": measure, "validation": f"validation_{measure}"}.items()
    ):
        by_epoch = curves.droplevel(1).pivot(columns="epoch", values=key).T
        if len(histories) > 1:
            ax.plot(by_epoch, color=colour(number), alpha=0.2, linewidth=0.8)
        ax.plot(by_epoch.mean(axis=1), color=colour(number), label=label)
    kept = curves[curves["kept"]]
    ax.plot(kept["epoch"], kept[f"validation_{measure}"], "ko", markersize=4, label="kept")
    ax.set(xlabel="epoch", ylabel=f"class-balanced {measure}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def plot_kernels(
    runs: pd.DataFrame, models: Sequence[str] = ("SGS", "SS"), ax: Axes | None = None
) -> Axes:
    """Compare models on the SGS paper's seven metrics: mean and SD over ``Results.runs()``."""
    if absent := [name for name in models if name not in set(runs["model"])]:
        raise InputError(f"There are no runs of {listing(absent)}.")
    ax = axes(ax, 7, 4)
    places = np.arange(len(PAPER_METRICS))
    for number, name in enumerate(models):
        values = 100 * runs.loc[runs["model"] == name, list(PAPER_METRICS)]
        bars = ax.bar(
            places + 0.8 * ((number + 0.5) / len(models) - 0.5),
            values.mean(),
            0.8 / len(models),
            yerr=values.std().fillna(0),
            color=colour(number),
            label=literal(name),
        )
        ax.bar_label(bars, fmt="%.1f", fontsize=7)
    ax.set_xticks(places, PAPER_METRICS.values())
    ax.set_ylabel("%")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(models), frameon=False)
    return ax


def plot_occlusion(occlusion: "Occlusion", ax: Axes | None = None) -> Axes:
    """Draw the result of ``occlusion_map``: red regions speak for its label, and blue against."""
    ax = axes(ax, 5.5, 4.5)
    strength = np.abs(occlusion.evidence)
    largest = max(strength.max(), 1.0)  # Stretching weaker evidence would make noise look telling.
    ax.imshow(occlusion.image, cmap="gray")
    heat = ax.imshow(
        occlusion.evidence, "bwr", CenteredNorm(0, largest), alpha=0.7 * strength / largest
    )
    ax.figure.colorbar(heat, ax=ax, label="fall in log odds when hidden")
    ax.set_title(f"{literal(occlusion.label)}, p = {occlusion.probability:.2f}")
    ax.set_axis_off()
    return ax
