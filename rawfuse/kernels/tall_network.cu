// A network (network.cuh) on many rows. Up to WARPGROUPS warpgroups take 64 rows each through all the passes, round
// after round, and multiply on wgmma (pass_wgmma.cuh). One more thread feeds them the weights through a ring, so those
// need not fit on the chip, and are read from L2 once a round. While some warpgroups multiply, the others do the rest.

static_assert(THREADS == (WARPGROUPS + 1) * 128 && STRIP_ROWS == 16);

extern "C" __global__ void __launch_bounds__(THREADS, 1) tall_network(const __grid_constant__ Args args) {
  if (threadIdx.x == 0) {
    for (Barrier& filled : stages().filled) filled.init(1);
    for (Barrier& drained : stages().drained) drained.init(4 * args.warpgroups);
    publish_barriers();
  }
  __syncthreads();
  follow_earlier_kernels();

  int warpgroup = uniform(threadIdx.x / 128);
  Index step = gridDim.x * args.warpgroups * 64, first = blockIdx.x * args.warpgroups * 64;
  if (warpgroup < WARPGROUPS) {
    grow_registers<REGISTERS>();
    if (warpgroup >= args.warpgroups) return;
    Warp warp;
    for (; first < args.rows; first += step) {
      warp.strip = Strip::within(first + uniform(threadIdx.x / 32) * STRIP_ROWS, args.rows);
#pragma unroll 1
      for (const Turn& turn : args.order) {
        with_part(args, turn, [&](const auto& part) { run(part, warp); });
        __syncwarp();
      }
    }
  } else {
    shrink_registers<32>();
    if (uniform(threadIdx.x) > WARPGROUPS * 128 || !elect_one()) return;
    Ring ring;
    for (; first < args.rows; first += step)
#pragma unroll 1
      for (const Turn& turn : args.order) with_part(args, turn, [&](const auto& part) { copy_weights(part, ring); });
  }
}
