// The kernels for one VOLTERRA_REAL and VOLTERRA_BITS, in the namespace VOLTERRA_VARIANT.
//
// The instruction set is switched on here, after the shared headers, and not by a compiler flag. The linker
// keeps any one copy of an inline function, so a flag could put AVX-512 into code that every processor runs.
#include "kernels.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "arena.h"
#include "plan.h"

#if VOLTERRA_BITS > 128
#include <immintrin.h>
#endif

#if VOLTERRA_BITS == 512 && defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,fma"))), apply_to = function)
#elif VOLTERRA_BITS == 256 && defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#elif VOLTERRA_BITS == 512
#pragma GCC target("avx512f,fma")
#elif VOLTERRA_BITS == 256
#pragma GCC target("avx2,fma")
#endif

#include "backward.h"
#include "forward.h"

#if VOLTERRA_BITS > 128 && defined(__clang__)
#pragma clang attribute pop
#endif

namespace volterra::cpu::VOLTERRA_VARIANT {

const Kernels kKernels{{forward_workspace_bytes, forward}, {backward_workspace_bytes, backward}};

}
