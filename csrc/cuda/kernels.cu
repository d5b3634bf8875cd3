// Compiled once for each dtype, so that the three build in parallel.
#include "passes.cuh"

template struct volterra::cuda::Passes<volterra::Dtype::VOLTERRA_DTYPE>;
