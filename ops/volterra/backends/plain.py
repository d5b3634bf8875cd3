"""What the backends in plain PyTorch share.

They work on pixel-major images, [batch, height, width, groups, channels of a group], and end in a
channels-last convolution. Its libraries are fastest in that layout, and it makes every backend obey torch's
TF32 switch for convolutions, which a matmul would not.
"""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from volterra.backends.contract import Backend, Run
from volterra.geometry import Geometry
from volterra.memory_format import is_channels_last, memory_format


def backend(name: str, method: Run) -> Backend:
    """Gives `method` the range that products need and the memory format that `nn.Conv2d` returns."""

    def run(input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
        with without_autocast(input):
            output = method(widen(input), widen(weight), None if bias is None else widen(bias), geometry)
        layout = memory_format(is_channels_last(input))
        return output.to(input.dtype).contiguous(memory_format=layout)

    return Backend(name, run, _no_refusals)


def widen(tensor: Tensor) -> Tensor:
    """In float16 a product overflows from |x| = 256, long before the output does."""
    return tensor.float() if tensor.dtype == torch.float16 else tensor


def without_autocast(tensor: Tensor) -> AbstractContextManager[object]:
    if torch._C._is_any_autocast_enabled() and not tensor.is_meta:
        return torch.autocast(tensor.device.type, enabled=False)
    return nullcontext()


def to_pixels(images: Tensor, groups: int) -> Tensor:
    return images.permute(0, 2, 3, 1).unflatten(3, (groups, -1))


def to_images(pixels: Tensor) -> Tensor:
    return pixels.flatten(3).permute(0, 3, 1, 2)


def _no_refusals(input: Tensor, weight: Tensor, geometry: Geometry) -> list[str]:
    return []
