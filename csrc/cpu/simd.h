// A vector of the chosen type and width. All that differs between instruction sets is in this file.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

// Arrays of vectors stay in registers only if every loop over them is unrolled and every call inlined.
#define VOLTERRA_INLINE inline __attribute__((always_inline))
#define VOLTERRA_UNROLL _Pragma("GCC unroll 32")

namespace volterra::cpu::VOLTERRA_VARIANT {

using Real = VOLTERRA_REAL;
typedef Real Vector __attribute__((vector_size(VOLTERRA_BITS / 8)));
typedef Real UnalignedVector __attribute__((vector_size(VOLTERRA_BITS / 8), aligned(1)));
using Index = std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>;
typedef Index Indices __attribute__((vector_size(VOLTERRA_BITS / 8)));

constexpr int kLanes = sizeof(Vector) / sizeof(Real);
using EveryLane = std::make_integer_sequence<int, kLanes>;

#if VOLTERRA_BITS == 512 || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

VOLTERRA_INLINE Vector load(const Real* from) { return *reinterpret_cast<const UnalignedVector*>(from); }
VOLTERRA_INLINE void store(Real* to, Vector value) { *reinterpret_cast<UnalignedVector*>(to) = value; }

// The lanes whose bits are set. The others load as zeros, and their memory is never touched.
class Lanes {
#if VOLTERRA_BITS == 512
 public:
  explicit Lanes(unsigned bits) : mask_(bits) {}
  __m512 load(const float* from) const { return _mm512_maskz_loadu_ps(mask_, from); }
  __m512d load(const double* from) const { return _mm512_maskz_loadu_pd(mask_, from); }
  void store(float* to, __m512 value) const { _mm512_mask_storeu_ps(to, mask_, value); }
  void store(double* to, __m512d value) const { _mm512_mask_storeu_pd(to, mask_, value); }

 private:
  __mmask16 mask_;
#elif VOLTERRA_BITS == 256
 public:
  explicit Lanes(unsigned bits) {
    const __m256i own = kLanes == 8 ? _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128)
                                    : _mm256_setr_epi32(1, 1, 2, 2, 4, 4, 8, 8);
    mask_ = _mm256_cmpeq_epi32(own & _mm256_set1_epi32(bits), own);
  }
  __m256 load(const float* from) const { return _mm256_maskload_ps(from, mask_); }
  __m256d load(const double* from) const { return _mm256_maskload_pd(from, mask_); }
  void store(float* to, __m256 value) const { _mm256_maskstore_ps(to, mask_, value); }
  void store(double* to, __m256d value) const { _mm256_maskstore_pd(to, mask_, value); }

 private:
  __m256i mask_;
#else
 public:
  explicit Lanes(unsigned bits) : bits_(bits) {}
  Vector load(const Real* from) const {
    if (bits_ == (1u << kLanes) - 1) return VOLTERRA_VARIANT::load(from);
    Vector value{};
    VOLTERRA_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
      if (bits_ >> lane & 1) value[lane] = from[lane];
    }
    return value;
  }
  void store(Real* to, Vector value) const {
    if (bits_ == (1u << kLanes) - 1) return VOLTERRA_VARIANT::store(to, value);
    VOLTERRA_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
      if (bits_ >> lane & 1) to[lane] = value[lane];
    }
  }

 private:
  unsigned bits_;
#endif
};

inline unsigned first_bits(int count) { return (1u << std::clamp(count, 0, kLanes)) - 1; }
inline Lanes first_lanes(int count) { return Lanes(first_bits(count)); }
inline Lanes first_even_lanes(int count) { return Lanes(first_bits(count) & 0x5555); }

// Lane i of the result is lane kFrom[i] of a followed by b.
template <int... kFrom>
VOLTERRA_INLINE Vector shuffle(Vector a, Vector b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kFrom...);
#else
  return __builtin_shuffle(a, b, Indices{kFrom...});
#endif
}

// Swaps a's odd blocks of kSize lanes with b's even ones.
template <int kSize, int... kLane>
VOLTERRA_INLINE void swap_blocks(Vector& a, Vector& b, std::integer_sequence<int, kLane...>) {
  const Vector even = shuffle<(kLane & kSize ? kLanes + kLane - kSize : kLane)...>(a, b);
  b = shuffle<(kLane & kSize ? kLanes + kLane : kLane + kSize)...>(a, b);
  a = even;
}

template <int kSize = 1>
VOLTERRA_INLINE void transpose(Vector (&square)[kLanes]) {
  VOLTERRA_UNROLL for (int row = 0; row < kLanes; ++row) {
    if (!(row & kSize)) swap_blocks<kSize>(square[row], square[row | kSize], EveryLane{});
  }
  if constexpr (2 * kSize < kLanes) transpose<2 * kSize>(square);
}

// Leaves the sum of each of kCount vectors in one lane, in order, from the start of `vectors`. Halving
// their number at each step costs a quarter of summing them one by one.
template <int kCount, int kSize = 1>
VOLTERRA_INLINE void sum_each(Vector* vectors) {
  VOLTERRA_UNROLL for (int index = 0; index < kCount; index += 2) {
    Vector a = vectors[index], b = vectors[index + 1 < kCount ? index + 1 : index];
    swap_blocks<kSize>(a, b, EveryLane{});
    vectors[index / 2] = a + b;
  }
  if constexpr (2 * kSize < kLanes) sum_each<(kCount + 1) / 2, 2 * kSize>(vectors);
}

// The even lanes of a, then those of b.
template <int... kLane>
VOLTERRA_INLINE Vector even_lanes(Vector a, Vector b, std::integer_sequence<int, kLane...>) {
  return shuffle<2 * kLane...>(a, b);
}

// One half of a vector, in the even lanes.
template <int kHalf, int... kLane>
VOLTERRA_INLINE Vector spread(Vector a, std::integer_sequence<int, kLane...>) {
  return shuffle<(kHalf * kLanes + kLane) / 2 ...>(a, a);
}

// Calls `call` with a count from 1 to kMost as a compile-time constant, which can size arrays of registers.
template <int kMost, class Call>
VOLTERRA_INLINE void with_constant(int64_t count, const Call& call) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, call);
  }
  call(std::integral_constant<int, kMost>{});
}

}  // namespace volterra::cpu::VOLTERRA_VARIANT
