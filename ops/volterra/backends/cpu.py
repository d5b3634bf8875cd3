"""Fused, cache-blocked vector kernels for the CPU, from `csrc/cpu`."""

import importlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from volterra.backends import fused, native
from volterra.geometry import Geometry

try:
    # torch is loaded first, so the extension shares its OpenMP threads.
    _extension: Any = importlib.import_module("volterra._cpu")
except ImportError as error:
    _extension = None
    _load_error = str(error)

VECTOR_BITS: tuple[int, ...] = tuple(_extension.vector_bits()) if _extension else ()
"""The vector widths that this processor runs, widest first."""

MAX_TAPS = 4096
MAX_EXTENT = 2**30

_NATIVE_DTYPES = (torch.float32, torch.float64)
_CAST_ELEMENTS = 2**22
_FRESHLY_MAPPED_BYTES = 2**25  # from this size glibc never reuses memory


def refusals(input: Tensor, weight: Tensor, geometry: Geometry) -> list[str]:
    if not VECTOR_BITS:
        return [f"its extension did not load ({_load_error}); reinstall with GCC or Clang on the PATH"]
    reasons = []
    if geometry.taps > MAX_TAPS:
        reasons.append(f"it runs kernels of up to {MAX_TAPS} taps, but this one has {geometry.taps}")
    (top, left), (_, channels, height, width) = geometry.padding, input.shape
    extents = (channels, weight.shape[0], height + 2 * top, width + 2 * left)
    if any(extent > MAX_EXTENT for extent in (*extents, *geometry.stride, *geometry.dilation)):
        reasons.append(f"channels, padded height and width, stride and dilation must be at most {MAX_EXTENT}")
    return reasons


def forward(input: Tensor, weight: Tensor, bias: Tensor | None, output: Tensor, geometry: Geometry) -> None:
    _prefer_huge_pages(output)
    if input.dtype in _NATIVE_DTYPES:
        tensors = native.describe_forward(input, weight, bias, output)
        _launch("forward", native.describe_problem(input, weight, geometry), tensors)
        return
    weight, bias = _float_copy(weight), None if bias is None else bias.float()
    for images in _batch_chunks(input, output):
        result = _float_like(output[images])
        forward(_float_copy(input[images]), weight, bias, result, geometry)
        output[images] = result


def backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    grad_input: Tensor | None,
    grad_weight: Tensor | None,
    grad_bias: Tensor | None,
    geometry: Geometry,
) -> None:
    wanted = [gradient for gradient in (grad_input, grad_weight, grad_bias) if gradient is not None]
    for gradient in wanted:
        _prefer_huge_pages(gradient)
    if input.dtype in _NATIVE_DTYPES:
        for gradient in wanted:
            gradient.zero_()
        _add_gradients(grad_output, input, weight, grad_input, grad_weight, grad_bias, geometry)
        return
    weight, weight_sum, bias_sum = _float_copy(weight), _float_zeros(grad_weight), _float_zeros(grad_bias)
    for images in _batch_chunks(input, grad_output):
        input_part = None if grad_input is None else grad_input[images]
        input_sum = _float_zeros(input_part)
        _add_gradients(
            _float_copy(grad_output[images]),
            _float_copy(input[images]),
            weight,
            input_sum,
            weight_sum,
            bias_sum,
            geometry,
        )
        _round_into(input_part, input_sum)
    _round_into(grad_weight, weight_sum)
    _round_into(grad_bias, bias_sum)


def _add_gradients(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    grad_input: Tensor | None,
    grad_weight: Tensor | None,
    grad_bias: Tensor | None,
    geometry: Geometry,
) -> None:
    tensors = native.describe_backward(grad_output, input, weight, grad_input, grad_weight, grad_bias)
    _launch("backward", native.describe_problem(input, weight, geometry), tensors)


def _launch(
    direction: str, problem: native.NativeProblem, tensors: native.ForwardTensors | native.BackwardTensors
) -> None:
    bits, threads = VECTOR_BITS[0], torch.get_num_threads()
    size = getattr(_extension, direction + "_workspace_bytes")(problem, bits, threads)
    workspace = torch.empty(size, dtype=torch.uint8, device="cpu")  # torch aligns it to a cache line
    getattr(_extension, direction)(problem, tensors, workspace.data_ptr(), bits, threads)


def _prefer_huge_pages(result: Tensor) -> None:
    """Faulting in a large result 4 KiB at a time can take as long as computing it. NumPy asks the same."""
    if result.nbytes >= _FRESHLY_MAPPED_BYTES:
        _extension.prefer_huge_pages(result.data_ptr(), result.nbytes)


def _batch_chunks(input: Tensor, output: Tensor) -> Iterator[slice]:
    """Slices of the batch whose float32 copies are small, so that memory does not grow with the batch."""
    batch = input.shape[0]
    images = max(1, _CAST_ELEMENTS * batch // (input.numel() + output.numel()))
    return (slice(first, first + images) for first in range(0, batch, images))


def _float_like(tensor: Tensor) -> Tensor:
    result = torch.empty_like(tensor, dtype=torch.float32)
    _prefer_huge_pages(result)
    return result


def _float_copy(tensor: Tensor) -> Tensor:
    return _float_like(tensor).copy_(tensor)


def _float_zeros(like: Tensor | None) -> Tensor | None:
    return None if like is None else _float_like(like).zero_()


def _round_into(gradient: Tensor | None, total: Tensor | None) -> None:
    if gradient is not None and total is not None:
        gradient.copy_(total)


BACKEND = fused.backend("cpu", "cpu", forward, backward, refusals)
