"""One ordinary convolution over the products of the image with shifted copies of itself."""

import torch
import torch.nn.functional as F
from torch import Tensor

from volterra.backends import plain
from volterra.geometry import Geometry
from volterra.terms import product_taps


def convolve(input: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Tensor:
    (rows, columns), stride, padding, (down, across), groups = geometry
    height, width = input.shape[2:]
    pixels = plain.to_pixels(input, groups)
    reach = (columns - 1) * across
    padded = F.pad(pixels, (0, 0, 0, 0, reach, reach, 0, (rows - 1) * down))
    row = torch.stack([padded.narrow(2, k * across, width) for k in range(2 * columns - 1)], 4)
    pixels = pixels.unsqueeze(4)
    partners = [
        row[:, :height, :, :, columns - 1 :],
        *(row.narrow(1, k * down, height) for k in range(1, rows)),
    ]
    maps = torch.cat([pixels, *(pixels * partner for partner in partners)], 4)

    taps, count = geometry.taps, maps.shape[4]
    pairs = product_taps(taps, weight.device)
    places = pairs + pairs // columns * (columns - 1)
    slots = torch.cat(
        [torch.arange(taps, device=weight.device) * count, pairs[0] * count + places[1] - places[0] + 1]
    )
    kernel = weight.new_zeros(weight.shape[0], taps * count, weight.shape[1]).index_copy(1, slots, weight.mT)
    kernel = kernel.view(weight.shape[0], rows, columns, -1).permute(0, 3, 1, 2)
    return F.conv2d(plain.to_images(maps), kernel, bias, stride, padding, (down, across), groups)


BACKEND = plain.backend("shifted", convolve)
