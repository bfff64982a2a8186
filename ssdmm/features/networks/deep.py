"""Features from a network, frozen or fine-tuned, reduced to the few that a mixture can model."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.decomposition import PCA
from sklearn.utils.validation import check_is_fitted

from ssdmm.errors import InputError
from ssdmm.features.extraction import Extraction, TextureFeatures
from ssdmm.features.networks.augmentation import Augmentation
from ssdmm.features.networks.base import NetworkEstimator
from ssdmm.features.networks.network import REVISION
from ssdmm.features.readers import Source, as_sources
from ssdmm.files import PathLike

FROZEN_COMPONENTS, TRAINED_COMPONENTS = 32, 8


class DeepFeatures(TransformerMixin, NetworkEstimator):
    """Turn paths or arrays into the principal components of a network's features.

    Parameters
    ----------
    backbone : str or path
        A model hub repository, a folder of config.json and model.safetensors, or "squeezenet".
    fine_tune : bool
        Train the backbone on the labels given to ``fit``, with augmentation and early stopping.
    n_components : int
        By default 32 for a frozen network, and 8 for a trained one.
    texture : TextureFeatures
        Join these features to the network's.

    The other parameters are those of ``SGSClassifier``.
    """

    _stored = (*NetworkEstimator._stored, "centre_", "projection_")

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
        self, images: Iterable[Source], y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Train the network if asked to, and find the components. Unusable images are left out."""
        if self.n_components is not None and self.n_components < 1:
            raise InputError(f"n_components must be 1 or more, not {self.n_components!r}.")
        self.settings()
        data = self._fit_network(as_sources(images), y, groups, self._seed())
        self._reduce(data.features)
        return self

    def transform(self, images: Iterable[Source], masks: Iterable | None = None) -> np.ndarray:
        """Return one row an image; an unusable image raises ``InputError``."""
        images = as_sources(images)
        return self.extract(images, masks).complete(images).to_numpy()

    def extract(self, images: Iterable[Source], masks: Iterable | None = None) -> Extraction:
        """Describe every usable image. The network sees all of it; masks apply to ``texture``."""
        if masks is not None and self.texture is None:
            raise InputError(
                "A network sees the whole image, so the masks would have no effect. "
                "Leave them out, or join texture features to the network's."
            )
        images = as_sources(images)
        names = self._own_names()
        own = self._extract(images, lambda x: (x - self.centre_) @ self.projection_, len(names))
        own.table.columns = names
        if self.texture is None:
            return own
        other = self.texture.extract(images, masks)
        skipped = dict(sorted((other.skipped | own.skipped).items()))
        return Extraction(own.table.join(other.table, how="inner"), skipped, other.flagged)

    def settings(self) -> dict[str, Any]:
        """Return what decides the values, besides the fitted weights, to record beside them."""
        joined = {} if self.texture is None else self.texture.settings()
        own = {"backbone": str(self.backbone), "trained": self.trains, "network_revision": REVISION}
        return own | joined

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns."""
        joined = [] if self.texture is None else self.texture.get_feature_names_out()
        return np.array([*self._own_names(), *joined], dtype=object)

    def _own_names(self) -> list[str]:
        check_is_fitted(self, "projection_")
        return [f"deep_{number + 1}" for number in range(self.projection_.shape[1])]

    def _reduce(self, features: np.ndarray) -> None:
        """Standardise every stage of a frozen network; a trained one has gathered the classes'
        differences in its last stage, whose own scale says which channels matter."""
        spread = features.std(axis=0, dtype=float)
        if self.trains:
            weight = (np.arange(len(spread)) >= len(spread) - self.network_.width).astype(float)
        else:
            weight = 1 / np.where(spread > 1e-9, spread, np.inf)
        used = np.flatnonzero(weight * spread)
        if not used.size:
            raise InputError("Deep features need at least two different images to fit to.")
        wanted = self.n_components or (TRAINED_COMPONENTS if self.trains else FROZEN_COMPONENTS)
        pca = PCA(min(wanted, len(features) - 1, len(used)), random_state=0)
        pca.fit(features[:, used] * weight[used])
        self.centre_ = features.mean(axis=0, dtype=float)
        self.projection_ = np.zeros((len(spread), pca.n_components_))
        self.projection_[used] = weight[used, None] * pca.components_.T
