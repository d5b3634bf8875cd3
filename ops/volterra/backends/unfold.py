"""The paper's section 4: im2col, a matrix product, hand-derived gradients and col2im.

Only the input and the weight are saved for the backward pass.
"""

import math
from typing import Any

import torch
from torch import Tensor

from volterra.backends import columns, features, plain
from volterra.backends.contract import Gradients, Wanted
from volterra.backends.tracing import saving_graph, transforms_active
from volterra.geometry import Geometry
from volterra.terms import quadratic_to_dense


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
        # Autograd forbids in-place changes to a view that a custom function returns.
        return features.convolve(input, weight, bias, geometry).detach()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        return *gradients(grad_output, input, weight, ctx.geometry, ctx.needs_input_grad[:3]), None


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
            grad_slabs = columns.col2im(_tap_gradient(dy, taps, weight), input.shape[2:], geometry)
            grad_input = columns.to_images(grad_slabs, per_image)
        if wanted[1]:  # equation 9: a weight's derivative is its term
            grad_weight = columns.correlate(dy, features.build_terms(taps, groups)).reshape(weight.shape)
        return grad_input, grad_weight, grad_output.sum((0, 2, 3)) if wanted[2] else None


def _tap_gradient(dy: Tensor, taps: Tensor, weight: Tensor) -> Tensor:
    """Equation 10: the taps' derivative is w1 + (W + Wᵀ) x. One product first sums it over the outputs."""
    slabs, channels, n, *pixels = taps.shape
    linear, quadratic = weight.split([n, weight.shape[2] - n], 2)
    upper = quadratic_to_dense(quadratic)
    slopes = torch.cat([linear.unsqueeze(2), upper + upper.mT], 2).reshape(*dy.shape[1:3], -1)
    sums = columns.multiply(slopes.mT, dy).reshape(slabs, channels, 1 + n, n, *pixels)
    return sums[:, :, 0] + (sums[:, :, 1:] * taps.unsqueeze(3)).sum(2)


BACKEND = plain.backend("unfold", convolve)
