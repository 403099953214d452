// A pass that is the product's tail (sweep.cuh) on a warp's rows of COLS values, TILE_COLS at a time.
#include "pass.cuh"

constexpr int TAIL_THREADS = 32;

struct Tile {
  static constexpr bool SWAPS = SOURCE_PITCH && COLS % GROUP == 0;
  const Args& args;
  const Strip& strip;
  Index row, col;
  int rows, cols;

  static DEV int start_of(int branch) { return 0; }
  template <int V> DEV Vec<V> vector(int r, int c) const { return source_of<V>(args, strip, r, row + r, col + c); }
};

#include "sweep.cuh"

DEV void run(const Args& args, Warp& warp) {
  const Strip& strip = warp.strip;
  if (!strip.rows) return;
#pragma unroll 1
  for (int col = 0; col < COLS; col += TILE_COLS) {
    int cols = COLS % TILE_COLS ? least(COLS - col, TILE_COLS) : TILE_COLS;
    auto put = [&](auto v, int r, Index, int c, int skipped) { store_whole<ON_CHIP>(result_at(args, strip, r, col + c + skipped), v); };
    Tile tile = {args, strip, strip.row, Index(col), strip.rows, cols};
    sweep(args, tile, afresh(threadIdx.x) % 32, [&] { warp.await_strip(); }, put);
  }
}
