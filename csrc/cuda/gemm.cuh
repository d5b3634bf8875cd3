// The loop that all three passes share: stages of the right operand stream through a ring in shared memory,
// and each pass builds the left operand in registers. No barrier holds the whole block, so one warpgroup
// builds while the other multiplies.
#pragma once

#include "plan.h"
#include "tensor_cores.cuh"

namespace volterra::cuda {

// A block's stages: `count` of them, from number `first`, wrapping to 0 at `period`.
struct Stream {
  const char* data;
  int64_t pitch;
  int bytes, first, period, count;
};

// This block's even share of `count` items.
struct Share {
  int begin, end;

  DEVICE Share(int count, int part, int parts)
      : begin(int64_t{count} * part / parts), end(int64_t{count} * (part + 1) / parts) {}
};

template <class F, int kWidth, int kBudgetBytes>
struct Ring {
  static constexpr int kStageBytes = kWidth / 8 * kOctetBytes<F>;
  static constexpr int kSlots = kBudgetBytes / kStageBytes < 8 ? kBudgetBytes / kStageBytes : 8;
  // The slots that are not being filled let one warp run that far ahead of another.
  static constexpr int kAhead = kSlots - (kSlots > 6 ? 3 : 2);
  static constexpr int kBytes = kSlots * kStageBytes + 128;
  static_assert(kAhead > 0);
};

template <class F, class Path, class Ring, bool kTransposed>
class Gemm {
 public:
  DEVICE explicit Gemm(const Stream& stream)
      : stream_(stream), ring_(warp_uniform(shared_address(shared_memory()))) {
    if (threadIdx.x < Ring::kSlots) {
      barrier_init(filled(threadIdx.x), Path::kCopyArrivals);
      barrier_init(emptied(threadIdx.x), kWarps);
      Path::publish_barriers();
    }
    __syncthreads();
#pragma unroll 1
    for (int stage = 0; stage < Ring::kAhead; ++stage) request(stage);
  }

  // Multiplies the next stage. build(fragments, matrix) sets four rows of one of the stage's four matrices.
  template <class Sums, class Build>
  DEVICE void multiply(Sums& sums, Build&& build) {
    const uint32_t slot = stage_ % Ring::kSlots;
    barrier_wait(filled(slot), stage_ / Ring::kSlots % 2);
    unroll<F::kParts>([&](auto batch) {
      constexpr int kMatrices = 4 / F::kParts, kFirst = batch * kMatrices;
      Path::wait(sums);
      Fragments<F> fragments;
      unroll<kMatrices>([&](auto i) { build(fragments, std::integral_constant<int, kFirst + i>{}); });
      const uint32_t b = ring_ + slot * Ring::kStageBytes + kFirst * kMatrixBytes;
      Path::template multiply<kTransposed>(sums, fragments, b);
    });
  }

  // Follows each `multiply`, once the pass has started its own loads.
  DEVICE void advance() {
    __syncwarp();
    if (stage_ > 0 && threadIdx.x % 32 == 0) barrier_arrive(emptied((stage_ - 1) % Ring::kSlots));
    request(stage_++ + Ring::kAhead);
  }

 private:
  DEVICE uint32_t filled(uint32_t slot) const { return ring_ + Ring::kSlots * Ring::kStageBytes + 8 * slot; }
  DEVICE uint32_t emptied(uint32_t slot) const { return filled(Ring::kSlots + slot); }

  DEVICE void request(uint32_t stage) {
    if (warp_ >= Path::kCopyWarps || stage >= static_cast<uint32_t>(stream_.count)) return;
    const uint32_t slot = stage % Ring::kSlots;
    if (stage >= Ring::kSlots) barrier_wait(emptied(slot), (stage / Ring::kSlots - 1) % 2);
    const char* source = stream_.data + stream_.first * stream_.pitch;
    Path::copy(ring_ + slot * Ring::kStageBytes, source, stream_.bytes, filled(slot));
    if (++stream_.first == stream_.period) stream_.first = 0;
  }

  Stream stream_;
  uint32_t ring_, stage_ = 0;
  int warp_ = warp_index();
};

template <class F, int kWidth>
constexpr int kResidentBlocks = resident_blocks(kWidth, sizeof(typename F::Element));

}  // namespace volterra::cuda
