"""Makes a backend out of two native kernels, through one pair of torch ops."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from volterra.backends import shifted, unfold
from volterra.backends.contract import Backend, Refusals
from volterra.backends.transforms import differentiates_by_transform
from volterra.geometry import Geometry
from volterra.memory_format import is_channels_last, memory_format

Forward = Callable[[Tensor, Tensor, Tensor | None, Tensor, Geometry], None]
Backward = Callable[[Tensor, Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None, Geometry], None]


def backend(name: str, device_type: str, forward: Forward, backward: Backward, refusals: Refusals) -> Backend:
    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(
            ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry
        ) -> Tensor:
            ctx.save_for_backward(input, weight)
            ctx.geometry = geometry
            shape = (input.shape[0], weight.shape[0], *geometry.output_size(*input.shape[2:]))
            layout = memory_format(is_channels_last(input))
            output = torch.empty(shape, dtype=input.dtype, device=input.device, memory_format=layout)
            forward(input, weight.contiguous(), None if bias is None else bias.contiguous(), output, geometry)
            return output

        @staticmethod
        def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
            input, weight = ctx.saved_tensors
            wanted = ctx.needs_input_grad[:3]
            if torch.is_grad_enabled():
                return *unfold.gradients(grad_output, input, weight, ctx.geometry, wanted), None
            grad_input = torch.empty_like(input) if wanted[0] else None
            grad_weight = weight.new_empty(weight.shape) if wanted[1] else None
            grad_bias = weight.new_empty(weight.shape[0]) if wanted[2] else None
            backward(
                grad_output, input, weight.contiguous(), grad_input, grad_weight, grad_bias, ctx.geometry
            )
            return grad_input, grad_weight, grad_bias, None

    def run(input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
        if differentiates_by_transform() or input.shape[0] == 0:
            return shifted.BACKEND.run(input, weight, bias, geometry)
        output: Tensor = Fused.apply(input, weight, bias, geometry)
        return output

    def all_refusals(input: Tensor, weight: Tensor, geometry: Geometry) -> list[str]:
        if input.device.type != device_type:
            return [f"it needs tensors on a {device_type} device, but they are on {input.device}"]
        return refusals(input, weight, geometry)

    return Backend(name, run, all_refusals)
