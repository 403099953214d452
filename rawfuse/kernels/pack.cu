// Packs as many rows (pack.cuh) as the grid covers. product.cu packs the rest of an input; this clears its `progress`.
#include "pack.cuh"

static_assert(PACK_TEAM <= 32 || PACK_TEAM == THREADS);

extern "C" __global__ void __launch_bounds__(THREADS) pack(const __grid_constant__ Args args) {
  follow_earlier_kernels();
#if !WEIGHTS
  for (Index at = blockIdx.x * THREADS + threadIdx.x; at < args.counters; at += gridDim.x * THREADS)
    args.progress[at] = 0;
#endif
  // From the last row up: L2 still has the end of what the kernel before wrote, and the product starts at the top.
  Index row = Index(gridDim.x - 1 - blockIdx.x) * (THREADS / PACK_TEAM) + threadIdx.x / PACK_TEAM;
  pack_row(args, row, threadIdx.x % PACK_TEAM);
}
