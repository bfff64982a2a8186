"""Multiple data augmentation (MDA): random changes to a whole batch of training images at once."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING

from ssdmm.errors import InputError

if TYPE_CHECKING:
    from torch import Generator, Tensor


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The largest change of each kind; 0 or False switches one off.

    The first five are the SGS paper's. ``position`` is a share of the image's side, ``rotation``
    is in degrees, ``scale`` is the log of the zoom, ``brightness`` bounds the log of gamma and of
    contrast, and ``noise`` is a standard deviation on a 0..1 scale. ``sharpness`` blurs or
    sharpens, and ``mirror`` swaps left and right in half of the images.
    """

    position: float = 0.1
    brightness: float = 0.4
    noise: float = 0.04
    rotation: float = 15.0
    scale: float = 0.25
    sharpness: float = 0.8
    mirror: bool = True

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if value is True and name != "mirror":
                object.__setattr__(self, name, getattr(Augmentation, name))
            elif not 0 <= value < math.inf:
                raise InputError(f"Augmentation's {name} must be 0 (off) or more, not {value!r}.")

    def only(self, *names: str) -> Augmentation:
        """Return a copy with every change but the named ones switched off."""
        return Augmentation(
            **dict.fromkeys(dataclasses.asdict(self), False) | {n: getattr(self, n) for n in names}
        )

    def __call__(self, images: Tensor, generator: Generator) -> Tensor:
        """Change floats in 0..1, of shape (n, 1, side, side), each in its own way."""
        import torch
        from torch.nn import functional

        def uniform(bound: float) -> Tensor:
            draws = torch.rand(len(images), 1, 1, 1, generator=generator)
            return ((2 * draws - 1) * bound).to(images.device)

        if self.position or self.rotation or self.scale:
            angle, zoom = uniform(math.radians(self.rotation)), uniform(self.scale)
            # Zooming in is favoured: it hides borders and labels, where zooming out invents them.
            zoom, stretch = zoom - self.scale / 2, uniform(self.scale / 2)
            wide, high = (zoom + stretch).exp(), (zoom - stretch).exp()
            cos, sin = angle.cos(), angle.sin()
            side = images.shape[-1]
            x = (2 * torch.arange(side, device=images.device) + 1) / side - 1
            y = x[:, None]
            grid = [
                wide * cos * x + (uniform(2 * self.position) - high * sin * y),
                wide * sin * x + (uniform(2 * self.position) + high * cos * y),
            ]
            images = functional.grid_sample(
                images, torch.stack(grid, -1)[:, 0], padding_mode="border", align_corners=False
            )
        if self.mirror:
            images = torch.where(uniform(1) > 0, images.flip(-1), images)
        if self.sharpness:
            padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
            rows = padded[..., :-2, :] + 2 * padded[..., 1:-1, :] + padded[..., 2:, :]
            blurred = (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16
            images = images.lerp(blurred, uniform(self.sharpness))
        if self.brightness:
            images = (images.clamp(1e-4, 1).log() * uniform(self.brightness).exp()).exp()
            contrast, offset = uniform(self.brightness).exp(), uniform(self.brightness / 4)
            images = (images - 0.5) * contrast + (0.5 + offset)
        if self.noise:
            grain = torch.randn(images.shape, generator=generator).to(images.device)
            images = images + grain * uniform(self.noise).clamp(min=0)
        return images.clamp(0, 1)
