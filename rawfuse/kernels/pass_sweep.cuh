// A pass that is the product's tail (sweep.cuh) on a warp's rows of COLS values, TILE_COLS at a time.
#include "pass.cuh"

constexpr int TAIL_THREADS = 32, TILE_ROWS = STRIP_ROWS;

struct Tile {
  static constexpr bool SWAPS = SOURCE_PITCH && COLS % GROUP == 0, IS_WHOLE = COLS % TILE_COLS == 0;
  // What lies in spare rows may make a norm try again, which would change the last bits of COARSE results.
  static constexpr bool SPARE_SOURCE_ROWS = SOURCE_PITCH && !COARSE, SPARE_RESULT_ROWS = ON_CHIP;
  const Ports& ports;
  Index row, col;
  int rows, cols;

  static DEV int start_of(int branch) { return 0; }
  static DEV void order_operands() { Ports::order_operands(); }
  template <int V> DEV Vec<V> vector(int r, int c) const { return ports.read<V>(r, row + r, col + c); }
};

#include "sweep.cuh"

DEV void run(const Args& args, Warp& warp) {
  const Strip& strip = warp.strip;
  if (!strip.rows) return;
  Ports ports = {args, strip};
#pragma unroll 1
  for (int col = 0; col < COLS; col += TILE_COLS) {
    int cols = Tile::IS_WHOLE ? TILE_COLS : least(COLS - col, TILE_COLS);
    auto put = [&](Vec<VECTOR> v, int r, Index, int c, int skipped) {
      store_whole<ON_CHIP>(ports.result_at(r, col + c + skipped), v);
    };
    Tile tile = {ports, strip.row, Index(col), strip.rows, cols};
    sweep(args, tile, afresh(threadIdx.x) % 32, [&] { warp.await_strip(); }, put);
  }
}
