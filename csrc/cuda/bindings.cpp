// The module volterra._cuda. Only volterra/backends/cuda.py calls it, after checking every argument.
#include "bindings.h"

#include <runtime.h>

#include "plan.h"

namespace {

using namespace volterra;
using namespace volterra::cuda;
using namespace volterra::python;

using OptionsArg = std::tuple<int, bool, bool, int64_t>;

Options to_options(const OptionsArg& arg) {
  return std::apply([](auto... fields) { return Options{fields...}; }, arg);
}

template <class Body>
void with_passes(Dtype dtype, Body&& body) {
  if (dtype == Dtype::bfloat16) return body(Passes<Dtype::bfloat16>{});
  if (dtype == Dtype::float16) return body(Passes<Dtype::float16>{});
  if (dtype == Dtype::float32) return body(Passes<Dtype::float32>{});
  throw std::invalid_argument("the kernels do not support this dtype");
}

size_t forward_workspace(const ProblemArg& problem, const OptionsArg& options, const ForwardArg&) {
  return ForwardPlan(to_problem(problem), to_options(options)).workspace.size();
}

size_t backward_workspace(const ProblemArg& problem, const OptionsArg& options, const BackwardArg& tensors) {
  return BackwardPlan(to_problem(problem), to_options(options), wanted_by(to_tensors(tensors)))
      .workspace.size();
}

template <class TensorsArg>
void run(const ProblemArg& problem_arg, const OptionsArg& options, const TensorsArg& tensors,
         Address workspace, int device, Address stream) {
  const Problem problem = to_problem(problem_arg);
  use_device(device);
  with_passes(problem.dtype, [&](auto passes) {
    passes.run(problem, to_options(options), to_tensors(tensors), static_cast<char*>(to_pointer(workspace)),
               to_pointer(stream));
  });
}

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  module.attr("source_digest") = VOLTERRA_SOURCE_DIGEST;
  // A launch blocks while the device's queue is full.
  const pybind11::call_guard<pybind11::gil_scoped_release> release_gil;
  module.def("forward_workspace", &forward_workspace);
  module.def("backward_workspace", &backward_workspace);
  module.def("forward", &run<ForwardArg>, release_gil);
  module.def("backward", &run<BackwardArg>, release_gil);
  module.def("driver_fault", &driver_fault);
}
