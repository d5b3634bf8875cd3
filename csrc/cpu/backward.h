// All gradients in one sweep, so that each tile of the input and of grad_output is read once.
#pragma once

#include "grad_input.h"
#include "grad_weight.h"

namespace volterra::cpu::VOLTERRA_VARIANT {

class BackwardTask {
 public:
  BackwardTask(const Problem& problem, const BackwardTensors& tensors, Arena& arena)
      : blocking_(problem),
        wants_input_(tensors.grad_input.data),
        wants_weight_(tensors.grad_weight),
        grad_bias_(static_cast<Real*>(tensors.grad_bias)),
        terms_(problem, tensors.input, blocking_.inputs, arena),
        grad_input_(problem, tensors, terms_, arena),
        grad_weight_(problem, tensors, terms_, arena),
        grad_output_(Window::over_output(tensors.grad_output, problem, arena)),
        rows_(take_rows(arena, blocking_.outputs)) {}

  void run(Range pixels, Range inputs) {
    terms_.prepare();
    for_each_block(pixels, kTilePixels, [&](Range tile) {
      terms_.move_to(tile);
      grad_output_.move_to(tile);
      if (wants_input_) grad_input_.move_to(tile);
      blocking_.for_each_output_block(blocking_.outputs_of(inputs),
                                      [&](Range outputs) { compute(inputs, outputs, vectors_in(tile)); });
    });
  }

 private:
  void compute(Range own_inputs, Range outputs, int vectors) {
    const auto row = [&](int64_t output) { return rows_ + (output - outputs.begin) * kPitch; };
    grad_output_.read(outputs, rows_);
    if (grad_bias_) {
      // Of the tasks that share a group, the one with its first input channel sums the bias.
      const int64_t first = std::max(outputs.begin, blocking_.outputs_of({0, own_inputs.begin}).end);
      correlate(row(first), outputs.end - first, terms_.ones(), 1, vectors, grad_bias_ + first, 1);
    }
    if (!wants_input_ && !wants_weight_) return;
    for_each_block(overlap(own_inputs, blocking_.inputs_of(outputs)), blocking_.inputs, [&](Range inputs) {
      terms_.read(inputs);
      if (wants_input_) grad_input_.clear(inputs, vectors);
      blocking_.for_each_group(inputs, outputs, [&](const Filters& filters) {
        if (wants_weight_) grad_weight_.add_filters(filters, row(filters.outputs.begin), vectors);
        if (wants_input_) grad_input_.add_filters(filters, row(filters.outputs.begin), vectors);
      });
      if (wants_input_) grad_input_.write(inputs);
    });
  }

  const Blocking blocking_;
  const bool wants_input_, wants_weight_;
  Real* const grad_bias_;
  Terms terms_;
  GradInput grad_input_;
  GradWeight grad_weight_;
  Window grad_output_;
  Real* const rows_;
};

// Private copies of one parameter's gradient, one for each part of the pixels.
class PartialSums {
 public:
  PartialSums(void* total, int64_t size, int copies, Arena& arena)
      : total_(static_cast<Real*>(total)),
        size_(size),
        pitch_(round_up(size, kCacheLine)),
        copies_(arena.take<Real>(copies * pitch_)) {}

  Real* copy(int part) const { return total_ ? copies_ + part * pitch_ : nullptr; }

  // Each of the plan's tasks takes a share of the elements.
  void clear(const Plan& plan, int task) const {
    const Range own = share(size_, task, plan.tasks());
    for (int part = 0; total_ && part < plan.pixel_parts; ++part) {
      std::fill(copy(part) + own.begin, copy(part) + own.end, Real{0});
    }
  }

  void add_to_total(const Plan& plan, int task) const {
    const Range own = share(size_, task, plan.tasks());
    for (int part = 0; total_ && part < plan.pixel_parts; ++part) {
      const Real* const sums = copy(part);
      for (int64_t index = own.begin; index < own.end; ++index) total_[index] += sums[index];
    }
  }

 private:
  Real* const total_;
  const int64_t size_, pitch_;
  Real* const copies_;
};

struct BackwardWorkspace {
  BackwardWorkspace(const Problem& problem, const BackwardTensors& tensors, int threads, Arena& arena)
      : weight(tensors.grad_weight, filter_size(problem) * problem.out_channels,
               gradient_copies(problem, threads), arena),
        bias(tensors.grad_bias, problem.out_channels, gradient_copies(problem, threads), arena) {
    Arena one_task;
    BackwardTask(problem, tensors, one_task);
    task_bytes = one_task.bytes();
    tasks = arena.take<char>(threads * task_bytes);
  }

  const PartialSums weight, bias;
  int64_t task_bytes;
  char* tasks;
};

inline int64_t backward_workspace_bytes(const Problem& problem, int threads) {
  Arena arena;
  BackwardWorkspace(problem, {}, threads, arena);
  return arena.bytes();
}

inline void backward(const Problem& problem, const BackwardTensors& tensors, char* workspace, int threads) {
  const Plan plan = plan_backward(problem, threads);
  Arena whole(workspace);
  const BackwardWorkspace space(problem, tensors, threads, whole);
  const auto each_task = [&](const auto& work) { run_tasks(plan.tasks(), threads, work); };
  const auto sweep = [&](int task, int64_t phase, const BackwardTensors& into) {
    Arena arena(space.tasks + task * space.task_bytes);
    BackwardTask(problem, into, arena).run(plan.pixels(task, phase), plan.channels(task));
  };
  if (plan.phases == 1) return each_task([&](int task) { sweep(task, 0, tensors); });

  for (int64_t phase = 0; phase < plan.phases; ++phase) {
    each_task([&](int task) {
      space.weight.clear(plan, task);
      space.bias.clear(plan, task);
    });
    each_task([&](int task) {
      BackwardTensors into = tensors;
      into.grad_weight = space.weight.copy(plan.pixel_part(task));
      into.grad_bias = space.bias.copy(plan.pixel_part(task));
      sweep(task, phase, into);
    });
    each_task([&](int task) {
      space.weight.add_to_total(plan, task);
      space.bias.add_to_total(plan, task);
    });
  }
}

}  // namespace volterra::cpu::VOLTERRA_VARIANT
