// The tail of a product that another kernel has left in `sums`. One block a tile; `result` may be `sums`.
// With SPLIT_DEPTH they are sums over `slices` of K, not yet added. With GUARD they are product.cu's, not yet settled.
#include "tail.cuh"
#if GUARD
#include "guard.cuh"
#endif

extern "C" __global__ void __launch_bounds__(TAIL_THREADS) tail(const __grid_constant__ Args args) {
  __shared__ Vec<4> values[TILE_ROWS * TILE_COLS / 4];
  Tile tile = Tile::at(values->lanes, args, blockIdx.x / args.tile_cols, blockIdx.x % args.tile_cols);

  constexpr int PER_ROW = TILE_COLS / VECTOR, ROWS_AT_ONCE = TAIL_THREADS / PER_ROW, VECTORS = TILE_ROWS / ROWS_AT_ONCE;
  int r = threadIdx.x / PER_ROW, c = threadIdx.x % PER_ROW * VECTOR;
  auto fetch = [&](Index slice, int i) {
    size_t row = size_t(slice) * args.rows + tile.row + r + i * ROWS_AT_ONCE;
    bool inside = r + i * ROWS_AT_ONCE < tile.rows && c < tile.cols;
    return inside ? *reinterpret_cast<const Vec<VECTOR>*>(args.sums + row * args.cols + tile.col + c) : Vec<VECTOR>{};
  };
  Vec<VECTOR> held[VECTORS];
#pragma unroll
  for (int i = 0; i < VECTORS; ++i) held[i] = fetch(0, i);
#if SPLIT_DEPTH
#pragma unroll 4
  for (Index slice = 1; slice < args.slices; ++slice)
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) held[i] = each([](Real a, Real b) { return a + b; }, held[i], fetch(slice, i));
#endif
#pragma unroll
  for (int i = 0; i < VECTORS; ++i) tile.vector<VECTOR>(r + i * ROWS_AT_ONCE, c) = held[i];
  sync_tail();

#if GUARD
  settle_strips(args, tile, threadIdx.x, [](int) { return true; });
  sync_tail();
#endif
  run_tail(args, tile, threadIdx.x);
}
