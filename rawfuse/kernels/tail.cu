// The tail of a product that cuBLAS has left in `product`. One block a tile; `result` may be `product`.
#include "tail.cuh"

extern "C" __global__ void __launch_bounds__(TAIL_THREADS) tail(const __grid_constant__ Args args) {
  __shared__ Vec<4> values[TILE_ROWS * TILE_COLS / 4];
  Tile tile = Tile::at(values->lanes, args, blockIdx.x / args.tile_cols, blockIdx.x % args.tile_cols);

  constexpr int PER_ROW = TILE_COLS / VECTOR, ROWS_AT_ONCE = TAIL_THREADS / PER_ROW;
  int c = threadIdx.x % PER_ROW * VECTOR;
  const float* column = args.product + size_t(tile.row) * args.cols + tile.col + c;
#pragma unroll
  for (int done = 0; done < TILE_ROWS; done += ROWS_AT_ONCE) {
    int r = done + threadIdx.x / PER_ROW;
    bool inside = r < tile.rows && c < tile.cols;
    tile.vector<VECTOR>(r, c) = inside ? *reinterpret_cast<const Vec<VECTOR>*>(column + size_t(r) * args.cols) : Vec<VECTOR>{};
  }
  run_tail(args, tile, threadIdx.x);
}
