// result = after(before(source) @ weight.T) by plain multiply-adds, for a small DEPTH.
//
// A block stages `span` rows of the input in shared memory, and `blocks_across` blocks share their columns. A TEAM of
// threads takes a row at a time. Each keeps the weights of its EACH vectors of columns in registers, in PIECEs.

constexpr int PIECES = ceil_div(DEPTH, PIECE), ROWS_AT_ONCE = THREADS / TEAM;
constexpr int LOADS_A_ROW = DEPTH / DEPTH_VECTOR, LOADS = ceil_div(MOST_ROWS * LOADS_A_ROW, THREADS);

extern "C" __global__ void __launch_bounds__(THREADS) shallow(const __grid_constant__ Args args) {
  __shared__ Vec<PIECE> staged[MOST_ROWS][PIECES | 1];  // an odd pitch spreads neighbouring rows over the banks
  follow_earlier_kernels();
  Index top = blockIdx.x / args.blocks_across * args.span, rows = least(args.rows - top, args.span);

  auto r = [](int i) { return (threadIdx.x + i * THREADS) / LOADS_A_ROW; };
  auto k = [](int i) { return (threadIdx.x + i * THREADS) % LOADS_A_ROW * DEPTH_VECTOR; };
  auto row = [&](int i) { return top + least<Index>(r(i), rows - 1); };
  auto loaded = by_lane<LOADS>([&](int i) { return source<DEPTH_VECTOR>(args, row(i), k(i)); });

  Index first = (blockIdx.x % args.blocks_across * EACH * TEAM + threadIdx.x % TEAM) * VECTOR;
  auto col = [&](int i) { return least<Index>(first + i * TEAM * VECTOR, args.cols - VECTOR); };
  auto weights = by_lane<EACH * VECTOR>([&](int i) {
    Index start = (col(i / VECTOR) + i % VECTOR) * args.pitch;
    return by_lane<PIECES>([&](int piece) { return load<PIECE>(args.weight, start + piece * PIECE); });
  });
  auto operands = by_lane<EACH>([&](int i) { return preload_after<VECTOR>(args, col(i)); });

#pragma unroll
  for (int i = 0; i < LOADS; ++i)
    if (r(i) < rows)
      *reinterpret_cast<Vec<DEPTH_VECTOR>*>(&staged[r(i)][k(i) / PIECE][k(i) % PIECE]) =
          before(loaded[i], args, row(i), k(i));
  __syncthreads();

  if (threadIdx.x >= ROWS_AT_ONCE * TEAM) return;
#pragma unroll 2
  for (Index at = threadIdx.x / TEAM; at < rows; at += ROWS_AT_ONCE) {
    auto x = by_lane<PIECES>([&](int piece) { return staged[at][piece]; });
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
      Vec<VECTOR> sums = by_lane<VECTOR>([&](int lane) {
        Real sum = 0;
#pragma unroll
        for (int k = 0; k < DEPTH; ++k)
          sum = fma(x[k / PIECE][k % PIECE], weights[i * VECTOR + lane][k / PIECE][k % PIECE], sum);
        return sum;
      });
      sums = after(sums, args, top + at, col(i), operands[i]);
      if (first + i * TEAM * VECTOR < args.cols) store(args.result + (size_t(top + at) * args.cols + col(i)), sums);
    }
  }
}
