"""The one training loop, for SqueezeNet from scratch and for fine-tuning any backbone."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ssdmm.errors import InputError
from ssdmm.features.networks.augmentation import Augmentation
from ssdmm.features.networks.running import as_batch, fast_precision, last_width, place, pool
from ssdmm.progress import progress_bar

WEIGHT_DECAY = 0.05
LABEL_SMOOTHING = 0.1
DROPOUT = 0.2
WARM_UP = 0.1


@dataclass(frozen=True)
class Recipe:
    """How to train. ``patience`` counts epochs without a better validation loss."""

    epochs: int
    learning_rate: float
    batch_size: int
    patience: int
    augmentation: Augmentation | None


def train(
    encoder: nn.Module,
    pixels: np.ndarray,
    labels: np.ndarray,
    held_out: np.ndarray,
    recipe: Recipe,
    seed: int,
    device: torch.device,
    progress: bool = True,
) -> dict[str, list[float]]:
    """Train ``encoder`` in place under a linear head, and return the curves by epoch.

    The rows marked in ``held_out`` give no gradient and are never augmented: they decide when to
    stop and which epoch to keep. Only the second half of the schedule competes, because a few
    validation patients often favour a barely trained network by chance.
    """
    generator = torch.Generator().manual_seed(seed)
    targets = torch.as_tensor(labels, dtype=torch.long, device=device)
    training, validation = np.flatnonzero(~held_out), np.flatnonzero(held_out)
    batches = math.ceil(len(training) / recipe.batch_size)
    width = last_width(place(encoder, device), pixels.shape[-1], device)
    head = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(width, int(labels.max()) + 1)).to(device)
    model = nn.ModuleList([encoder, head])
    optimiser, schedule = _optimiser(model, recipe.learning_rate, recipe.epochs * batches)

    def sweep(rows: np.ndarray, learn: bool) -> tuple[float, float]:
        """Return the class-balanced loss and accuracy over ``rows``."""
        model.train(learn)
        counts = np.bincount(labels[rows])
        weights = torch.zeros(len(labels), device=device)
        weights[rows] = torch.as_tensor(
            1 / (counts[labels[rows]] * np.count_nonzero(counts)), dtype=torch.float, device=device
        )
        totals = torch.zeros(2, device=device)
        for batch in np.array_split(rows, math.ceil(len(rows) / recipe.batch_size)):
            images = as_batch(pixels[batch], device)
            if learn and recipe.augmentation:
                images = recipe.augmentation(images, generator)
            with torch.set_grad_enabled(learn):
                with fast_precision(device):
                    last = encoder(images)[-1]
                logits: Tensor = head(pool(last))
                loss = weights[batch] @ nn.functional.cross_entropy(
                    logits, targets[batch], reduction="none", label_smoothing=LABEL_SMOOTHING
                )
            if learn:
                (loss * batches).backward()
                optimiser.step()
                optimiser.zero_grad()
                schedule.step()
            right = weights[batch] @ (logits.argmax(1) == targets[batch]).float()
            totals += torch.stack([loss.detach(), right])
        return float(totals[0]), float(totals[1])

    curves: list[tuple[float, ...]] = []
    best_loss, best_epoch, best_state = math.inf, recipe.epochs, None
    for epoch in progress_bar(range(1, recipe.epochs + 1), "Training", show=progress):
        order = training[torch.randperm(len(training), generator=generator).numpy()]
        fit = sweep(order, learn=True)
        if not math.isfinite(fit[0]):
            raise InputError(
                f"Training diverged in epoch {epoch}. "
                f"Try a learning_rate below {recipe.learning_rate:g}."
            )
        check = sweep(validation, learn=False) if len(validation) else (math.nan, math.nan)
        curves.append((epoch, *fit, *check))
        if epoch > recipe.epochs / 2 and check[0] < best_loss:
            best_loss, best_epoch = check[0], epoch
            best_state = copy.deepcopy(encoder.state_dict())
        if epoch - best_epoch >= recipe.patience:
            break
    if best_state is not None:
        encoder.load_state_dict(best_state)
    encoder.eval()
    names = ("epoch", "loss", "accuracy", "validation_loss", "validation_accuracy")
    history = {name: [row[column] for row in curves] for column, name in enumerate(names)}
    return history | {"kept": [epoch == best_epoch for epoch in history["epoch"]]}


def _optimiser(
    model: nn.Module, rate: float, steps: int
) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler]:
    """Return AdamW, with decay on filters only, and a warm-up followed by a cosine."""
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, lr=rate, fused=True)

    def factor(step: int) -> float:
        return min(1, (step + 1) / (WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2

    return optimiser, torch.optim.lr_scheduler.LambdaLR(optimiser, factor)


def default_rate(encoder: nn.Module, from_scratch: bool) -> float:
    """Return a peak learning rate; without batch normalisation a network takes only small steps."""
    if from_scratch:
        return 2e-3
    return 7e-4 if any(isinstance(part, nn.BatchNorm2d) for part in encoder.modules()) else 5e-5
