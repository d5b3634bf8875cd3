"""Equation 8 as written: build every term, multiply by the weights, and let autograd differentiate."""

import torch
from torch import Tensor

from volterra.backends import columns, plain
from volterra.backends.tracing import may_work_in_place, transforms_active
from volterra.geometry import Geometry
from volterra.memory_format import is_channels_last
from volterra.terms import split_terms, term_blocks, term_count


def convolve(input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    per_image = columns.slab_per_image(input, weight, geometry)
    taps = columns.im2col(columns.to_slabs(input, per_image), geometry)
    filters = weight.flatten(1).unflatten(0, (geometry.groups, -1))
    # Autograd would give the terms a channels-last gradient too, which costs more than the copy saved.
    channels_last = is_channels_last(input) and not torch.is_grad_enabled()
    output = columns.multiply(filters, build_terms(taps, geometry.groups), channels_last)
    if bias is not None:
        bias = bias.reshape(geometry.groups, -1, 1)
        output = output + bias if transforms_active() else output.add_(bias)  # vmap may batch the bias alone
    return columns.to_images(output.flatten(1, 2).unflatten(2, taps.shape[3:]), per_image)


def build_terms(taps: Tensor, groups: int) -> Tensor:
    """The result of `im2col` to [slabs, groups, channels of a group · terms, pixels]."""
    taps = taps.flatten(3)
    slabs, channels, n, pixels = taps.shape
    # Building in place saves a copy of every term, which outweighs scattered writes unless rows are short.
    if may_work_in_place(taps) and pixels >= 128:
        terms = taps.new_empty(slabs, channels, term_count(n), pixels)
        linear, *products = split_terms(terms, n, 2)
        linear.copy_(taps)
        for i, tap in enumerate(taps.split_with_sizes([1] * n, 2)):
            torch.mul(tap, taps.narrow(2, i, n - i), out=products[i])
    else:
        terms = torch.cat(term_blocks(taps, 2), 2)
    return terms.reshape(slabs, groups, channels // groups * terms.shape[2], pixels)


BACKEND = plain.backend("features", convolve)
