"""SqueezeNet 1.1 for grey images, with no, simple or complex bypass.

Iandola et al. 2016, "SqueezeNet: AlexNet-level accuracy with 50x fewer parameters".
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ssdmm.errors import InputError

BYPASSES = ("complex", "simple", "none")
IMAGENET_MEAN, IMAGENET_SD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

# Each stage is a pooling and two Fire modules, as (squeezed, output) channels; the last has four.
_STAGES = (
    ((16, 128), (16, 128)),
    ((32, 256), (32, 256)),
    ((48, 384), (48, 384), (64, 512), (64, 512)),
)
_TORCHVISION_FIRES = (3, 4, 6, 7, 9, 10, 11, 12)


class Fire(nn.Module):
    """Squeeze with 1x1 filters, expand with 1x1 and 3x3 filters, and add the bypass.

    Plain modules, for weights that were trained without bypass or batch normalisation, multiply
    the bypass by a gate that starts at zero, so training starts from the pretrained function.
    """

    def __init__(self, inputs: int, squeezed: int, outputs: int, bypass: str, plain: bool) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(inputs, squeezed, 1, bias=plain)
        self.squeeze_norm = nn.Identity() if plain else nn.BatchNorm2d(squeezed)
        self.expand1x1 = nn.Conv2d(squeezed, outputs // 2, 1, bias=plain)
        self.expand3x3 = nn.Conv2d(squeezed, outputs // 2, 3, padding=1, bias=plain)
        self.expand_norm = nn.Identity() if plain else nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.bypass: nn.Module | None = None
        if bypass != "none" and inputs == outputs:
            self.bypass = nn.Identity()
        elif bypass == "complex":
            self.bypass = nn.Conv2d(inputs, outputs, 1, bias=False)
        self.gate = nn.Parameter(torch.zeros(())) if plain and self.bypass else None

    def forward(self, x: Tensor) -> Tensor:
        squeezed = self.relu(self.squeeze_norm(self.squeeze(x)))
        y = torch.cat([self.expand1x1(squeezed), self.expand3x3(squeezed)], 1)
        y = self.relu(self.expand_norm(y))
        if self.bypass is None:
            return y
        return y + (self.bypass(x) if self.gate is None else self.gate * self.bypass(x))


class SqueezeNet(nn.Module):
    """Maps images in 0..1, of shape (n, 1, height, width), to the output of each stage."""

    def __init__(self, bypass: str = "complex", plain: bool = False) -> None:
        super().__init__()
        if bypass not in BYPASSES:
            raise InputError(f"bypass must be one of {', '.join(BYPASSES)}, not {bypass!r}.")
        self.stem = nn.Conv2d(1, 64, 3, stride=2)
        self.stem_norm = nn.Identity() if plain else nn.BatchNorm2d(64)
        self.stages = nn.ModuleList()
        inputs = 64
        for stage in _STAGES:
            fires = nn.Sequential()
            for squeezed, outputs in stage:
                fires.append(Fire(inputs, squeezed, outputs, bypass, plain))
                inputs = outputs
            self.stages.append(fires)

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.stem(x - 0.5)
        maps: list[Tensor] = []
        for stage in self.stages:
            x = nn.functional.max_pool2d(x, 3, 2, ceil_mode=True)
            if not maps:
                # The stem's output is the largest map, so it is normalised after pooling.
                x = self.stem_norm(x).relu_()
            x = stage(x)
            maps.append(x)
        return maps

    def load_torchvision(self, state: Mapping[str, Tensor]) -> None:
        """Take the weights of torchvision's ``squeezenet1_1`` into a plain network.

        The stem has no padding, so the colour channels and their normalisation fold exactly
        into one grey filter.
        """
        mean, sd = (torch.tensor(v).view(1, 3, 1, 1) for v in (IMAGENET_MEAN, IMAGENET_SD))
        colour = state["features.0.weight"] / sd
        bias = state["features.0.bias"] + (colour * (0.5 - mean)).sum((1, 2, 3))
        self.stem.load_state_dict({"weight": colour.sum(1, keepdim=True), "bias": bias})
        fires = [module for module in self.modules() if isinstance(module, Fire)]
        for fire, number in zip(fires, _TORCHVISION_FIRES, strict=True):
            for layer in ("squeeze", "expand1x1", "expand3x3"):
                fire.get_submodule(layer).load_state_dict(
                    {key: state[f"features.{number}.{layer}.{key}"] for key in ("weight", "bias")}
                )
