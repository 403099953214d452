// A network (network.cuh) on many rows. Up to WARPGROUPS warpgroups take GROUP_ROWS each through all the passes, round
// after round, and multiply on wgmma (pass_wgmma.cuh). One more thread feeds them the weights through a ring, so those
// need not fit on the chip, and are read from L2 once a round. While some warpgroups multiply, the others do the rest.

static_assert(THREADS == (WARPGROUPS + 1) * 128);
constexpr int GROUP_ROWS = 4 * STRIP_ROWS;

// Brings a warp's next rows of the input into L2, if they are dense.
DEV void prefetch_rows(const Args& args, Index row) {
  size_t start = size_t(args.input) + size_t(row) * args.row_bytes;
  int bytes = Strip::count(row, args.rows) * args.row_bytes / 16 * 16;
  if (bytes > 0 && elect_one()) bulk_prefetch(reinterpret_cast<const void*>(start / 16 * 16), bytes);
}

// A last round, for which this warpgroup has no rows.
DEV void sit_out(const Args& args, Ring ring) {
#pragma unroll 1
  for (int left = args.stages_a_round; left > 0; --left, ring.advance()) {
    stages().filled[ring.at].wait(ring.parity);
    if (elect_one()) stages().drained[ring.at].arrive();
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) tall_network(const __grid_constant__ Args args) {
  if (threadIdx.x == 0) {
    for (Barrier& filled : stages().filled) filled.init(1);
    for (Barrier& drained : stages().drained) drained.init(4 * args.warpgroups);
    publish_barriers();
  }
  __syncthreads();
  follow_earlier_kernels();

  int warpgroup = uniform(threadIdx.x / 128);
  Index step = gridDim.x * args.warpgroups * GROUP_ROWS, first = blockIdx.x * GROUP_ROWS;
  if (warpgroup < WARPGROUPS) {
    grow_registers<REGISTERS>();
    if (warpgroup >= args.warpgroups) return;
    if (args.rows / 4 > step) __nanosleep(1000 * warpgroup);  // out of step, they do not all wait for memory at once
    Warp warp;
#pragma unroll 1
    for (; first < args.rows; first += step) {
      Index top = first + warpgroup * gridDim.x * GROUP_ROWS;
      if (top >= args.rows) {
        sit_out(args, warp.ring);
        break;
      }
      warp.strip.take(top + uniform(threadIdx.x / 32 % 4) * STRIP_ROWS, args.rows);
#pragma unroll 1
      for (int at = 0; at < args.passes; ++at) {
        if (at + 1 == args.passes) prefetch_rows(args, warp.strip.row + step);
        with_part(args, args.order[at], [&](const auto& part) __attribute__((always_inline)) { run(part, warp); });
        __syncwarp();
      }
    }
    warp.await_strip();
  } else {
    shrink_registers<32>();
    if (uniform(threadIdx.x) > WARPGROUPS * 128 || !elect_one()) return;
#pragma unroll 1
    for (Ring ring; first < args.rows; first += step)
#pragma unroll 1
      for (const Turn& turn : args.order) with_part(args, turn, [&](const auto& part) { copy_weights(part, ring); });
  }
}
