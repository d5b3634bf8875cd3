// The sizes of the blocks in which every pass works.
//
// Vectors always run along output pixels, the one axis that is long whatever the channels, groups and kernel.
// A tile is a stretch of pixels. It has one row for each tap, term or output channel, and stays in the level
// 2 cache. A panel is the few vectors of a tile that the registers hold at once.
#pragma once

#include "arena.h"
#include "plan.h"
#include "simd.h"

namespace volterra::cpu::VOLTERRA_VARIANT {

// The block of sums in registers: with its operands it takes 29 of 32, or 15 of 16.
constexpr int kBlockRows = 6;
constexpr int kPanelVectors = kRegisters / 8;
constexpr int kPanelPixels = kPanelVectors * kLanes;

constexpr int kTilePixels = 2048 / sizeof(Real);
// The extra line spreads a panel over the cache's sets, and lets a copy run past its end by a vector.
constexpr int kPitch = kTilePixels + kCacheLine / sizeof(Real);

constexpr int kMostTapRows = 80;
constexpr int kMostOutputRows = 192;
constexpr int kPanelTerms = 96;  // a panel of this many terms takes at most 24 KiB of the level 1 cache

inline Real* take_rows(Arena& arena, int64_t rows) { return arena.take<Real>(rows * kPitch); }

inline int vectors_in(Range pixels) { return ceil_div(static_cast<int>(pixels.size()), kLanes); }

inline void fill_row(Real* row, int vectors, Real value) {
  for (int vector = 0; vector < vectors; ++vector) store(row + vector * kLanes, value - Vector{});
}

template <class Visit>
VOLTERRA_INLINE void for_each_block(Range whole, int64_t size, const Visit& visit) {
  for (int64_t begin = whole.begin; begin < whole.end; begin += size) {
    visit(Range{begin, std::min(begin + size, whole.end)});
  }
}

// Calls `visit(first pixel, constant number of vectors)` for each panel of a tile.
template <class Visit>
VOLTERRA_INLINE void for_each_panel(int vectors, const Visit& visit) {
  for (int first = 0; first < vectors; first += kPanelVectors) {
    with_constant<kPanelVectors>(vectors - first, [&](auto width) { visit(first * kLanes, width); });
  }
}

// Input and output channels of one group, and the first of the weights between them.
struct Filters {
  Range inputs, outputs;
  int64_t weight;
};

// Which channels a tile holds at once: part of a wide group, or several narrow ones, so that a channels-last
// tensor is still moved in whole cache lines.
class Blocking {
 public:
  explicit Blocking(const Problem& problem)
      : terms_(problem.terms()),
        group_inputs_(problem.group_inputs()),
        group_outputs_(problem.group_outputs()) {
    constexpr int64_t line = kCacheLine / sizeof(Real);
    const int64_t narrower = std::min(group_inputs_, group_outputs_);
    groups_ = std::max<int64_t>(1, std::min(line / narrower, kMostOutputRows / group_outputs_));
    groups_ = std::min<int64_t>(groups_, problem.groups);
    outputs = groups_ * ceil_div(group_outputs_, ceil_div(group_outputs_, kMostOutputRows));
    inputs = std::clamp<int64_t>(kMostTapRows / problem.taps(), 1, groups_ * group_inputs_);
    if (inputs > line) inputs -= inputs % line;
  }

  int64_t inputs, outputs;  // the most that a tile holds

  Range inputs_of(Range outputs) const {
    return {outputs.begin / group_outputs_ * group_inputs_,
            ceil_div(outputs.end, group_outputs_) * group_inputs_};
  }

  Range outputs_of(Range inputs) const {
    return {inputs.begin / group_inputs_ * group_outputs_,
            ceil_div(inputs.end, group_inputs_) * group_outputs_};
  }

  template <class Visit>
  void for_each_output_block(Range all, const Visit& visit) const {
    for (int64_t begin = all.begin, end; begin < all.end; begin = end) {
      end = std::min({begin + outputs, (begin / group_outputs_ + groups_) * group_outputs_, all.end});
      visit(Range{begin, end});
    }
  }

  template <class Visit>
  void for_each_group(Range inputs, Range outputs, const Visit& visit) const {
    for (int64_t group = inputs.begin / group_inputs_; group * group_inputs_ < inputs.end; ++group) {
      const Range from = overlap(inputs, {group * group_inputs_, (group + 1) * group_inputs_});
      const Range to = overlap(outputs, {group * group_outputs_, (group + 1) * group_outputs_});
      visit(Filters{from, to, ((to.begin - group) * group_inputs_ + from.begin) * terms_});
    }
  }

 private:
  int64_t terms_, group_inputs_, group_outputs_, groups_;
};

}  // namespace volterra::cpu::VOLTERRA_VARIANT
