// The terms' gradient is weightᵀ × grad_output. Each panel of it is folded into the gradient of the taps
// while it is in the level 1 cache, and the taps are then added back to the pixels that they came from.
#pragma once

#include "multiply.h"
#include "terms.h"

namespace volterra::cpu::VOLTERRA_VARIANT {

class GradInput {
 public:
  GradInput(const Problem& problem, const BackwardTensors& tensors, const Terms& terms, Arena& arena)
      : taps_(problem.taps()),
        filter_size_(filter_size(problem)),
        weight_(static_cast<const Real*>(tensors.weight)),
        terms_(terms),
        window_(tensors.grad_input, problem.y, problem.x, arena),
        grad_taps_(take_rows(arena, terms.rows())),
        panel_(arena.take<Real>(kPanelTerms * kPanelPixels)) {}

  void move_to(Range pixels) { window_.move_to(pixels); }

  void clear(Range inputs, int vectors) {
    for (int64_t row = 0; row <= inputs.size() * taps_; ++row)
      fill_row(grad_taps_ + row * kPitch, vectors, 0);
  }

  void add_filters(const Filters& filters, const Real* grad_output, int vectors) {
    const Range all = terms_.of(filters.inputs);
    for_each_block(all, kPanelTerms, [&](Range terms) {
      const Matrix transposed{weight_ + filters.weight + (terms.begin - all.begin), terms.size(),
                              filters.outputs.size(), 1, filter_size_};
      for_each_panel(vectors, [&](int pixel, auto width) {
        multiply<width, kPitch, kPanelPixels, Write::assign>(transposed, grad_output + pixel, panel_);
        terms_.fold<width>(terms, pixel, panel_, grad_taps_);
      });
    });
  }

  // Row 0, the gradient of the ones, is dropped.
  void write(Range inputs) { window_.write<Write::add>(inputs, grad_taps_ + kPitch); }

 private:
  const int taps_;
  const int64_t filter_size_;
  const Real* const weight_;
  const Terms& terms_;
  Window window_;
  Real *const grad_taps_, *const panel_;
};

}  // namespace volterra::cpu::VOLTERRA_VARIANT
