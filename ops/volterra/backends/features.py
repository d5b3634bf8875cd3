"""Equation 8 as written: build every term, multiply by the weights, and let autograd differentiate."""

import torch
import torch.nn.functional as F
from torch import Tensor

from volterra.backends import plain
from volterra.geometry import Geometry
from volterra.terms import term_blocks


def convolve(input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    batch, channels, height, width = input.shape
    kernel_size, stride, padding, dilation, groups = geometry
    taps = F.unfold(input, kernel_size, dilation, padding, stride)
    taps = taps.view(batch, channels, geometry.taps, *geometry.output_size(height, width))
    terms = torch.cat(term_blocks(taps, 2), 2).flatten(1, 2)
    return F.conv2d(terms, weight.flatten(1)[..., None, None], bias, groups=groups)


BACKEND = plain.backend("features", convolve)
