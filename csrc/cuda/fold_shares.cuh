// Finishes the input gradient: each input pixel gathers the shares of the output pixels that read it.
#pragma once

#include "jobs.cuh"

namespace volterra::cuda {

// A thread sums eight channels of one pixel. Lanes run along a row, as the shares do.
template <class F>
struct FoldShares {
  using Element = typename F::Element;
  Layout layout;
  Window window;
  const Element* shares;
  Images target;
  Divisor octets, row_strips, width, stride_y, stride_x;
  bool aligned;
  int threads;

  FoldShares(const Layout& layout, const Window& window, const Element* shares, const Images& target)
      : layout(layout),
        window(window),
        shares(shares),
        target(target),
        octets(ceil_div(layout.channels(), 8)),
        row_strips(ceil_div(window.images * layout.x.size, kStrip)),
        width(layout.x.size),
        stride_y(layout.y.stride),
        stride_x(layout.x.stride),
        aligned(has_aligned_octets(target, layout.channels())),
        threads(layout.y.size * row_strips * octets * kStrip) {}

  // The output that reads `position` through tap `k` of this axis, or -1.
  DEVICE static int reader(const Axis& axis, const Divisor& stride, int outputs, int position, int k) {
    const int start = position + axis.padding - k * axis.dilation;
    const auto [output, between] = stride.divide(max(start, 0));
    return start >= 0 && between == 0 && output < outputs ? output : -1;
  }

  DEVICE void operator()(int thread) const {
    const auto [strip, octet] = octets.divide(thread / kStrip);
    const auto [y, row_strip] = row_strips.divide(strip);
    const auto [window_image, x] = width.divide(row_strip * kStrip + thread % kStrip);
    if (window_image >= window.images) return;
    const int image = window.first_image + window_image, channels = layout.channels() - 8 * octet;
    const int64_t plane = window.strips * kStrip, channel_pitch = layout.taps * plane;
    const Element* first =
        shares + 8 * octet * channel_pitch + (image * layout.out_width - window.first_strip * kStrip);

    float sums[8] = {};
    for (int ky = 0; ky < layout.y.kernel; ++ky) {
      const int row = reader(layout.y, stride_y, layout.out_height, y, ky);
      if (row < 0) continue;
      // Three kernel columns at a time keep enough loads in flight.
      for (int kx = 0; kx < layout.x.kernel; kx += 3) {
        Element values[3][8];
#pragma unroll
        for (int i = 0; i < 3; ++i) {
          const int column = reader(layout.x, stride_x, layout.out_width, x, kx + i);
          const int present = column >= 0 && kx + i < layout.x.kernel ? channels : 0;
          const Element* share =
              first + (ky * layout.x.kernel + kx + i) * plane + (row * window.row_strips * kStrip + column);
          unroll<8>([&](auto c) { values[i][c] = c < present ? share[c * channel_pitch] : Element{}; });
        }
        unroll<24>([&](auto i) { sums[i % 8] += F::widen(values[i / 8][i % 8]); });
      }
    }

    Element* pixel = static_cast<Element*>(target.data) + image * target.image + y * target.row +
                     x * target.column + 8 * octet * target.channel;
    if (aligned) {
      Run<F, 8> run;
      unroll<4>([&](auto i) { run[i] = F::narrow_pair(sums[2 * i], sums[2 * i + 1]); });
      store(pixel, run);
    } else {
      unroll<8>([&](auto c) {
        if (c < channels) pixel[c * target.channel] = F::narrow(sums[c]);
      });
    }
  }
};

}  // namespace volterra::cuda
