"""Which memory format a convolution's result takes."""

import torch
from torch import Tensor


def is_channels_last(images: Tensor) -> bool:
    """Whether `nn.Conv2d` takes these images for channels-last: slices count, and ambiguous strides do not."""
    _, channels, height, width = images.shape
    image, channel, row, column = images.stride()
    return bool(
        channel > 0
        and column >= channel * channels
        and row >= column * width
        and image >= row * height
        and row * height != channel
    )


def memory_format(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format
