// The taps of a block of input channels, and the terms that they make.
#pragma once

#include "window.h"

namespace volterra::cpu::VOLTERRA_VARIANT {

// The rows whose product is a term, as offsets into the tile. A linear term's left row is all ones.
struct Factors {
  int left, right;
};

class Terms {
 public:
  Terms(const Problem& problem, const Images& input, int64_t channels, Arena& arena)
      : taps_(problem.taps()),
        terms_(problem.terms()),
        channels_(channels),
        window_(input, problem.y, problem.x, arena),
        rows_(take_rows(arena, rows())),
        factors_(arena.take<Factors>(channels * terms_)) {}

  // Row 0 is the ones; the taps follow.
  int64_t rows() const { return 1 + channels_ * taps_; }
  const Real* ones() const { return rows_; }

  void prepare() {
    fill_row(rows_, kTilePixels / kLanes, 1);
    for (int channel = 0; channel < channels_; ++channel) {
      Factors* factors = factors_ + channel * terms_;
      const auto row = [&](int tap) { return (1 + channel * taps_ + tap) * kPitch; };
      for (int i = 0; i < taps_; ++i) {
        factors[i] = {0, row(i)};
        for (int j = i; j < taps_; ++j) factors[product_term(taps_, i, j)] = {row(i), row(j)};
      }
    }
  }

  void move_to(Range pixels) { window_.move_to(pixels); }

  void read(Range channels) {
    window_.read(channels, rows_ + kPitch);
    first_channel_ = channels.begin;
  }

  // The terms of some of the channels that were last read, in the order of their weights.
  Range of(Range channels) const {
    return {(channels.begin - first_channel_) * terms_, (channels.end - first_channel_) * terms_};
  }

  // Writes one panel of each term, `pitch` apart.
  template <int kVectors>
  void build(Range terms, int pixel, Real* to, int pitch) const {
    const Real* const taps = rows_ + pixel;
    for (const Factors *term = factors_ + terms.begin, *end = factors_ + terms.end; term < end; ++term) {
      const Real *left = taps + term->left, *right = taps + term->right;
      VOLTERRA_UNROLL for (int at = 0; at < kVectors * kLanes; at += kLanes) {
        store(to + at, load(left + at) * load(right + at));
      }
      to += pitch;
    }
  }

  // The product rule: adds one panel of each term's gradient, times either factor, to the other's gradient.
  // Neighbouring terms share their left factor, whose sum stays in registers meanwhile.
  template <int kVectors>
  void fold(Range terms, int pixel, const Real* grad_terms, Real* grad_taps) const {
    const Real* const taps = rows_ + pixel;
    grad_taps += pixel;
    for (const Factors *term = factors_ + terms.begin, *end = factors_ + terms.end; term < end;) {
      const int left = term->left;
      Vector left_tap[kVectors], grad_left[kVectors] = {};
      VOLTERRA_UNROLL for (int v = 0; v < kVectors; ++v) left_tap[v] = load(taps + left + v * kLanes);
      for (; term < end && term->left == left; ++term, grad_terms += kPanelPixels) {
        const Real* right_tap = taps + term->right;
        Real* grad_right = grad_taps + term->right;
        VOLTERRA_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Vector grad = load(grad_terms + v * kLanes);
          grad_left[v] += grad * load(right_tap + v * kLanes);
          store(grad_right + v * kLanes, load(grad_right + v * kLanes) + grad * left_tap[v]);
        }
      }
      VOLTERRA_UNROLL for (int v = 0; v < kVectors; ++v) {
        store(grad_taps + left + v * kLanes, load(grad_taps + left + v * kLanes) + grad_left[v]);
      }
    }
  }

 private:
  const int taps_;
  const int64_t terms_, channels_;
  Window window_;
  Real* const rows_;
  Factors* const factors_;
  int64_t first_channel_ = 0;
};

}  // namespace volterra::cpu::VOLTERRA_VARIANT
