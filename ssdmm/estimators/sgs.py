"""SGS, the SqueezeNet-guided Gaussian-kernel SVM, and SS, its linear variant."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from ssdmm.classes import called, threshold_column
from ssdmm.errors import InputError
from ssdmm.estimators.images import report_skipped
from ssdmm.estimators.pooled_normal import BLOCK, fresh_rows
from ssdmm.estimators.reference import Reference
from ssdmm.estimators.sgs_svm import check_settings, fit_machine
from ssdmm.estimators.sites import Home, SiteAware
from ssdmm.features.extraction import Extraction
from ssdmm.features.networks.augmentation import Augmentation
from ssdmm.features.networks.base import SQUEEZENET, NetworkEstimator
from ssdmm.features.sources import Source, as_sources
from ssdmm.features.views import kind_of
from ssdmm.files import PathLike
from ssdmm.storage import Saveable


class SGSClassifier(SiteAware, ClassifierMixin, NetworkEstimator, Saveable):
    """Classify images, given as paths or arrays, with an SVM on a network's features.

    Needs the torch extra.

    Parameters
    ----------
    kernel : "gaussian" (SGS) or "linear" (SS)
    backbone : str or path
        "squeezenet", a model hub repository, or a folder of config.json and model.safetensors.
    fine_tune : bool
        Train pretrained weights further. By default SqueezeNet is trained and others are frozen.
    width : "density", "median", "grid" or a number
        How to choose the Gaussian kernel's width.
    C : float
        The SVM's cost of a margin violation.
    weights : "imagenet" or path
        Start SqueezeNet from the weights of torchvision's ``squeezenet1_1``.
    bypass : "complex", "simple" or "none"
    size : int
        The side that images are resized to: 96 from scratch, 160 to fine-tune and 224 frozen.
    augment : bool or Augmentation
    epochs, learning_rate :
        By default they suit the network and the number of images.
    patience : int
        Stop after this many epochs without a better validation loss.
    validation : float
        The share of training patients that stops the training and calibrates the probabilities.
    device : str
        By default a CUDA GPU where there is one.
    progress : bool
    random_state : int
    threshold, positive :
        As in ``MixtureClassifier``: predict ``positive`` from this probability up.

    Attributes
    ----------
    classes_ : array
    sigma_ : float
        The kernel's width, among the scaled features.
    history_ : dict or None
        The training curves by epoch; None for a frozen network.
    held_out_ : array
        The positions of the validation images.
    skipped_, skipped_by_class_ : dict
        Why training images were left out, by position, and how many by class. They are not saved.
    """

    def __init__(
        self,
        kernel: str = "gaussian",
        backbone: PathLike = SQUEEZENET,
        *,
        fine_tune: bool | None = None,
        width: str | float = "density",
        C: float = 10.0,
        weights: PathLike | None = None,
        bypass: str = "complex",
        size: int | None = None,
        augment: Augmentation | bool = True,
        epochs: int | None = None,
        learning_rate: float | None = None,
        patience: int = 10,
        validation: float = 0.15,
        device: str | None = None,
        progress: bool = True,
        random_state: Any = 0,
        threshold: float | None = None,
        positive: Any = None,
    ) -> None:
        self.threshold = threshold
        self.positive = positive
        self.kernel = kernel
        self.width = width
        self.C = C
        self._keep_network_settings(locals())

    @property
    def name(self) -> str:
        """What reports call the model: SGS or SS, followed by any backbone but SqueezeNet."""
        short = "SS" if self.kernel == "linear" else "SGS"
        return short if self.backbone == SQUEEZENET else f"{short}[{self.backbone}]"

    @property
    def sigma_(self) -> float:
        """The kernel's width."""
        return self.machine_.sigma

    def fit(self, images: Iterable[Source], y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit to the usable images. ``groups`` names each image's patient, for validation."""
        check_settings(self.kernel, self.width, self.C)
        threshold_column(pd.Series(np.ravel(y)).dropna().unique(), self.threshold, self.positive)
        images, seed = as_sources(images), self._seed()
        data = self._fit_network(images, y, groups, seed)
        self.skipped_by_class_ = report_skipped(self.skipped_, images, np.asarray(y))
        self.flagged_: dict[int, str] = {}
        self.machine_ = fit_machine(data, self.kernel, self.width, self.C, seed)
        self.classes_, self._training = data.classes, (data, seed)
        fresh, sites = fresh_rows(data.held_out, data.labels), np.zeros(len(data.rows), int)
        self.adaptation_, self.home_ = (
            None,
            Home(
                Reference.fit(data.features, data.labels, data.groups, sites, fresh),
                self.machine_.separation,
                np.bincount(data.labels) / len(data.labels),
                kind_of(images, data.rows),
            ),
        )
        return self

    def with_kernel(self, kernel: str, width: str | float | None = None) -> Self:
        """Return a fitted copy with another kernel or width, which shares this trained network."""
        check_is_fitted(self, "machine_")
        if self.home_ is None or not hasattr(self, "_training"):
            raise InputError("A saved model keeps no training features. Fit it again first.")
        other = copy.copy(self)
        other.kernel, other.width = kernel, self.width if width is None else width
        check_settings(other.kernel, other.width, other.C)
        data, seed = self._training
        other.machine_ = fit_machine(data, other.kernel, other.width, other.C, seed)
        other.adaptation_, other.home_ = (
            None,
            replace(self.home_, separation=other.machine_.separation),
        )
        return other

    def predict(self, images: Iterable[Source]) -> np.ndarray:
        """Return each image's class; an unusable image raises ``InputError``."""
        return self.decide(self.predict_proba(images))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the classes that ``predict`` gives to images with these probabilities."""
        column = threshold_column(self.classes_, self.threshold, self.positive)
        return self.classes_[called(probabilities, column, self.threshold)]

    def predict_proba(self, images: Iterable[Source]) -> np.ndarray:
        """Return each image's calibrated class probabilities, in the order of ``classes_``.

        If the images are unlike the training images, there is a ``ShiftWarning``.
        """
        return self._row_chances(self._whole_batch(images, None, None))

    def decision_function(self, images: Iterable[Source]) -> np.ndarray:
        """Return the log odds of the second class or, with more classes, a score for each."""
        batch = self._whole_batch(images, None, None)
        if self.adaptation_ is None:
            logits = self._logits(batch.found.table)
        else:
            logits = np.log(self._row_chances(batch).clip(np.finfo(float).tiny))
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_table(
        self, images: Iterable[Source], masks: None = None, prob: float = 0.9
    ) -> pd.DataFrame:
        """Return ``label``, ``p_<class>``, ``shifted`` and any reason ``skipped``, for every image.

        The batch is judged as by ``ImageClassifier``. The SVM has no posterior, so there are
        intervals only at another site, and they carry the doubt about that site alone.
        """
        return self._judged_table(self._batch(images, masks, None), prob)

    def _measure(self, images: list, masks: Iterable | None) -> Extraction:
        if masks is not None:
            raise InputError(f"{self.name} sees the whole image. Leave the masks out.")
        check_is_fitted(self, "machine_")
        return self._extract(images, np.asarray, len(self.machine_.centre))

    def _logits(self, features: pd.DataFrame) -> np.ndarray:
        blocks = (features.to_numpy()[rows] for rows in gen_batches(len(features), BLOCK))
        return np.vstack([self.machine_.logits(block) for block in blocks])

    def _chances(self, features: pd.DataFrame, covariates: Any) -> np.ndarray:
        return softmax(self._logits(features), axis=1)

    def _home_table(self, features: pd.DataFrame, covariates: Any, prob: float) -> pd.DataFrame:
        chances = self._chances(features, covariates)
        table = pd.DataFrame(chances, features.index, [f"p_{name}" for name in self.classes_])
        table.insert(0, "label", self.decide(chances))
        return table
