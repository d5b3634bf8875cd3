// What every native backend is asked to compute: sizes, tensors and the order of the terms.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define VOLTERRA_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define VOLTERRA_HOST_DEVICE inline
#endif

namespace volterra {

template <class A, class B>
VOLTERRA_HOST_DEVICE constexpr auto ceil_div(A a, B b) {
  return (a + b - 1) / b;
}

template <class A, class B>
VOLTERRA_HOST_DEVICE constexpr auto round_up(A a, B b) {
  return ceil_div(a, b) * b;
}

// A channel's terms, in the order of volterra/terms.py: the taps, then their products for i <= j, row by row.
VOLTERRA_HOST_DEVICE constexpr int term_count(int taps) { return taps + taps * (taps + 1) / 2; }

VOLTERRA_HOST_DEVICE constexpr int product_term(int taps, int i, int j) {
  return taps + i * taps - i * (i - 1) / 2 + (j - i);
}

enum class Dtype { bfloat16, float16, float32, float64 };

// One spatial axis. The padding is zeros, on both sides.
struct Axis {
  int size, kernel, stride, padding, dilation;

  VOLTERRA_HOST_DEVICE int padded() const { return size + 2 * padding; }
  VOLTERRA_HOST_DEVICE int span() const { return dilation * (kernel - 1) + 1; }
  VOLTERRA_HOST_DEVICE int output() const { return (padded() - span()) / stride + 1; }
};

// Python has checked every size, and never sends an empty problem.
struct Problem {
  Dtype dtype;
  int64_t batch;
  int in_channels, out_channels, groups;
  Axis y, x;

  VOLTERRA_HOST_DEVICE int taps() const { return y.kernel * x.kernel; }
  VOLTERRA_HOST_DEVICE int terms() const { return term_count(taps()); }
  VOLTERRA_HOST_DEVICE int group_inputs() const { return in_channels / groups; }
  VOLTERRA_HOST_DEVICE int group_outputs() const { return out_channels / groups; }
};

// A batch of images with any strides, counted in elements.
struct Images {
  void* data;
  int64_t image, channel, row, column;
};

// The weight, the bias and their gradients are contiguous. The bias may be null.
struct ForwardTensors {
  Images input;
  const void* weight;
  const void* bias;
  Images output;
};

// A gradient that is not wanted is null.
struct BackwardTensors {
  Images grad_output, input;
  const void* weight;
  Images grad_input;
  void* grad_weight;
  void* grad_bias;
};

}  // namespace volterra
