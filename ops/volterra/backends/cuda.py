"""Fused tensor-core kernels for NVIDIA GPUs, from `csrc/cuda`."""

import functools
import importlib
import os
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from volterra.backends import fused, native
from volterra.backends.tracing import constant_when_traced
from volterra.geometry import Geometry

try:
    _extension: Any = importlib.import_module("volterra._cuda")
except ImportError as error:
    _extension = None
    _load_error = str(error)

MAX_TAPS = 256
MAX_WEIGHTS = 2**29
MAX_IMAGE_ELEMENTS = 2**30
LEAST_CHUNK_BYTES, MOST_CHUNK_BYTES = 64 * 2**20, 512 * 2**20

_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_CONVOLUTIONS = torch.backends.cudnn.conv  # type: ignore[attr-defined]


class Options(NamedTuple):
    """`Options` of `csrc/cuda/api.h`."""

    multiprocessors: int
    wgmma: bool
    allow_tf32: bool
    chunk_bytes: int


@constant_when_traced
def installation_fault() -> str | None:
    """Why the kernels cannot run on any GPU of this machine, if the build or the driver is the cause."""
    return _installation_fault()


@functools.cache
def _installation_fault() -> str | None:
    if _extension is None:
        return f"its extension did not load ({_load_error}); reinstall on Linux with g++ on the PATH"
    return _extension.driver_fault() or None


@constant_when_traced
def _capability(index: int) -> tuple[int, int]:
    return _chip(index)[0]


@functools.cache
def _chip(index: int) -> tuple[tuple[int, int], int, bool]:
    properties = torch.cuda.get_device_properties(index)
    capability = properties.major, properties.minor
    path = os.environ.get("VOLTERRA_CUDA_PATH") or "best"
    if path not in ("best", "mma"):
        raise ValueError(f"VOLTERRA_CUDA_PATH must be 'best' or 'mma', but is {path!r}")
    return capability, properties.multi_processor_count, capability == (9, 0) and path == "best"


def refusals(input: Tensor, weight: Tensor, geometry: Geometry) -> list[str]:
    if fault := installation_fault():
        return [fault]
    reasons = size_refusals(input, weight, geometry)
    if input.dtype not in _DTYPES:
        reasons.append(f"it runs bfloat16, float16 and float32, but the input is {input.dtype}")
    major, minor = _capability(input.device.index)
    if major < 8:
        reasons.append(f"it needs compute capability 8.0 or later, but the GPU has {major}.{minor}")
    return reasons


def size_refusals(input: Tensor, weight: Tensor, geometry: Geometry) -> list[str]:
    """The limits that keep the kernels' offsets within 32 bits. The batch has none: it runs in chunks."""
    reasons = []
    (kernel_height, kernel_width), stride, (top, left), dilation, groups = geometry
    _, channels, height, width = input.shape
    outputs, group_inputs, terms = weight.shape
    if kernel_height * kernel_width > MAX_TAPS:
        reasons.append(f"it runs kernels of up to {MAX_TAPS} taps, but this one has {geometry.taps}")
    # Each factor is an upper bound of what the kernels pad it to.
    if (outputs + 31 * groups) * (group_inputs + 3) * terms > MAX_WEIGHTS:
        reasons.append(
            f"it runs up to {MAX_WEIGHTS} weights, padding included, but has {tuple(weight.shape)}"
        )
    pixels = (height + 2 * top + 2) * (width + 2 * left + 31)
    if pixels * (channels * max(kernel_height, kernel_width) + outputs + 7 * groups) > MAX_IMAGE_ELEMENTS:
        reasons.append(
            f"one image may have up to {MAX_IMAGE_ELEMENTS} packed elements, but this one has more"
        )
    if max(*stride, *dilation) > MAX_IMAGE_ELEMENTS:
        reasons.append(f"stride and dilation must be at most {MAX_IMAGE_ELEMENTS}")
    return reasons


def forward(input: Tensor, weight: Tensor, bias: Tensor | None, output: Tensor, geometry: Geometry) -> None:
    tensors = native.describe_forward(input, weight, bias, output)
    _launch_on_gpu("forward", input, weight, output, geometry, tensors)


def backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    grad_input: Tensor | None,
    grad_weight: Tensor | None,
    grad_bias: Tensor | None,
    geometry: Geometry,
) -> None:
    tensors = native.describe_backward(grad_output, input, weight, grad_input, grad_weight, grad_bias)
    _launch_on_gpu("backward", input, weight, grad_output, geometry, tensors)


def chunk_bytes(input: Tensor, weight: Tensor, output: Tensor) -> int:
    """Keeps the workspace in proportion to the tensors, and the chunks few.

    Each chunk costs launches, and a pass over the weight's partial gradients.
    """
    wanted = max(input.nbytes + output.nbytes, 16 * weight.nbytes)
    return min(max(wanted, LEAST_CHUNK_BYTES), MOST_CHUNK_BYTES)


def _launch_on_gpu(
    direction: Literal["forward", "backward"],
    input: Tensor,
    weight: Tensor,
    output: Tensor,
    geometry: Geometry,
    tensors: native.ForwardTensors | native.BackwardTensors,
) -> None:
    index = input.get_device()
    _, multiprocessors, wgmma = _chip(index)
    allow_tf32 = input.dtype is torch.float32 and _CONVOLUTIONS.fp32_precision == "tf32"
    options = Options(multiprocessors, wgmma, allow_tf32, chunk_bytes(input, weight, output))
    problem = native.describe_problem(input, weight, geometry)
    size = getattr(_extension, direction + "_workspace")(problem, options, tensors)
    workspace = input.new_empty(size, dtype=torch.uint8)
    with torch.cuda._DeviceGuard(index):
        # The stream is asked for on every call, or a captured graph would miss the kernels.
        stream = torch._C._cuda_getCurrentRawStream(index)
        getattr(_extension, direction)(problem, options, tensors, workspace.data_ptr(), index, stream)


BACKEND = fused.backend("cuda", "cuda", forward, backward, refusals)
