// output = bias + weight × terms. A panel of terms is built in the level 1 cache and used up at once.
#pragma once

#include "multiply.h"
#include "terms.h"

namespace volterra::cpu::VOLTERRA_VARIANT {

class ForwardTask {
 public:
  ForwardTask(const Problem& problem, const ForwardTensors& tensors, Arena& arena)
      : blocking_(problem),
        filter_size_(filter_size(problem)),
        weight_(static_cast<const Real*>(tensors.weight)),
        bias_(static_cast<const Real*>(tensors.bias)),
        terms_(problem, tensors.input, blocking_.inputs, arena),
        output_(Window::over_output(tensors.output, problem, arena)),
        sums_(take_rows(arena, blocking_.outputs)),
        panel_(arena.take<Real>(kPanelTerms * kPanelPixels)) {}

  void run(Range pixels, Range outputs) {
    terms_.prepare();
    for_each_block(pixels, kTilePixels, [&](Range tile) {
      terms_.move_to(tile);
      output_.move_to(tile);
      blocking_.for_each_output_block(outputs, [&](Range block) { compute(block, vectors_in(tile)); });
    });
  }

 private:
  void compute(Range outputs, int vectors) {
    const auto row = [&](int64_t output) { return sums_ + (output - outputs.begin) * kPitch; };
    for (int64_t output = outputs.begin; output < outputs.end; ++output) {
      fill_row(row(output), vectors, bias_ ? bias_[output] : 0);
    }
    for_each_block(blocking_.inputs_of(outputs), blocking_.inputs, [&](Range inputs) {
      terms_.read(inputs);
      blocking_.for_each_group(inputs, outputs, [&](const Filters& filters) {
        add_filters(filters, vectors, row(filters.outputs.begin));
      });
    });
    output_.write<Write::assign>(outputs, sums_);
  }

  void add_filters(const Filters& filters, int vectors, Real* sums) {
    const Range all = terms_.of(filters.inputs);
    for_each_block(all, kPanelTerms, [&](Range terms) {
      const Matrix weights{weight_ + filters.weight + (terms.begin - all.begin), filters.outputs.size(),
                           terms.size(), filter_size_, 1};
      for_each_panel(vectors, [&](int pixel, auto width) {
        terms_.build<width>(terms, pixel, panel_, kPanelPixels);
        multiply<width, kPanelPixels, kPitch, Write::add>(weights, panel_, sums + pixel);
      });
    });
  }

  const Blocking blocking_;
  const int64_t filter_size_;
  const Real *const weight_, *const bias_;
  Terms terms_;
  Window output_;
  Real *const sums_, *const panel_;
};

inline int64_t forward_workspace_bytes(const Problem& problem, int threads) {
  Arena arena;
  ForwardTask(problem, {}, arena);
  return threads * arena.bytes();
}

inline void forward(const Problem& problem, const ForwardTensors& tensors, char* workspace, int threads) {
  const Plan plan = plan_forward(problem, threads);
  const int64_t task_bytes = forward_workspace_bytes(problem, 1);
  run_tasks(plan.tasks(), threads, [&](int task) {
    Arena arena(workspace + task * task_bytes);
    ForwardTask(problem, tensors, arena).run(plan.pixels(task, 0), plan.channels(task));
  });
}

}  // namespace volterra::cpu::VOLTERRA_VARIANT
