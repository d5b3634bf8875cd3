"""The paper's section 4: im2col, a matrix product, hand-derived gradients and col2im.

Only the input and the weight are saved for the backward pass.
"""

import math
from typing import Any

import torch
from torch import Tensor

from volterra.backends import columns, features, plain
from volterra.backends.contract import Gradients, Wanted
from volterra.backends.tracing import may_work_in_place, saving_graph, transforms_active
from volterra.geometry import Geometry
from volterra.memory_format import is_channels_last, memory_format
from volterra.terms import quadratic_to_dense, split_terms

_CHUNK_BYTES = 2**24
_MANY_TAPS = 2**16


def convolve(input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    # A transform cannot use the backward below, and a saved graph cannot hold it.
    if transforms_active() or saving_graph():
        return features.convolve(input, weight, bias, geometry)
    output: Tensor = _Unfold.apply(input, weight, bias, geometry)  # type: ignore[no-untyped-call]
    return output


class _Unfold(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
        ctx.save_for_backward(input, weight)
        ctx.geometry = geometry
        images = _chunk_size(input, weight, geometry) if may_work_in_place(input, weight, bias) else None
        if images is None:
            # Autograd forbids in-place changes to a view that a custom function returns.
            return features.convolve(input, weight, bias, geometry).detach()
        shape = input.shape[0], weight.shape[0], *geometry.output_size(input.shape[2], input.shape[3])
        layout = memory_format(is_channels_last(input))
        output = torch.empty(shape, dtype=input.dtype, device=input.device, memory_format=layout)
        for chunk, result in zip(input.split(images), output.split(images), strict=True):
            result.copy_(features.convolve(chunk, weight, bias, geometry))
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        geometry, wanted = ctx.geometry, ctx.needs_input_grad[:3]
        images = (
            _chunk_size(input, weight, geometry) if may_work_in_place(grad_output, input, weight) else None
        )
        if images is None:
            return *gradients(grad_output, input, weight, geometry, wanted), None
        grad_input = torch.empty_like(input) if wanted[0] else None
        sums = torch.promote_types(weight.dtype, torch.float32)
        grad_weight = torch.zeros_like(weight, dtype=sums) if wanted[1] else None
        no_bias = wanted[0], wanted[1], False
        for first in range(0, input.shape[0], images):
            chunk = slice(first, first + images)
            dx, dw, _ = gradients(grad_output[chunk], input[chunk], weight, geometry, no_bias)
            if grad_input is not None and dx is not None:
                grad_input[chunk] = dx
            if grad_weight is not None and dw is not None:
                grad_weight += dw
        return grad_input, grad_weight, grad_output.sum((0, 2, 3)) if wanted[2] else None, None


def _chunk_size(input: Tensor, weight: Tensor, geometry: Geometry) -> int | None:
    """The images to take at a time so that their terms stay in a CPU's cache, or None for the whole batch."""
    outputs, terms = weight.shape[0], input.shape[1] * weight.shape[2]
    if not input.is_cpu or terms < outputs:  # each chunk's output is copied once more
        return None
    image_bytes = terms * math.prod(geometry.output_size(input.shape[2], input.shape[3])) * input.itemsize
    images = max(1, max(_CHUNK_BYTES, 4 * weight.nbytes) // image_bytes)  # each chunk reads all the weights
    return images if 2 * images <= input.shape[0] else None


def gradients(
    grad_output: Tensor, input: Tensor, weight: Tensor, geometry: Geometry, wanted: Wanted
) -> Gradients:
    """The backward pass in ordinary operations, so that autograd can differentiate it again.

    `is_grads_batched` has no rule for `flatten`, `narrow` or `mT`, so whatever derives from `grad_output`
    is reshaped, sliced and transposed the long way.
    """
    groups, per_image = geometry.groups, columns.slab_per_image(input, weight, geometry)
    grad_input = grad_weight = None
    with plain.without_autocast(input):
        dy = columns.to_slabs(grad_output, per_image)
        dy = dy.reshape(dy.shape[0], groups, weight.shape[0] // groups, math.prod(dy.shape[2:]))
        taps = columns.im2col(columns.to_slabs(input, per_image), geometry)
        if wanted[0]:
            by_terms = may_work_in_place(dy, taps, weight) and _suits_product_rule(taps)
            grad_taps = (_tap_gradient_by_terms if by_terms else _tap_gradient)(dy, taps, weight)
            grad_input = columns.to_images(columns.col2im(grad_taps, input.shape[2:], geometry), per_image)
        if wanted[1]:  # equation 9: a weight's derivative is its term
            grad_weight = columns.correlate(dy, features.build_terms(taps, groups)).reshape(weight.shape)
        return grad_input, grad_weight, grad_output.sum((0, 2, 3)) if wanted[2] else None


def _suits_product_rule(taps: Tensor) -> bool:
    """A GPU is bound by traffic, and a small problem by calls. bfloat16 is too coarse to sum tap by tap."""
    return taps.is_cpu and taps.dtype != torch.bfloat16 and taps.shape[2] > 1 and taps.numel() >= _MANY_TAPS


def _tap_gradient(dy: Tensor, taps: Tensor, weight: Tensor) -> Tensor:
    """Equation 10: the taps' derivative is w1 + (W + Wᵀ) x. One product first sums it over the outputs."""
    slabs, channels, n, *pixels = taps.shape
    linear, quadratic = weight.split([n, weight.shape[2] - n], 2)
    upper = quadratic_to_dense(quadratic)
    slopes = torch.cat([linear.unsqueeze(2), upper + upper.mT], 2).reshape(*dy.shape[1:3], -1)
    sums = columns.multiply(slopes.mT, dy).reshape(slabs, channels, 1 + n, n, *pixels)
    return sums[:, :, 0] + (sums[:, :, 1:] * taps.unsqueeze(3)).sum(2)


def _tap_gradient_by_terms(dy: Tensor, taps: Tensor, weight: Tensor) -> Tensor:
    """The same with half the arithmetic: each term's gradient, then the product rule, in place."""
    slabs, channels, n, *pixels = taps.shape
    grad_terms = columns.multiply(weight.reshape(*dy.shape[1:3], -1).mT, dy)
    grad_taps, *products = split_terms(grad_terms.reshape(slabs, channels, weight.shape[2], *pixels), n, 2)
    for i, block in enumerate(products):
        grad_taps[:, :, i:].addcmul_(block, taps[:, :, i : i + 1])
        grad_taps[:, :, i].add_(block.mul_(taps[:, :, i:]).sum(2))
    return grad_taps


BACKEND = plain.backend("unfold", convolve)
