// grad_weight = grad_output × termsᵀ. The sum runs along the vectors, so a few terms are built for the whole
// tile at a time: long rows pay for adding up the lanes at their end.
#pragma once

#include "multiply.h"
#include "terms.h"

namespace volterra::cpu::VOLTERRA_VARIANT {

class GradWeight {
 public:
  GradWeight(const Problem& problem, const BackwardTensors& tensors, const Terms& terms, Arena& arena)
      : filter_size_(filter_size(problem)),
        grad_weight_(static_cast<Real*>(tensors.grad_weight)),
        terms_(terms),
        rows_(take_rows(arena, kRows)) {}

  void add_filters(const Filters& filters, const Real* grad_output, int vectors) {
    const Range all = terms_.of(filters.inputs);
    for_each_block(all, kRows, [&](Range terms) {
      for_each_panel(
          vectors, [&](int pixel, auto width) { terms_.build<width>(terms, pixel, rows_ + pixel, kPitch); });
      correlate(grad_output, filters.outputs.size(), rows_, terms.size(), vectors,
                grad_weight_ + filters.weight + (terms.begin - all.begin), filter_size_);
    });
  }

 private:
  static constexpr int kRows = 12;  // about 24 KiB of the level 1 cache

  const int64_t filter_size_;
  Real* const grad_weight_;
  const Terms& terms_;
  Real* const rows_;
};

}  // namespace volterra::cpu::VOLTERRA_VARIANT
