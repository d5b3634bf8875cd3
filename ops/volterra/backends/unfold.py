"""The paper's section 4: im2col, a matrix product, hand-derived gradients and col2im."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from volterra.backends import features, plain
from volterra.backends.contract import Gradients, Wanted
from volterra.backends.transforms import differentiates_by_transform
from volterra.geometry import Geometry
from volterra.terms import quadratic_to_dense, term_blocks


def gradients(
    grad_output: Tensor, input: Tensor, weight: Tensor, geometry: Geometry, wanted: Wanted
) -> Gradients:
    kernel_size, stride, padding, dilation, groups = geometry
    n = geometry.taps
    taps = F.unfold(input, kernel_size, dilation, padding, stride).unflatten(1, (groups, -1, n))
    dy = grad_output.flatten(2).unflatten(1, (groups, -1))
    w = weight.unflatten(0, (groups, -1))
    grad_input = grad_weight = None
    if wanted[0]:
        upper = quadratic_to_dense(w[..., n:])
        slopes = torch.einsum("bgop,gocij->bgcijp", dy, upper + upper.mT)
        grad_taps = torch.einsum("bgop,goci->bgcip", dy, w[..., :n]) + (slopes * taps.unsqueeze(3)).sum(4)
        grad_input = F.fold(grad_taps.flatten(1, 3), input.shape[2:], kernel_size, dilation, padding, stride)
    if wanted[1]:
        grad_weight = torch.einsum("bgop,bgctp->goct", dy, torch.cat(term_blocks(taps, 3), 3)).flatten(0, 1)
    return grad_input, grad_weight, grad_output.sum((0, 2, 3)) if wanted[2] else None


class _Unfold(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
        ctx.save_for_backward(input, weight)
        ctx.geometry = geometry
        return features.convolve(input, weight, bias, geometry)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        return *gradients(grad_output, input, weight, ctx.geometry, ctx.needs_input_grad[:3]), None


def convolve(input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    if differentiates_by_transform():
        return features.convolve(input, weight, bias, geometry)
    output: Tensor = _Unfold.apply(input, weight, bias, geometry)
    return output


BACKEND = plain.backend("unfold", convolve)
