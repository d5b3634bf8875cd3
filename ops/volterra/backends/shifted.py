"""One ordinary convolution over the products of the image with shifted copies of itself.

The product of two taps depends only on the displacement d between them. So the map x(u)·x(u + d) is formed
once for each d, which makes 13 maps for the 45 products of a 3×3 kernel, and x itself is one more.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from volterra.backends import plain
from volterra.backends.tracing import needs_portable_ops, recording_graph, transforms_active
from volterra.geometry import Geometry
from volterra.terms import product_taps


def convolve(
    input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, confine_nans: bool = False
) -> Tensor:
    """The kernel's zeros multiply products from outside the patch, and zero times NaN is NaN.

    `confine_nans` spends a pass over the input to keep NaN and infinity out of the products. They still
    spoil the outputs of their own patches, through the linear terms.
    """
    if geometry.taps == 1:
        input, geometry = _subsample(input, geometry)
    _, stride, padding, dilation, groups = geometry
    if input.is_cpu and input.dtype == torch.bfloat16 and dilation[0] > 1:
        # With dilated rows, oneDNN's channels-last weight gradient is garbage in bfloat16 (torch 2.11, 2.13).
        input, weight, bias = input.float(), weight.float(), None if bias is None else bias.float()
    image = input.permute(0, 2, 3, 1).unflatten(3, (groups, -1)).contiguous()
    blocks = [image, *_maps(image.where(image.isfinite(), 0) if confine_nans else image, geometry)]
    kernel = _spread(weight, geometry)
    # TorchScript's ONNX exporter loses the shape of a padded kernel.
    if not needs_portable_ops() and (missing := -kernel.shape[3] % plain.alignment(input)):
        blocks.append(input.new_zeros((*blocks[0].shape[:4], missing)))
        kernel = F.pad(kernel, (0, missing))
    maps = torch.cat(blocks, 4).flatten(3)
    return F.conv2d(
        maps.permute(0, 3, 1, 2), kernel.permute(0, 3, 1, 2), bias, stride, padding, dilation, groups
    )


def map_count(geometry: Geometry) -> int:
    rows, columns = geometry.kernel_size
    return 1 + columns + (rows - 1) * (2 * columns - 1)


def _subsample(input: Tensor, geometry: Geometry) -> tuple[Tensor, Geometry]:
    """Takes a 1×1 kernel's stride first. That saves products, and oneDNN's strided 1×1 backward can crash."""
    _, (down, across), (top, left), _, groups = geometry
    if top or left:
        input = F.pad(input, (left, left, top, top))
    return input[:, :, ::down, ::across], Geometry((1, 1), (1, 1), (0, 0), (1, 1), groups)


def _maps(image: Tensor, geometry: Geometry) -> list[Tensor]:
    """The image's product with each later pixel that the kernel can hold with it, row by row.

    The image and the blocks of maps are [batch, height, width, groups, channels of a group].
    """
    (rows, columns), (down, across) = geometry.kernel_size, geometry.dilation
    height, width = image.shape[1:3]
    reach = (columns - 1) * across
    padded = F.pad(image, (0, 0, 0, 0, reach, reach, 0, (rows - 1) * down))
    blocks = []
    for row in range(rows):
        band = padded.narrow(1, row * down, height)
        blocks += _products(image, band if row else band.narrow(2, reach, width + reach), across)
    return blocks


def _products(image: Tensor, band: Tensor, step: int) -> list[Tensor]:
    """The image times every `step`th window of a wider band."""
    width = image.shape[2]
    if not (recording_graph() or transforms_active()):
        # One overlapping view saves most of the launches, but compilers and vmap handle its gradient badly.
        windows = band.unfold(2, width, step).permute(0, 1, 5, 3, 2, 4)
        return [(image.unsqueeze(4) * windows).flatten(4)]
    # An alias makes autograd sum the gradient band by band. One long chain would be too coarse in bfloat16.
    alias = image.view_as(image)
    return [alias * band.narrow(2, start, width) for start in range(0, band.shape[2] - width + 1, step)]


def _spread(weight: Tensor, geometry: Geometry) -> Tensor:
    """Puts each product's weight at its first tap, in the map of its displacement."""
    (rows, columns), taps = geometry.kernel_size, geometry.taps
    outputs, channels, _ = weight.shape
    maps = map_count(geometry)
    # TorchScript's ONNX exporter cannot fold a GPU's constants with its own, and has no `mT`.
    tracing = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    device = torch.device("cpu") if tracing else weight.device
    pairs = product_taps(taps, device)
    # In rows as long as those of the displacements, subtracting two taps numbers the displacement.
    places = pairs.add(pairs // columns, alpha=columns - 1)
    linear = torch.arange(0, taps * maps, maps, device=device)
    quadratic = (places[1] - places[0] + 1).add(pairs[0], alpha=maps)
    kernel = weight.new_zeros(outputs, taps * maps, channels)
    kernel[:, torch.cat([linear, quadratic])] = weight.transpose(1, 2)
    return kernel.view(outputs, rows, columns, maps * channels)


BACKEND = plain.backend("shifted", convolve)

# For callers who did not ask for `shifted` by name, and so must get the other backends' results.
SUBSTITUTE = plain.backend("shifted", partial(convolve, confine_nans=True))
