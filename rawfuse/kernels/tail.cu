// The tail of a product that another kernel has left in `sums`, as one or more `slices` of K. One block a tile.
// With FROM_TASKS they are product.cu's (tasks.cuh), and may still be SCALED. Otherwise they lie as
// [slice][row][feature], and `result` may be `sums`.
#include "tail.cuh"
#if FROM_TASKS
#include "tasks.cuh"
#endif
#if SCALED
#include "guard.cuh"
#endif

extern "C" __global__ void __launch_bounds__(TAIL_THREADS) tail(const __grid_constant__ Args args) {
  __shared__ Vec<4> values[TILE_ROWS * PITCH / 4];
  follow_earlier_kernels();
#if FROM_TASKS
  constexpr int V = 4, STRIPS = TASK_ROWS / TILE_ROWS;
  Corner corner = corner_of(args, args.whole_tasks + blockIdx.x / (STRIPS * ABREAST), blockIdx.x / STRIPS % ABREAST);
  Index row = corner.row + blockIdx.x % STRIPS * TILE_ROWS, col = corner.col;
  if (row >= args.rows || col >= args.cols) return;
  Tile tile = Tile::at(values->lanes, args, row, col);
  auto place = [&](int r, int c) { return (size_t(blockIdx.x) * TILE_ROWS + r) * PITCH + c; };
  size_t slice_size = size_t(gridDim.x) * TILE_ROWS * PITCH;
#else
  constexpr int V = VECTOR;
  Index row = blockIdx.x / args.tiles_across * TILE_ROWS, col = blockIdx.x % args.tiles_across * TILE_COLS;
  Tile tile = Tile::at(values->lanes, args, row, col);
  auto place = [&](int r, int c) { return size_t(row + r) * (BRANCHES * args.cols) + tile.feature(args, c); };
  size_t slice_size = size_t(args.rows) * (BRANCHES * args.cols);
#endif

  constexpr int VECTORS = TILE_ROWS * PITCH / (V * TAIL_THREADS);
  static_assert(VECTORS * V * TAIL_THREADS == TILE_ROWS * PITCH);
  auto r = [](int i) { return (threadIdx.x + i * TAIL_THREADS) * V / PITCH; };
  auto c = [](int i) { return (threadIdx.x + i * TAIL_THREADS) * V % PITCH; };
  auto fetch = [&](Index slice, int i) {
    const Real* sums = args.sums + slice * slice_size + place(r(i), c(i));
    bool exists = r(i) < tile.rows && tile.has_sums(c(i)) && slice < args.slices;
    return exists ? *reinterpret_cast<const Vec<V>*>(sums) : Vec<V>{};
  };
  Vec<V> held[VECTORS];
#pragma unroll
  for (int i = 0; i < VECTORS; ++i) held[i] = fetch(0, i);
#if SPLIT_DEPTH
  auto add = [](Real sum, Real a, Real b, Real c, Real d) { return sum + ((a + b) + (c + d)); };  // to round less often
#pragma unroll 1
  for (Index at = 1; at < args.slices; at += 4)
#pragma unroll
    for (int i = 0; i < VECTORS; ++i)
      held[i] = each(add, held[i], fetch(at, i), fetch(at + 1, i), fetch(at + 2, i), fetch(at + 3, i));
#endif
#pragma unroll
  for (int i = 0; i < VECTORS; ++i) tile.vector<V>(r(i), c(i)) = held[i];

#if SCALED
  settle_strips(args, tile, threadIdx.x, [](int) { return true; });
#else
  sync_tail();
#endif
  run_tail(args, tile, threadIdx.x);
}
