// The module volterra._cpu. ops/volterra/backends/cpu.py is its only caller, and checks every argument.
#include "../bindings.h"

#include <stdexcept>
#include <string>
#include <vector>

#include "kernels.h"
#include "plan.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace py = pybind11;

namespace volterra::cpu {
namespace {

struct Width {
  int bits;
  const Kernels *float32, *float64;
  const Kernels* bfloat16_products = nullptr;
};

// Those that this processor runs, widest first.
const std::vector<Width>& widths() {
  static const std::vector<Width> found = [] {
    std::vector<Width> widths;
#ifdef VOLTERRA_X86
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      widths.push_back({512, &float_512::kKernels, &double_512::kKernels});
#ifndef VOLTERRA_WITHOUT_PAIRS
      // Only on AMD's processors have these products been measured to beat float32.
      if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd")) {
        widths.back().bfloat16_products = &bfloat16_512::kKernels;
      }
#endif
    }
    // Every processor with these has F16C too, which older compilers cannot ask about.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      widths.push_back({256, &float_256::kKernels, &double_256::kKernels});
    }
#endif
    widths.push_back({128, &float_128::kKernels, &double_128::kKernels});
    return widths;
  }();
  return found;
}

const Kernels& kernels_for(const Problem& problem, int bits) {
  for (const Width& width : widths()) {
    if (width.bits != bits) continue;
    if (problem.dtype == Dtype::bfloat16 && width.bfloat16_products && !has_few_outputs(problem)) {
      return *width.bfloat16_products;
    }
    return problem.dtype == Dtype::float64 ? *width.float64 : *width.float32;
  }
  throw std::invalid_argument("this processor does not run the " + std::to_string(bits) + "-bit kernels");
}

// Only a hint: where the system declines, the memory is the same in small pages.
void prefer_huge_pages([[maybe_unused]] python::Address address, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr python::Address kHugePage = 2 << 20;
  const python::Address begin = round_up(address, kHugePage), end = (address + bytes) / kHugePage * kHugePage;
  if (begin < end) madvise(python::to_pointer(begin), end - begin, MADV_HUGEPAGE);
#endif
}

template <class TensorsArg, class Tensors>
void bind(py::module_& module, const std::string& name, Pass<Tensors> Kernels::* pass,
          Plan (*plan)(const Problem&, int)) {
  module.def((name + "_tasks").c_str(), [plan](const python::ProblemArg& arg, int threads) {
    return plan(python::to_problem(arg), threads).tasks();
  });
  module.def((name + "_workspace_bytes").c_str(),
             [pass](const python::ProblemArg& arg, int bits, int threads) {
               const Problem problem = python::to_problem(arg);
               return (kernels_for(problem, bits).*pass).workspace_bytes(problem, threads);
             });
  module.def(
      name.c_str(),
      [pass](const python::ProblemArg& arg, const TensorsArg& tensors, python::Address workspace, int bits,
             int threads) {
        const Problem problem = python::to_problem(arg);
        (kernels_for(problem, bits).*pass)
            .run(problem, python::to_tensors(tensors), static_cast<char*>(python::to_pointer(workspace)),
                 threads);
      },
      py::call_guard<py::gil_scoped_release>());
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  module.attr("source_digest") = VOLTERRA_SOURCE_DIGEST;
  module.def("vector_bits", [] {
    std::vector<int> bits;
    for (const Width& width : widths()) bits.push_back(width.bits);
    return bits;
  });
  module.def("prefer_huge_pages", prefer_huge_pages);
  bind<python::ForwardArg>(module, "forward", &Kernels::forward, plan_forward);
  bind<python::BackwardArg>(module, "backward", &Kernels::backward, plan_backward);
}

}  // namespace volterra::cpu
