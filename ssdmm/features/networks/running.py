"""Running a network: its device, its precision, and the features pooled from its stages."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from ssdmm.errors import InputError

BATCH = 8


def choose_device(name: str | None) -> torch.device:
    """Return the named device, by default a CUDA GPU where there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {name!r} cannot be used ({error}). Try 'cpu'.") from error


def has_bfloat16(device: torch.device) -> bool:
    """Say whether the hardware has bfloat16 arithmetic; emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def fast_precision(device: torch.device) -> AbstractContextManager:
    """Return a context that computes in bfloat16 where that is faster."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


def place(encoder: nn.Module, device: torch.device) -> nn.Module:
    """Move a network to the device, in the layout that its convolutions run fastest on."""
    return encoder.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def as_batch(pixels: np.ndarray, device: torch.device) -> Tensor:
    """Turn bytes of shape (n, side, side) into floats in 0..1 with a channel axis."""
    return torch.tensor(pixels, device=device)[:, None] / 255


def pool(stage: Tensor) -> Tensor:
    """Average each channel over its positions."""
    return stage.flatten(2).float().mean(2)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Make torch repeatable, and give the caller's random state back afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with (
        torch.random.fork_rng(gpus),
        torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True),
    ):
        torch.manual_seed(seed)
        yield


def describe(encoder: nn.Module, pixels: np.ndarray, device: torch.device) -> np.ndarray:
    """Return each channel's spread and mean in every stage; the last stage's means come last.

    Early stages keep the fine texture that the last has thrown away. A short batch is padded, so
    that rounding is the same for an image alone as among others.
    """
    batch = np.zeros((BATCH, *pixels.shape[1:]), np.uint8)
    batch[: len(pixels)] = pixels
    with torch.inference_mode():
        with fast_precision(device):
            stages = encoder(as_batch(batch, device))
        columns = []
        for stage in stages:
            values = stage.flatten(2).float()
            mean = values.mean(2, keepdim=True)
            if values.shape[2] > 1:
                columns.append((values - mean).square_().mean(2).sqrt_())
            columns.append(mean[..., 0])
        return torch.cat(columns, 1)[: len(pixels)].cpu().numpy()


def last_width(encoder: nn.Module, side: int, device: torch.device) -> int:
    """Return the number of channels in the last stage, or say that ``side`` does not suit."""
    try:
        with torch.no_grad():
            return encoder.eval()(torch.zeros(1, 1, side, side, device=device))[-1].shape[1]
    except (AssertionError, RuntimeError, ValueError) as error:
        raise InputError(f"The network cannot take images of size {side} ({error}).") from error
