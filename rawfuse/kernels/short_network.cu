// A network (network.cuh) on few rows, where time goes on fetching weights and on waiting. A cluster of ABREAST blocks
// takes up to FEW rows. Its blocks share out the columns of each product (pass_shared.cuh), and each does all the rest.

extern "C" __global__ void __launch_bounds__(THREADS, 1) CLUSTERS short_network(const __grid_constant__ Args args) {
  if (ABREAST > 1) {
    if (threadIdx.x == 0) shared().landed[0].init(1), shared().landed[1].init(1), publish_barriers();
    __syncthreads();
    reach_cluster();
  }
  follow_earlier_kernels();

  Index first = blockIdx.x / ABREAST * args.rows_a_cluster, end = least(first + args.rows_a_cluster, args.rows);
  u32 own = uniform(threadIdx.x / 32);
  Warp warp;
  warp.strip.take(first + own, end), warp.cluster_rows = end - first;
#pragma unroll 1
  for (int at = 0; at < args.passes; ++at) {
    if (at + 1 == args.passes && own % ABREAST != blockIdx.x % ABREAST) warp.strip.rows = 0;  // one block stores
    with_part(args, args.order[at], [&](const auto& part) __attribute__((always_inline)) { run(part, warp); });
    __syncwarp();
  }
  warp.await_strip();  // the block must outlive what is sent to it
}
