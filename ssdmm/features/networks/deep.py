"""Features from a network, frozen or fine-tuned, reduced to the few that a mixture can model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.decomposition import PCA
from sklearn.utils.validation import check_is_fitted

from ssdmm.errors import InputError
from ssdmm.features.extraction import Extraction, TextureFeatures
from ssdmm.features.networks.augmentation import Augmentation
from ssdmm.features.networks.base import NetworkEstimator
from ssdmm.features.networks.network import REVISION
from ssdmm.features.sources import Source, as_sources
from ssdmm.files import PathLike

FROZEN_COMPONENTS, TEXTURE_COMPONENTS = 32, 16


@dataclass(frozen=True)
class Components:
    """A projection onto the principal components of some training rows."""

    centre: np.ndarray
    projection: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, count: int, last: int | None = None) -> Self:
        """Use every column, standardised, or only the ``last`` so many, on their own scale."""
        spread = rows.std(axis=0, dtype=float)
        used = np.flatnonzero(spread > 1e-9)
        used = used[used >= len(spread) - last] if last else used
        if not used.size:
            raise InputError("Deep features need at least two different images to fit to.")
        scale = np.ones(len(used)) if last else spread[used]
        pca = PCA(min(count, len(rows) - 1, len(used)), random_state=0).fit(rows[:, used] / scale)
        projection = np.zeros((len(spread), pca.n_components_))
        projection[used] = (pca.components_ / scale).T
        return cls(rows.mean(axis=0, dtype=float), projection)

    def __len__(self) -> int:
        return self.projection.shape[1]

    def __call__(self, rows: ArrayLike) -> np.ndarray:
        return (np.asarray(rows) - self.centre) @ self.projection


class DeepFeatures(TransformerMixin, NetworkEstimator):
    """Turn paths or arrays into the principal components of a network's features.

    Parameters
    ----------
    backbone : str or path
        A model hub repository, a folder of config.json and model.safetensors, or "squeezenet".
    fine_tune : bool
        Train the backbone on the labels given to ``fit``, with augmentation and early stopping.
    n_components : int
        By default 32 for a frozen network, and as many as there are classes for a trained one.
    texture : TextureFeatures
        Join 16 principal components of these features to the network's.

    The other parameters are those of ``SGSClassifier``.
    """

    def __init__(
        self,
        backbone: PathLike = "facebook/dinov2-small",
        fine_tune: bool | None = None,
        *,
        n_components: int | None = None,
        texture: TextureFeatures | None = None,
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
    ) -> None:
        self.n_components = n_components
        self.texture = texture
        self._keep_network_settings(locals())

    def fit(
        self,
        images: Iterable[Source],
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        masks: Iterable | None = None,
    ) -> Self:
        """Train the network if asked to, and find the components. Unusable images are left out."""
        if self.n_components is not None and self.n_components < 1:
            raise InputError(f"n_components must be 1 or more, not {self.n_components!r}.")
        images = as_sources(images)
        self.texture_components_ = None
        if measured := self._measure(images, masks):
            table = measured.table if len(measured.table) else measured.complete(images)
            self.texture_components_ = Components.of(table.to_numpy(), TEXTURE_COMPONENTS)
        data = self._fit_network(images, y, groups, self._seed())
        if self.trains:
            # Training has gathered the classes' differences in the last stage. The earlier ones
            # add what is peculiar to the training images, and fail when those change.
            count, last = len(data.classes), self.network_.width
        else:
            count, last = FROZEN_COMPONENTS, None
        self.components_ = Components.of(data.features, self.n_components or count, last)
        return self

    def transform(self, images: Iterable[Source], masks: Iterable | None = None) -> np.ndarray:
        """Return one row an image; an unusable image raises ``InputError``."""
        images = as_sources(images)
        return self.extract(images, masks).complete(images).to_numpy()

    def extract(self, images: Iterable[Source], masks: Iterable | None = None) -> Extraction:
        """Describe every usable image. The network sees all of it; masks apply to ``texture``."""
        images, names = as_sources(images), self.get_feature_names_out()
        measured = self._measure(images, masks)
        found = self._extract(images, self.components_, len(self.components_))
        if measured and self.texture_components_:
            other = pd.DataFrame(self.texture_components_(measured.table), measured.table.index)
            table = pd.concat([found.table, other], axis=1, join="inner")
            skipped = dict(sorted((measured.skipped | found.skipped).items()))
            found = Extraction(table, skipped, measured.flagged)
        found.table.columns = names
        return found

    def settings(self) -> dict[str, Any]:
        """Return what decides the values, besides the fitted weights, to record beside them."""
        joined = {} if self.texture is None else self.texture.settings()
        own = {"backbone": str(self.backbone), "trained": self.trains, "network_revision": REVISION}
        return own | joined

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns."""
        check_is_fitted(self, "components_")
        counts = {"deep": len(self.components_), "texture": len(self.texture_components_ or ())}
        return np.array([f"{k}_{n + 1}" for k in counts for n in range(counts[k])], dtype=object)

    def _measure(self, images: list, masks: Iterable | None) -> Extraction | None:
        if self.texture is not None:
            return self.texture.extract(images, masks)
        if masks is not None:
            raise InputError(
                "A network sees the whole image, so the masks would have no effect. "
                "Leave them out, or join texture features to the network's."
            )
        return None
