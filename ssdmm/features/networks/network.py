"""A finished network as plain data, which can be saved and sent to workers without torch."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ssdmm.errors import InputError
from ssdmm.features.cache import cached, content_key
from ssdmm.features.networks import require
from ssdmm.features.networks.pixels import REMEMBERED

if TYPE_CHECKING:
    import torch

REVISION = 1  # Raise it whenever the same weights would give other features.


@dataclass(frozen=True)
class Network:
    """An encoder's architecture and weights, the side of its images and its last stage's width."""

    architecture: dict[str, Any]
    weights: dict[str, np.ndarray]
    side: int
    width: int

    @classmethod
    def of(cls, encoder: torch.nn.Module, architecture: dict[str, Any], side: int) -> Network:
        """Record a torch encoder."""
        from ssdmm.features.networks import running

        width = running.last_width(encoder.cpu(), side, running.choose_device("cpu"))
        weights = {name: value.numpy().copy() for name, value in encoder.state_dict().items()}
        return cls(architecture, weights, side, width)

    @functools.cached_property
    def digest(self) -> str:
        """Identifies everything that decides an image's features."""
        return content_key(json.dumps([self.architecture, self.side]), *self.weights.values())

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self.digest == other.digest

    def features(
        self, pixels: Iterable[np.ndarray], device: str | None = None, keep: bool = False
    ) -> np.ndarray:
        """Return a row of features for each square of bytes; ``keep`` caches them on disk."""
        require()
        from ssdmm.features.networks import running

        runner = _runner(self, running.choose_device(device))
        batches = itertools.batched(pixels, running.BATCH)
        return np.array([row for batch in batches for row in runner.rows(batch, keep)], np.float32)


class _Runner:
    """A network on a device, which remembers the features of the images that it saw last."""

    def __init__(self, network: Network, device: torch.device) -> None:
        from ssdmm.features.networks import running

        self.network, self.device = network, device
        self.settings = (REVISION, network.digest, device.type, running.has_bfloat16(device))
        self.known: dict[str, np.ndarray] = {}

    @functools.cached_property
    def encoder(self) -> torch.nn.Module:
        import torch

        from ssdmm.features.networks import backbones, running, streamline

        with running.seeded(0, self.device):
            encoder = backbones.build(self.network.architecture)
        try:
            encoder.load_state_dict({k: torch.tensor(v) for k, v in self.network.weights.items()})
        except RuntimeError as error:
            raise InputError(
                f"The saved network does not fit the installed "
                f"{self.network.architecture['library']}. Install the release that fitted it, "
                "or fit the model again."
            ) from error
        return streamline.streamline(encoder, self.network.side, self.device)

    def rows(self, batch: tuple[np.ndarray, ...], keep: bool) -> list[np.ndarray]:
        """Return each image's features; the network runs only if one of them is new."""
        from ssdmm.features.networks import running

        @functools.cache
        def computed() -> np.ndarray:
            return running.describe(self.encoder, np.stack(batch), self.device)

        def row(at: int) -> np.ndarray:
            key = content_key(self.settings, batch[at])
            if (found := self.known.get(key)) is not None:
                return found
            found = (
                cached("networks", key, lambda: {"x": computed()[at]})["x"]
                if keep
                else computed()[at]
            )
            if len(self.known) >= REMEMBERED:
                self.known.clear()
            self.known[key] = found
            return found

        return [row(at) for at in range(len(batch))]


_runner = functools.lru_cache(maxsize=2)(_Runner)
