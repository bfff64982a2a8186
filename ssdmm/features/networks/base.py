"""What SGS and the deep features share: a network's settings, and fitting it to training images."""

import functools
import itertools
import numbers
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_random_state

from ssdmm.errors import InputError, listing
from ssdmm.features.extraction import Extraction, describe
from ssdmm.features.networks import require
from ssdmm.features.networks.augmentation import Augmentation
from ssdmm.features.networks.network import Network
from ssdmm.features.networks.pixels import read_squares
from ssdmm.files import PathLike
from ssdmm.folds import validation_rows
from ssdmm.identifiers import id_codes
from ssdmm.progress import progress_bar

SQUEEZENET = "squeezenet"
SIDES = (32, 1024)
BLOCK = 64


@dataclass(frozen=True)
class Defaults:
    """An image side, and a number of images to show the network within bounds on the epochs."""

    side: int
    images: int = 0
    epochs: tuple[int, int] = (0, 0)
    batch_size: int = 0


FROM_SCRATCH = Defaults(96, 40_000, (8, 40), 16)
FINE_TUNED = Defaults(160, 32_000, (4, 20), 32)
FROZEN = Defaults(224)


@dataclass(frozen=True)
class TrainingSet:
    """The usable training images: their positions, features, and classes and groups from 0."""

    rows: np.ndarray
    features: np.ndarray
    classes: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    held_out: np.ndarray


class NetworkEstimator(BaseEstimator):
    """An estimator on the features of a network; ``docs/sgs.md`` describes the settings."""

    backbone: PathLike
    fine_tune: bool | None
    weights: PathLike | None
    bypass: str
    size: int | None
    augment: Augmentation | bool
    epochs: int | None
    learning_rate: float | None
    patience: int
    validation: float
    device: str | None
    progress: bool
    random_state: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags

    def _keep_network_settings(self, arguments: dict[str, Any]) -> None:
        for name in NetworkEstimator.__annotations__.keys() & arguments.keys():
            setattr(self, name, arguments[name])

    @property
    def trains(self) -> bool:
        """Whether ``fit`` changes the network's weights."""
        if self.backbone == SQUEEZENET:
            return self.weights is None or self.fine_tune is not False
        return bool(self.fine_tune)

    def _fit_network(
        self, images: Sequence, y: ArrayLike | None, groups: ArrayLike | None, seed: int
    ) -> TrainingSet:
        """Set ``network_``, training it if asked to, and describe the usable images with it."""
        require()
        self._check_settings()
        from ssdmm.features.networks import running, training

        if not len(images):
            raise InputError("There are no images to fit to.")
        targets = _column(y, len(images), "label", np.zeros(len(images), int))
        patients = _column(groups, len(images), "group", np.arange(len(images)))
        device = running.choose_device(self.device)
        scratch = self.backbone == SQUEEZENET and self.weights is None
        defaults = FROM_SCRATCH if scratch else FINE_TUNED if self.trains else FROZEN
        source: tuple[Any, str, Any] = (self.backbone, self.bypass, self.weights)
        if self.trains:
            with running.seeded(seed, device):
                encoder, architecture = _start(*source)
            side = self.size or architecture.get("size") or defaults.side
        else:
            network = _frozen(*source, self.size, _versions(self.backbone, self.weights))
            side = network.side

        skipped: dict[int, str] = {}
        pixels = list(self._read(images, side, skipped))
        rows = np.setdiff1d(np.arange(len(images)), list(skipped))
        classes, labels = np.unique(targets[rows], return_inverse=True)
        if lost := sorted(set(targets) - set(classes)):
            which = "" if y is None else f" of {listing(lost)}"
            raise InputError(f"No image{which} can be used: {describe(skipped, images)}.")
        if len(classes) < 2 and (self.trains or is_classifier(self)):
            raise InputError(f"{type(self).__name__} needs labels of at least two classes.")
        codes = id_codes(patients[rows])
        held_out, history = np.zeros(len(rows), bool), None
        if self.trains:
            held_out = validation_rows(labels, codes, self.validation, seed)
            recipe = self._recipe(defaults, encoder, int((~held_out).sum()))
            with running.seeded(seed, device):
                history = training.train(
                    encoder, np.stack(pixels), labels, held_out, recipe, seed, device, self.progress
                )
            network = Network.of(encoder, architecture, side)
        bar = progress_bar(pixels, "Network features", show=self.progress)
        features = network.features(bar, self.device, keep=not self.trains)
        self.network_, self.history_, self.skipped_ = network, history, skipped
        self.held_out_ = rows[held_out]
        return TrainingSet(rows, features, classes, labels, codes, held_out)

    def _recipe(self, defaults: Defaults, encoder: Any, images: int) -> Any:
        from ssdmm.features.networks import training

        return training.Recipe(
            self.epochs or int(np.clip(round(defaults.images / images), *defaults.epochs)),
            self.learning_rate or training.default_rate(encoder, defaults is FROM_SCRATCH),
            defaults.batch_size,
            self.patience,
            Augmentation() if self.augment is True else self.augment or None,
        )

    def _extract(
        self, images: Sequence, reduce: Callable[[np.ndarray], np.ndarray], columns: int
    ) -> Extraction:
        """Return what ``reduce`` makes of each usable image's features, a block at a time."""
        require()
        skipped: dict[int, str] = {}
        blocks = [
            reduce(self.network_.features(block, self.device, keep=not self.trains))
            for block in itertools.batched(self._read(images, self.network_.side, skipped), BLOCK)
        ]
        rows = np.setdiff1d(np.arange(len(images)), list(skipped))
        table = pd.DataFrame(np.vstack([np.zeros((0, columns)), *blocks]), rows)
        return Extraction(table, skipped, {})

    def _read(self, images: Sequence, side: int, skipped: dict[int, str]) -> Any:
        import torch

        bar = progress_bar(images, "Reading images", show=self.progress)
        return read_squares(bar, side, skipped, torch.get_num_threads())

    def _seed(self) -> int:
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**31))
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _check_settings(self) -> None:
        def whole(value: Any, low: float, high: float = np.inf) -> bool:
            return isinstance(value, numbers.Integral) and low <= int(value) <= high

        rules = {
            "size": (self.size is None or whole(self.size, *SIDES), "from {} to {}".format(*SIDES)),
            "epochs": (self.epochs is None or whole(self.epochs, 1), "1 or more"),
            "patience": (whole(self.patience, 1), "1 or more"),
            "validation": (0 <= self.validation <= 0.5, "from 0 to 0.5"),
            "learning_rate": (self.learning_rate is None or self.learning_rate > 0, "above 0"),
            "augment": (isinstance(self.augment, bool | Augmentation), "a bool or an Augmentation"),
            "weights": (
                self.weights is None or self.backbone == SQUEEZENET,
                "None for any backbone but SqueezeNet",
            ),
        }
        for name, (kept, rule) in rules.items():
            if not kept:
                raise InputError(f"{name} must be {rule}, not {getattr(self, name)!r}.")


def _column(values: ArrayLike | None, count: int, name: str, default: np.ndarray) -> np.ndarray:
    column = default if values is None else np.asarray(values)
    if column.shape != (count,):
        raise InputError(f"There are {column.size} {name}s for {count} images. Give one for each.")
    if (blank := np.flatnonzero(pd.isna(column))).size:
        raise InputError(f"The {name} is blank for images {listing(blank)}. Give one for each.")
    return column


def _start(backbone: PathLike, bypass: str, weights: PathLike | None) -> tuple[Any, dict]:
    from ssdmm.features.networks import backbones

    if backbone == SQUEEZENET:
        return backbones.squeezenet(bypass, weights)
    return backbones.pretrained(backbone)


@functools.lru_cache(maxsize=2)
def _frozen(
    backbone: PathLike, bypass: str, weights: PathLike | None, size: int | None, _versions: tuple
) -> Network:
    """Load a pretrained network once for all folds, and again when its local files change."""
    from ssdmm.features.networks import running

    with running.seeded(0, running.choose_device("cpu")):
        encoder, architecture = _start(backbone, bypass, weights)
    return Network.of(encoder, architecture, size or architecture.get("size") or FROZEN.side)


def _versions(backbone: PathLike, weights: PathLike | None) -> tuple:
    files = [Path(weights)] if weights else sorted(Path(backbone).expanduser().glob("*"))
    return tuple((os.path.abspath(f), f.stat().st_ctime_ns) for f in files if f.is_file())
