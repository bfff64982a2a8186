"""A faster form of a finished network, for inference only."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ssdmm.features.networks.running import has_bfloat16, place
from ssdmm.features.networks.squeezenet import Fire


class _SignRelu(nn.Module):
    """A float and the integer with its bits share a sign, and integers need no conversion."""

    def forward(self, x: Tensor) -> Tensor:
        (x.view(torch.int16) if x.dtype == torch.bfloat16 else x).relu_()
        return x


def streamline(encoder: nn.Module, side: int, device: torch.device) -> nn.Module:
    """Fold batch normalisation into the filters, and cast these once instead of in every batch."""
    encoder = place(folded(encoder.eval().requires_grad_(False), side), device)
    if has_bfloat16(device):
        for name, layer in list(encoder.named_modules()):
            if type(layer) in (nn.Conv2d, nn.Linear):
                layer.bfloat16()
            elif type(layer) is nn.ReLU and layer.inplace:
                encoder.set_submodule(name, _SignRelu())
    return encoder


@torch.no_grad()
def folded(encoder: nn.Module, side: int) -> nn.Module:
    """Return a copy in which each normalisation that directly follows a convolution is part of it.

    The pairs are found by watching one image pass. Folding is wrong where a convolution's output
    has a second use, so the copy is kept only if it gives that image the same result.
    """
    if not any(type(layer) is nn.BatchNorm2d for layer in encoder.modules()):
        return encoder
    faster, probe = copy.deepcopy(encoder), torch.linspace(0, 1, side**2).view(1, 1, side, side)
    outputs: list[tuple[nn.Module, Tensor]] = []
    sources: dict[nn.Module, list[nn.Module]] = {}

    def watch(layer: nn.Module, inputs: tuple, output: Tensor) -> None:
        if type(layer) is nn.Conv2d:
            outputs.append((layer, output))
        elif type(layer) is nn.BatchNorm2d:
            sources[layer] = [filters for filters, made in outputs if made is inputs[0]]
        elif isinstance(layer, Fire):
            sources[layer.expand_norm] = [layer.expand1x1, layer.expand3x3]

    hooks = [layer.register_forward_hook(watch) for layer in faster.modules()]
    expected = faster(probe)
    for hook in hooks:
        hook.remove()
    for name, layer in list(faster.named_modules()):
        if type(layer) is nn.BatchNorm2d and sources.get(layer):
            _absorb(layer, sources[layer])
            faster.set_submodule(name, nn.Identity())
    pairs = zip(faster(probe), expected, strict=True)
    return faster if all((a - b).norm() <= 1e-3 * b.norm() for a, b in pairs) else encoder


def _absorb(norm: Any, convolutions: list[Any]) -> None:
    """Scale and shift convolutions whose joined outputs ``norm`` took."""
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    shift = norm.bias - norm.running_mean * scale
    count = len(convolutions)
    for layer, a, b in zip(convolutions, scale.chunk(count), shift.chunk(count), strict=True):
        layer.weight *= a.view(-1, 1, 1, 1)
        layer.bias = nn.Parameter(b if layer.bias is None else layer.bias * a + b, False)
