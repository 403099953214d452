// A pass that is the product's tail (sweep.cuh) on a warp's rows of COLS values, TILE_COLS at a time.

constexpr int TAIL_THREADS = 32;

struct Tile {
  const Args& args;
  Index row, col;
  int rows, cols;

  static DEV int start_of(int branch) { return 0; }
  template <int V> DEV Vec<V> vector(int r, int c) const { return source<V>(args, row + r, col + c); }
};

#include "sweep.cuh"

DEV void run(const Args& args, Warp& warp) {
  if (!warp.strip.rows) return;
#pragma unroll 1
  for (int col = 0; col < COLS; col += TILE_COLS) {
    Tile tile = {args, warp.strip.row, Index(col), warp.strip.rows, COLS % TILE_COLS ? least(COLS - col, TILE_COLS) : TILE_COLS};
    sweep(args, tile, threadIdx.x % 32, [&] { warp.await_sums(); }, [&](auto v, int, Index row, int c, int skipped) {
      store(result_at(args, row, col + c) + skipped, v);
    });
  }
}
