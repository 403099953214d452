// A tile of a product's result in shared memory. The result is `rows` by `cols`, and tiles are TILE_ROWS by
// TILE_STRIDE. The stride is under TILE_COLS where that keeps a norm's groups whole.

struct Tile {
  Real* values;
  Index row, col;  // of its corner in the result
  int rows, cols;  // that lie inside the result

  static DEV Tile at(Real* values, const Args& args, Index tile_row, Index tile_col) {
    Index row = tile_row * TILE_ROWS, col = tile_col * TILE_STRIDE;
    int rows = least<Index>(args.rows - row, TILE_ROWS), cols = least<Index>(args.cols - col, TILE_STRIDE);
    return {values, row, col, rows, cols};
  }

  // The swizzle spreads both an accumulator fragment and a column of vectors over all banks.
  template <int V = 1> DEV Vec<V>& vector(int r, int c) const {
    return *reinterpret_cast<Vec<V>*>(values + r * TILE_COLS + (c ^ ((r & 3) << 3 | (r & 4))));
  }

  DEV Real& operator()(int r, int c) const { return vector(r, c)[0]; }
};
