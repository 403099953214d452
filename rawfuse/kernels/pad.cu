// result = before(source), of `rows` by `depth`, with zeros after each row so that TMA can read it.
#include "depth.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) pad(const __grid_constant__ Args args) {
  follow_earlier_kernels();
  Index at = (Index(blockIdx.x) * THREADS + threadIdx.x) * 8, row = at / args.padded_depth, k = at % args.padded_depth;
  if (row >= args.rows) return;
  Vec<4> quads[2] = {input_quad(args, row, k), input_quad(args, row, k + 4)};
  store(args.result + at, by_lane<8>([&](int i) { return quads[i / 4][i % 4]; }));
}
