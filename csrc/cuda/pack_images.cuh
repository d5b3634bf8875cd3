// Copies the caller's images, with whatever strides, into the arrays of layout.h.
#pragma once

#include "jobs.cuh"
#include "tensor_cores.cuh"

namespace volterra::cuda {

// A thread writes eight columns of one channel and row, for every kernel column.
template <class F>
struct PackTaps {
  using Element = typename F::Element;
  Layout layout;
  Images input;
  Element* taps;
  int* peaks;
  bool peak_per_image;
  bool channels_last;
  Divisor inner, outer;
  int threads;

  PackTaps(const Layout& layout, const Images& input, Element* taps, int* peaks, bool peak_per_image)
      : layout(layout),
        input(input),
        taps(taps),
        peaks(peaks),
        peak_per_image(peak_per_image),
        channels_last(input.channel < input.column),
        inner(channels_last ? layout.channels() : layout.rows),
        outer(channels_last ? layout.rows : layout.channels()),
        threads(layout.channels() * layout.rows * layout.row_strips * 4) {}

  DEVICE void operator()(int thread) const {
    // Neighbouring threads read neighbouring memory: channels, or else rows of one image.
    const auto [rest, fast] = inner.divide(thread / 4);
    const auto [strip, slow] = outer.divide(rest);
    const int channel = channels_last ? fast : slow, row = channels_last ? slow : fast;
    const int first = strip * kStrip + thread % 4 * 8, y = row - layout.y.padding;
    const bool row_inside = y >= 0 && y < layout.y.size;

    const Element* source[8];
    int x[8], image[8];
    unroll<8>([&](auto i) {
      const auto [quotient, within] = layout.out_width.divide(first + i);
      image[i] = quotient;
      x[i] = within * layout.x.stride - layout.x.padding;
      source[i] = static_cast<const Element*>(input.data) + channel * input.channel + y * input.row +
                  quotient * input.image + x[i] * input.column;
      if (!row_inside || first + i >= layout.columns) x[i] = layout.x.size;
    });
    Element* target = taps + layout.channel_offset(channel) + row * layout.pitch + first;
    for (int kx = 0; kx < layout.x.kernel; ++kx, target += layout.plane) {
      const int shift = kx * layout.x.dilation;
      const int64_t offset = shift * input.column;
      Element values[8];
      unroll<8>([&](auto i) {
        const bool inside = static_cast<uint32_t>(x[i] + shift) < static_cast<uint32_t>(layout.x.size);
        values[i] = inside ? source[i][offset] : Element{};
      });
      Run<F, 8> run;
      unroll<4>([&](auto i) { run[i] = F::join(values[2 * i], values[2 * i + 1]); });
      store(target, run);
      if constexpr (F::kScaled) {
        unroll<8>([&](auto i) { raise_peak(peaks + (peak_per_image ? image[i] : 0), F::widen(values[i])); });
      }
    }
  }
};

// Writes one row of an 8×8 matrix, in each of its parts.
template <class F>
DEVICE void store_matrix_row(char* target, const Run<F, 8>& run) {
  Vector<uint32_t, 4> parts[F::kParts];
  unroll<4>([&](auto i) {
    const typename F::Operand operand = F::operand(run[i]);
    unroll<F::kParts>([&](auto part) { parts[part][i] = operand[part]; });
  });
  unroll<F::kParts>([&](auto part) { store(target + part * 4 * kMatrixBytes, parts[part]); });
}

// A thread moves four neighbouring pixels of one octet. Pixel 4g + r of a strip becomes row g of matrix r, so
// that the four rows a thread has in a fragment are neighbours in `taps`.
template <class F>
struct PackGradient {
  using Element = typename F::Element;
  Layout layout;
  Images source;
  char* gradient;
  Divisor strip_octets;
  bool aligned;
  int threads;

  PackGradient(const Layout& layout, const Images& source, char* gradient)
      : layout(layout),
        source(source),
        gradient(gradient),
        strip_octets(layout.groups * layout.octets),
        aligned(has_aligned_octets(source, layout.outputs)),
        threads(layout.strips() * strip_octets * 8) {}

  DEVICE void operator()(int thread) const {
    const auto [strip, strip_octet] = strip_octets.divide(thread / 8);
    const auto [group, octet] = layout.octets.divide(strip_octet);
    const auto [row, row_strip] = layout.row_strips.divide(strip);
    const int first = row_strip * kStrip + thread % 8 * 4, channels = layout.outputs - 8 * octet;
    const Element* base =
        static_cast<const Element*>(source.data) + (group * layout.outputs + 8 * octet) * source.channel;

    Run<F, 8> runs[4] = {};
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      if (first + r >= layout.columns) continue;
      const Element* pixel = base + layout.locate(source, row, first + r);
      if (aligned) {
        runs[r] = load<Run<F, 8>>(pixel);
      } else {
        const auto channel = [&](int i) { return i < channels ? pixel[i * source.channel] : Element{}; };
        unroll<4>([&](auto i) { runs[r][i] = F::join(channel(2 * i), channel(2 * i + 1)); });
      }
    }
    char* target = gradient + int64_t{thread / 8} * kOctetBytes<F> + thread % 8 * 16;
    unroll<4>([&](auto r) { store_matrix_row<F>(target + r * kMatrixBytes, runs[r]); });
  }
};

}  // namespace volterra::cuda
