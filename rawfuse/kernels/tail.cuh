// What follows a product, on one tile, by TAIL_THREADS threads:
//   the formulas and the norm of sweep.cuh;
//   with a WINDOW, a POOL of each that many columns, and after_pool;
//   with KEEP, a store to `result`, whose rows have `result_cols`;
//   with REDUCE, one partial REDUCTION for each of the tile's rows (ALONG) or columns, as finish.cu takes them.
#include "tile.cuh"
// The sweep works on whichever Tile comes before it.
#include "sweep.cuh"

constexpr int SHRINK = WINDOW ? WINDOW : 1;

// One thread's reduction of `length` values of the tile, from (r, c) along a row or down a column.
template <class Reduction, bool ALONG_ROW, int V>
DEV auto reduce_line(const Tile& tile, int r, int c, int length, Index position) {
  auto one = [&](int at) { return ALONG_ROW ? tile(r, c + at) : tile(r + at, c); };
  auto several = [&](int at) {
    return ALONG_ROW ? tile.vector<V>(r, c + at) : by_lane<V>([&](int i) { return one(at + i); });
  };
  auto visit = [&](auto use) {
    int at = 0;
#pragma unroll 4
    for (; at + V <= length; at += V) use(several(at), position + at);
#pragma unroll 1
    for (; at < length; ++at) use(splat<1>(one(at)), position + at);
  };
  return Reduction::of(group_of(Along<1>{}, visit, splat<V>(one(0)), length))[0];
}

#if WINDOW
// Moves each window's result to the front of its row. A thread takes a row, and reads a batch before it writes any.
DEV void pool_row(const Args& args, const Tile& tile, int r) {
  constexpr int V = least(WINDOW & -WINDOW, 4), BATCH = WINDOW <= 8 ? 4 : 1;
  int windows = tile.cols / WINDOW;
#pragma unroll 1
  for (int done = 0; done < windows; done += BATCH) {
    auto at = [&](int i) { return least(done + i, windows - 1); };
    auto results = by_lane<BATCH>([&](int i) {
      Vec<1> pooled = {reduce_line<POOL, true, V>(tile, r, at(i) * WINDOW, WINDOW, 0).value(WINDOW)};
      return after_pool(pooled, args, tile.row + r, tile.col / WINDOW + at(i))[0];
    });
#pragma unroll
    for (int i = 0; i < BATCH; ++i) tile(r, at(i)) = results[i];
  }
}
#endif

// The tile's values must be visible to every thread.
DEV void run_tail(const Args& args, Tile tile, int thread) {
  static_assert(TAIL_THREADS >= TILE_ROWS && TAIL_THREADS >= TILE_COLS);
  sweep(args, tile, thread, [] {}, [&](Vec<VECTOR> v, int r, Index row, int c, int skipped) {
#if KEEP && !WINDOW
    store(args.result + (size_t(row) * args.result_cols + (tile.col + c)) + skipped, v);
#endif
    if (WINDOW || REDUCE) tile.vector<VECTOR>(r, c + skipped) = v;
  });

#if WINDOW
  sync_tail();
  if (thread < tile.rows) pool_row(args, tile, thread);
  tile.col /= WINDOW, tile.cols /= WINDOW;
#endif
  if (REDUCE || WINDOW) sync_tail();
#if WINDOW && KEEP
#pragma unroll 4
  for (u32 at = thread; at < tile.rows * (TILE_COLS / WINDOW); at += TAIL_THREADS) {
    int r = at / (TILE_COLS / WINDOW), c = at % (TILE_COLS / WINDOW);
    if (c < tile.cols) store(args.result + size_t(tile.row + r) * args.result_cols + tile.col + c, tile.vector(r, c));
  }
#endif

#if REDUCE
  REDUCTION* partials = reinterpret_cast<REDUCTION*>(args.partials);
  if (ALONG && thread < tile.rows) {
    REDUCTION& partial = partials[size_t(tile.col / (TILE_COLS / SHRINK)) * args.rows + tile.row + thread];
    if (tile.cols) partial = reduce_line<REDUCTION, true, 4>(tile, thread, 0, tile.cols, tile.col);
  }
  if (!ALONG && thread < tile.cols) {
    REDUCTION& partial = partials[size_t(tile.row / TILE_ROWS) * args.result_cols + tile.col + thread];
    partial = reduce_line<REDUCTION, false, 4>(tile, 0, thread, tile.rows, tile.row);
  }
#endif
}
