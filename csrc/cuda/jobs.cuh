// The small passes around the GEMMs are *jobs*: a number of threads, and what each one does. Jobs that do not
// depend on each other share a launch, since at small sizes a launch costs more than their work.
#pragma once

#include "formats.cuh"
#include "layout.h"

namespace volterra::cuda {

template <class... Jobs>
__global__ void __launch_bounds__(kThreads) run_jobs(Jobs... jobs) {
  int block = blockIdx.x;
  const auto offer = [&](const auto& job) {
    const int blocks = ceil_div(job.threads, kThreads);
    if (block >= 0 && block < blocks && block * kThreads + static_cast<int>(threadIdx.x) < job.threads) {
      job(block * kThreads + threadIdx.x);
    }
    block -= blocks;
  };
  (offer(jobs), ...);
}

template <class... Jobs>
void launch_jobs(void* stream, const Jobs&... jobs) {
  const int blocks = (ceil_div(jobs.threads, kThreads) + ...);
  if (blocks > 0) launch(run_jobs<Jobs...>, blocks, kThreads, 0, stream, jobs...);
}

// Whether every pixel's channels can move eight at a time, in groups of `channels`.
inline bool has_aligned_octets(const Images& tensor, int channels) {
  return tensor.channel == 1 && reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0 &&
         (channels | tensor.image | tensor.row | tensor.column) % 8 == 0;
}

}  // namespace volterra::cuda
