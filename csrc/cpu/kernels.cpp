// The kernels for one type and vector width, VOLTERRA_REAL_BITS and VOLTERRA_BITS, in the namespace
// VOLTERRA_VARIANT. With VOLTERRA_PAIRS, the matrix products take pairs of bfloat16.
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

#define VOLTERRA_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define VOLTERRA_TARGET(sets) \
  VOLTERRA_PRAGMA(clang attribute push(__attribute__((target(sets))), apply_to = function))
#else
#define VOLTERRA_TARGET(sets) VOLTERRA_PRAGMA(GCC target(sets))
#endif

#ifdef VOLTERRA_PAIRS
VOLTERRA_TARGET("avx512f,avx512bw,avx512vl,avx512bf16,fma")
#elif VOLTERRA_BITS == 512
VOLTERRA_TARGET("avx512f,avx512bw,avx512vl,fma")
#elif VOLTERRA_BITS == 256
VOLTERRA_TARGET("avx2,fma,f16c")
#endif

#include "backward.h"
#include "forward.h"

#if VOLTERRA_BITS > 128 && defined(__clang__)
#pragma clang attribute pop
#endif

namespace volterra::cpu::VOLTERRA_VARIANT {

const Kernels kKernels{{forward_workspace_bytes, forward}, {backward_workspace_bytes, backward}};

}
