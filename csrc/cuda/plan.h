// Every choice that depends on the problem's size: chunks, schemes, tile widths, grids and the workspace.
#pragma once

#include <algorithm>
#include <climits>
#include <type_traits>
#include <utility>

#include "api.h"
#include "schemes.h"

namespace volterra::cuda {

constexpr int kTileSquares = kThreads / 4;

// Narrow tiles leave registers for a second block, which hides their short multiplies' latency.
constexpr int resident_blocks(int width, int element_bytes) { return width * element_bytes <= 128 ? 2 : 1; }

template <class Scheme>
constexpr int kInputGradWidth = std::is_same_v<Scheme, OneTap> ? 64 : 112;

// Strips run along rows, so a tall, thin image would leave them nearly empty. A kernel that is a line keeps
// its order of taps when the axes trade places.
inline bool runs_transposed(const Problem& p) {
  return (p.y.kernel == 1 || p.x.kernel == 1) && p.x.padded() < std::min(8, p.y.padded());
}

inline int element_bytes(const Problem& problem) { return problem.dtype == Dtype::float32 ? 4 : 2; }

// Tensor cores truncate as they add, so their error grows with the length of a sum. Strict float32 ends a
// *slice* after this many stages, and adds the slices in ordinary arithmetic.
inline int slice_stages(const Problem& problem, const Options& options) {
  return problem.dtype != Dtype::float32 ? INT_MAX / 2 : options.allow_tf32 ? 1024 : 16;
}

template <class Body>
void with_width(int width, Body&& body) {
  if (width == 32) body(std::integral_constant<int, 32>{});
  if (width == 64) body(std::integral_constant<int, 64>{});
  if (width == 128) body(std::integral_constant<int, 128>{});
  if (width == 160) body(std::integral_constant<int, 160>{});
}

// A stage's time, in columns. Building the left operand costs about as much as 48 of them.
inline int stage_cost(int width) { return width + 48; }

// The cheapest tile width, where each tile of outputs brings `blocks` blocks of equal work.
inline int choose_width(const Layout& layout, int64_t blocks, const Options& options) {
  const auto cost = [&](int width) {
    const int64_t all = blocks * layout.groups * ceil_div(layout.outputs, width);
    return ceil_div(all, options.multiprocessors) * stage_cost(width);
  };
  return std::min({32, 64, 128, 160}, [&](int a, int b) { return cost(a) < cost(b); });
}

template <class Body>
void with_forward_scheme(const Layout& layout, Body&& body) {
  // Whole patches give each of four lanes a channel, so one or two channels would waste half of them.
  if (layout.taps == 9 && layout.inputs > 2) return body(NineTaps(layout));
  body(Squares(layout));
}

template <class Body>
void with_input_grad_scheme(const Layout& layout, Body&& body) {
  if (layout.taps == 1) return body(OneTap(layout));
  if (layout.taps <= 4) return body(FourTaps(layout));
  if (layout.taps <= 9) return body(NineTaps(layout));
  body(Partners(layout));
}

// Blocks for `tiles` × `panels` items. A multiple of `tiles` is worth a few idle multiprocessors, since
// blocks then read the same weights at the same time.
inline int persistent_blocks(int tiles, int panels, int resident) {
  if (int64_t{tiles} * panels <= resident) return tiles * panels;
  const int in_step = resident / tiles * tiles;
  return in_step * 20 >= resident * 19 ? in_step : resident;
}

// The size of equal parts of `images`, each within the budget if one image is.
inline int images_per_part(int64_t images, int64_t image_bytes, int64_t budget) {
  const int64_t most = std::max<int64_t>(1, budget / image_bytes);
  return static_cast<int>(ceil_div(images, ceil_div(images, most)));
}

// Hands out offsets into the workspace.
class Workspace {
 public:
  size_t take(int64_t bytes) { return std::exchange(size_, size_ + round_up(bytes, 256)); }
  size_t size() const { return size_; }

 private:
  size_t size_ = 0;
};

// One image's part of `taps`, in elements.
inline int64_t image_taps(const Problem& p) {
  return int64_t{p.in_channels} * p.x.kernel * p.y.padded() * p.x.output();
}

inline int64_t taps_bytes(const Problem& problem, const Layout& layout) {
  return int64_t{layout.channel_offset(layout.channels())} * element_bytes(problem);
}

struct ForwardPlan {
  Layout chunk;
  int width, group_panels;
  Workspace workspace;
  size_t taps, peaks, weights, bias, squares;

  ForwardPlan(const Problem& problem, const Options& options)
      : chunk(problem, images_per_part(problem.batch, image_taps(problem) * element_bytes(problem),
                                       options.chunk_bytes)),
        width(choose_width(chunk, ceil_div(chunk.strips(), kWarps), options)),
        group_panels(ceil_div(chunk.outputs, width)) {
    const int64_t padded_outputs = int64_t{chunk.groups} * group_panels * width;
    taps = workspace.take(taps_bytes(problem, chunk));
    peaks = workspace.take(chunk.images * sizeof(int));
    bias = workspace.take(padded_outputs * sizeof(float));
    with_forward_scheme(chunk, [&](auto scheme) {
      const int64_t lane_slots = int64_t{scheme.jobs} * scheme.job_slots();
      weights = workspace.take(padded_outputs * 4 * lane_slots * element_bytes(problem));
      squares = workspace.take(std::is_same_v<decltype(scheme), Squares> ? lane_slots * 4 * sizeof(int) : 0);
    });
  }
};

struct BackwardPlan {
  Layout chunk;
  Squares squares;
  int window_images = 0, width = 0, splits = 0;
  Workspace workspace;
  size_t taps, peak, gradient, weights = 0, carry = 0;
  size_t scratch;  // the shares, then the splits' sums

  BackwardPlan(const Problem& problem, const Options& options, Wanted wanted)
      : chunk(problem, chunk_images(problem, options)), squares(chunk, wanted.weight ? chunk.inputs : 1) {
    const int64_t element = element_bytes(problem);
    taps = workspace.take(taps_bytes(problem, chunk));
    peak = workspace.take(sizeof(int));
    gradient = workspace.take(element * chunk.strips() * kStrip * chunk.groups * chunk.octets * 8);
    int64_t scratch_bytes = 0;
    if (wanted.input) {
      const int64_t column_bytes = element * chunk.channels() * chunk.taps * chunk.out_height;
      window_images = images_per_part(chunk.images, column_bytes * chunk.out_width, options.chunk_bytes);
      // A window may begin and end inside a strip.
      const int columns = round_up(window_images * chunk.out_width, kStrip) + kStrip;
      scratch_bytes = column_bytes * std::min(columns, chunk.pitch);
      with_input_grad_scheme(chunk, [&](auto scheme) {
        weights = workspace.take(element * chunk.groups * round_up(chunk.outputs, 32) * 4 * scheme.jobs *
                                 scheme.job_slots());
      });
    }
    if (wanted.weight || wanted.bias) {
      choose_splits(problem, options);
      const int64_t split_bytes = int64_t{problem.out_channels} * squares.count * 4 * sizeof(float);
      scratch_bytes = std::max(scratch_bytes, splits * split_bytes);
      carry = workspace.take(chunk.images < problem.batch ? split_bytes : 0);
    }
    scratch = workspace.take(scratch_bytes);
  }

 private:
  static int chunk_images(const Problem& p, const Options& options) {
    const int64_t gradient = int64_t{p.groups} * round_up(p.group_outputs(), 8) * p.y.output() * p.x.output();
    const int64_t input = int64_t{p.in_channels} * p.y.size * p.x.size;
    return images_per_part(p.batch, std::max(image_taps(p) + gradient, input) * element_bytes(p),
                           options.chunk_bytes);
  }

  // More splits fill the last wave of blocks better, but each writes all of its sums.
  void choose_splits(const Problem& problem, const Options& options) {
    constexpr int kStagesPerWriteOut = 32;
    const int square_tiles = ceil_div(squares.count, kTileSquares);
    width =
        choose_width(chunk, int64_t{square_tiles} * ceil_div(chunk.strips(), kStagesPerWriteOut), options);
    const int64_t tiles = int64_t{square_tiles} * chunk.groups * ceil_div(chunk.outputs, width);
    const int resident = options.multiprocessors * resident_blocks(width, element_bytes(problem));
    int64_t least = INT64_MAX;
    for (int candidate = 1; candidate <= std::min(resident, ceil_div(chunk.strips(), 4)); ++candidate) {
      const int64_t waves = ceil_div(tiles * candidate, resident);
      const int64_t cost = waves * (ceil_div(chunk.strips(), candidate) + kStagesPerWriteOut);
      if (cost < least) least = cost, splits = candidate;
    }
  }
};

}  // namespace volterra::cuda
