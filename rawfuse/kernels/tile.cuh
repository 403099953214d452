// A tile of a product's sums in shared memory. The result is `rows` by `cols`, and a tile gives TILE_ROWS by TILE_COLS
// of it. With two BRANCHES, each column of the result has two sums, which lie BRANCH_COLS apart.

constexpr int BRANCH_COLS = ceil_div(TILE_COLS, 8) * 8, SUM_COLS = BRANCHES * BRANCH_COLS;
constexpr int PITCH = ceil_div(SUM_COLS, 32) * 32;

// Among the threads that finish a tile.
DEV void sync_tail() { asm volatile("bar.sync 1, %0;" ::"n"(TAIL_THREADS) : "memory"); }

struct Tile {
  // sweep.cuh explains these.
  static constexpr bool SWAPS = false, IS_WHOLE = false, SPARE_SOURCE_ROWS = false, SPARE_RESULT_ROWS = false;
  Real* values;
  Index row, col;  // of its corner in the result
  int rows, cols;  // that lie inside the result

  static DEV Tile at(Real* values, const Args& args, Index row, Index col) {
    int rows = least<Index>(args.rows - row, TILE_ROWS), cols = least<Index>(args.cols - col, TILE_COLS);
    return {values, row, col, rows, cols};
  }

  // The swizzle spreads both an accumulator fragment and a column of vectors over all banks.
  template <int V = 1> DEV Vec<V>& vector(int r, int c) const {
    return *reinterpret_cast<Vec<V>*>(values + r * PITCH + (c ^ ((r & 3) << 3 | (r & 4))));
  }

  DEV Real& operator()(int r, int c) const { return vector(r, c)[0]; }

  static DEV void order_operands() {}
  static DEV int start_of(int branch) { return branch * BRANCH_COLS; }
  static DEV int branch(int c) { return BRANCHES > 1 && c >= BRANCH_COLS; }

  DEV bool has_sums(int c) const { return c - branch(c) * BRANCH_COLS < cols; }

  // The row of the weights behind the sums in column c, or a valid one if there are none.
  DEV Index feature(const Args& args, int c) const {
    return branch(c) * args.cols + col + least(c - branch(c) * BRANCH_COLS, cols - 1);
  }
};
