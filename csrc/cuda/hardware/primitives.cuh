// Every instruction that the kernels need beyond plain CUDA C++. The tests put a CPU stand-in for this folder
// on the include path, and run all the other sources unchanged.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "runtime.h"

#define DEVICE __device__ __forceinline__

namespace volterra::cuda {

// ---- Pairs of 16-bit numbers in one register

enum class Half { bf16, fp16 };

template <Half kHalf>
DEVICE uint32_t pack_pair(float low, float high) {
  uint32_t pair;
  if constexpr (kHalf == Half::bf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <Half kHalf>
DEVICE float2 unpack_pair(uint32_t pair) {
  if constexpr (kHalf == Half::bf16) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u)};
  } else {
    return __half22float2(reinterpret_cast<__half2&>(pair));
  }
}

template <Half kHalf>
DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  using Pair = std::conditional_t<kHalf == Half::bf16, __nv_bfloat162, __half2>;
  Pair product = __hmul2(reinterpret_cast<Pair&>(a), reinterpret_cast<Pair&>(b));
  return reinterpret_cast<uint32_t&>(product);
}

// ---- Shared memory. Addresses are in the shared window.

DEVICE char* shared_memory() {
  extern __shared__ __align__(128) char memory[];
  return memory;
}

DEVICE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// ---- sm_80 and later

DEVICE void copy_16_bytes(uint32_t target, const void* source) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(source) : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups of copies but the last kPending.
template <int kPending>
DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Lanes 8m to 8m + 7 name the rows of matrix m.
template <bool kTransposed>
DEVICE void load_matrices(uint32_t (&m)[4], uint32_t row) {
#define VOLTERRA_LDMATRIX(MODIFIER)                                                           \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" MODIFIER ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])                               \
               : "r"(row)                                                                     \
               : "memory")
  if constexpr (kTransposed) {
    VOLTERRA_LDMATRIX(".trans");
  } else {
    VOLTERRA_LDMATRIX("");
  }
}

// d (16×8) += a (16×16) · b (16×8)
template <Half kHalf>
DEVICE void mma_sync(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define VOLTERRA_MMA(TYPE)                                                            \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kHalf == Half::bf16) {
    VOLTERRA_MMA("bf16");
  } else {
    VOLTERRA_MMA("f16");
  }
}

// ---- sm_90a only

#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
constexpr bool kTargetHasWgmma = false;
#else
constexpr bool kTargetHasWgmma = true;
#endif

DEVICE void barrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DEVICE void barrier_arrive(uint32_t barrier) {
  asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(barrier) : "memory");
}

// Returns once the barrier's phase of this parity is complete.
DEVICE void barrier_wait(uint32_t barrier, int parity) {
  asm volatile(
      "{ .reg .pred done; poll: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra poll; }" ::"r"(
          barrier),
      "r"(parity)
      : "memory");
}

// Makes initialised barriers visible to the copy engine.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Arrives on the barrier, whose phase then also waits for the bytes.
DEVICE void copy_bulk(uint32_t target, const void* source, int bytes, uint32_t barrier) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
      "l"(source), "r"(bytes), "r"(barrier)
      : "memory");
}

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }

// Stops the compiler from moving a register's uses across the asynchronous instructions.
DEVICE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
DEVICE void pin(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }

// clang-format off
#define VOLTERRA_D8(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), \
                       "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define VOLTERRA_D32 VOLTERRA_D8(0), VOLTERRA_D8(8)
#define VOLTERRA_D64 VOLTERRA_D32, VOLTERRA_D8(16), VOLTERRA_D8(24)
#define VOLTERRA_D112 VOLTERRA_D64, VOLTERRA_D8(32), VOLTERRA_D8(40), VOLTERRA_D8(48)
#define VOLTERRA_D128 VOLTERRA_D112, VOLTERRA_D8(56)
#define VOLTERRA_D160 VOLTERRA_D128, VOLTERRA_D8(64), VOLTERRA_D8(72)
#define VOLTERRA_R32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define VOLTERRA_R64 VOLTERRA_R32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define VOLTERRA_R112 VOLTERRA_R64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43" \
                                   ",%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55"
#define VOLTERRA_R128 VOLTERRA_R112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define VOLTERRA_R160 VOLTERRA_R128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define VOLTERRA_WGMMA_OF(TYPE, N, A_AND_B, TRANSPOSED)                                                 \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE " {" VOLTERRA_R##N "}, " \
               A_AND_B ", 1, 1, 1, " TRANSPOSED ";"                                                     \
               : VOLTERRA_D##N                                                                          \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kTransposed}))
#define VOLTERRA_WGMMA(N, ...)                                                                     \
  if constexpr (2 * kCount == N && kHalf == Half::bf16) VOLTERRA_WGMMA_OF("bf16", N, __VA_ARGS__); \
  if constexpr (2 * kCount == N && kHalf == Half::fp16) VOLTERRA_WGMMA_OF("f16", N, __VA_ARGS__)

// d (64×N) += a (64×16) · b (16×N), where `b` is a shared-memory descriptor.
template <Half kHalf, bool kTransposed, int kCount>
DEVICE void wgmma(float (&d)[kCount], const uint32_t (&a)[4], uint64_t b) {
  static_assert(kCount == 16 || kCount == 32 || kCount == 56 || kCount == 64 || kCount == 80);
  VOLTERRA_WGMMA(32, "{%16,%17,%18,%19}, %20", "%21");
  VOLTERRA_WGMMA(64, "{%32,%33,%34,%35}, %36", "%37");
  VOLTERRA_WGMMA(112, "{%56,%57,%58,%59}, %60", "%61");
  VOLTERRA_WGMMA(128, "{%64,%65,%66,%67}, %68", "%69");
  VOLTERRA_WGMMA(160, "{%80,%81,%82,%83}, %84", "%85");
}
// clang-format on

template <class... Args>
void launch(void (*kernel)(Args...), int blocks, int threads, int shared_bytes, void* stream, Args... args) {
  // The limit belongs to the kernel, not to the launch, so threads that launch other sizes must agree on it.
  constexpr int kMostSharedBytes = 99 * 1024;  // the least of any supported chip
  if (shared_bytes > 0) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes));
  }
  void* addresses[] = {&args...};
  check(
      cudaLaunchKernel(kernel, blocks, threads, addresses, shared_bytes, static_cast<cudaStream_t>(stream)));
}

}  // namespace volterra::cuda
