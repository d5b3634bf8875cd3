// What kernels.cpp offers. It is compiled once for each floating-point type and vector width.
#pragma once

#include <cstdint>

#include "../problem.h"

namespace volterra::cpu {

template <class Tensors>
struct Pass {
  int64_t (*workspace_bytes)(const Problem&, int threads);
  void (*run)(const Problem&, const Tensors&, char* workspace, int threads);
};

struct Kernels {
  Pass<ForwardTensors> forward;
  Pass<BackwardTensors> backward;  // adds to the gradients, which are float32 for 16-bit problems
};

// clang-format off
namespace float_128 { extern const Kernels kKernels; }
namespace float_256 { extern const Kernels kKernels; }
namespace float_512 { extern const Kernels kKernels; }
namespace bfloat16_512 { extern const Kernels kKernels; }
namespace double_128 { extern const Kernels kKernels; }
namespace double_256 { extern const Kernels kKernels; }
namespace double_512 { extern const Kernels kKernels; }
// clang-format on

}  // namespace volterra::cpu
