"""Where the kernel lies on the input: everything about a layer apart from its tensors."""

from typing import NamedTuple

Pair = tuple[int, int]


class Geometry(NamedTuple):
    """`padding` is zeros, equal on opposite sides. Any other padding is applied before a backend runs."""

    kernel_size: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int

    @property
    def taps(self) -> int:
        return self.kernel_size[0] * self.kernel_size[1]

    def output_size(self, height: int, width: int) -> Pair:
        return self._output_extent(height, 0), self._output_extent(width, 1)

    def _output_extent(self, extent: int, axis: int) -> int:
        span = self.dilation[axis] * (self.kernel_size[axis] - 1) + 1
        return (extent + 2 * self.padding[axis] - span) // self.stride[axis] + 1
