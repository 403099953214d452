// What follows a product, on one tile, by TAIL_THREADS threads:
//   after_product, then with NORMALISE a norm by STATISTIC over each GROUP columns and after_norm;
//   with KEEP, a store to `result`;
//   with REDUCE, one partial REDUCTION for each of the tile's rows (ALONG) or columns, as finish.cu takes them.
#include "statistics.cuh"
#include "tile.cuh"

DEV void sync_tail() { asm volatile("bar.sync 1, %0;" ::"n"(TAIL_THREADS) : "memory"); }

// A TEAM of threads holds a group in registers. Each thread keeps its columns from row to row, so the operands that
// vary only by column are loaded once.
DEV void sweep(const Args& args, const Tile& tile, int thread) {
  constexpr int STEP = TEAM * VECTOR, VECTORS = ceil_div(GROUP, STEP);
  constexpr int THREADS_A_ROW = TILE_STRIDE / GROUP * TEAM, ROWS_AT_ONCE = TAIL_THREADS / THREADS_A_ROW;
  static_assert(TEAM <= 32 && ROWS_AT_ONCE > 0);

  int group = thread % THREADS_A_ROW / TEAM * GROUP, first = group + thread % TEAM * VECTOR;
  int end = least(group + GROUP, tile.cols);
  int owned = thread < ROWS_AT_ONCE * THREADS_A_ROW && first < end ? ceil_div(end - first, STEP) : 0;
  auto col = [&](int i) { return tile.col + least(first + i * STEP, tile.cols - VECTOR); };

  decltype(preload_after_product<VECTOR>(args, 0)) product_operands[VECTORS];
#pragma unroll
  for (int i = 0; i < VECTORS; ++i) product_operands[i] = preload_after_product<VECTOR>(args, col(i));
#if NORMALISE
  decltype(preload_after_norm<VECTOR>(args, 0)) norm_operands[VECTORS];
#pragma unroll
  for (int i = 0; i < VECTORS; ++i) norm_operands[i] = preload_after_norm<VECTOR>(args, col(i));
#endif

  // A warp leaves as soon as its first row is past the end.
  int warp_row = thread / 32 * 32 / THREADS_A_ROW;
#pragma unroll 1
  for (int done = 0; done + warp_row < tile.rows; done += ROWS_AT_ONCE) {
    int r = done + thread / THREADS_A_ROW, count = r < tile.rows ? owned : 0;
    Index row = tile.row + least(r, tile.rows - 1);
    Vec<VECTOR> held[VECTORS];
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
      held[i] = i < count ? tile.vector<VECTOR>(r, first + i * STEP) : Vec<VECTOR>{};
      held[i] = after_product(held[i], args, row, col(i), product_operands[i]);
    }
#if NORMALISE
    auto visit = first_of(held, GROUP % STEP == 0 ? VECTORS : count);
    Normaliser normaliser = STATISTIC::of(group_of(Along<TEAM>{}, visit, held[0], GROUP))[0].normaliser(args.eps);
    auto normalise = [&](Real x) { return normaliser.APPLY(x); };
#pragma unroll
    for (int i = 0; i < VECTORS; ++i)
      held[i] = after_norm(each(normalise, held[i]), args, row, col(i), norm_operands[i]);
#endif
#if KEEP
    auto result = args.result + (size_t(row) * args.cols + (tile.col + first));
#pragma unroll
    for (int i = 0; i < VECTORS; ++i)
      if (i < count) store(result + i * STEP, held[i]);
#endif
#if REDUCE
#pragma unroll
    for (int i = 0; i < VECTORS; ++i)
      if (i < count) tile.vector<VECTOR>(r, first + i * STEP) = held[i];
#endif
  }
}

#if REDUCE
// One thread a row or column.
DEV void reduce_lines(const Args& args, const Tile& tile, int line) {
  constexpr int V = ALONG ? VECTOR : 1, BATCH = 16 / V;
  static_assert(TAIL_THREADS >= (ALONG ? TILE_ROWS : TILE_COLS));
  if (line >= (ALONG ? tile.rows : tile.cols)) return;

  Vec<1, REDUCTION> result = {REDUCTION::none()};
  int length = ALONG ? tile.cols : tile.rows;
#pragma unroll 1
  for (int at = 0; at < length; at += BATCH * V) {
    Vec<V> held[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) held[i] = ALONG ? tile.vector<V>(line, at + i * V) : tile.vector<V>(at + i, line);
    int count = least((length - at) / V, BATCH);
    auto visit = first_of(held, count, (ALONG ? tile.col : tile.row) + at, V);
    result = including(result, group_of(Along<1>{}, visit, held[0], count * V));
  }
  size_t corner = ALONG ? size_t(tile.col / TILE_STRIDE) * args.rows + tile.row
                        : size_t(tile.row / TILE_ROWS) * args.cols + tile.col;
  reinterpret_cast<REDUCTION*>(args.partials)[corner + line] = result[0];
}
#endif

// The tile's values must be visible to every thread.
DEV void run_tail(const Args& args, const Tile& tile, int thread) {
  sweep(args, tile, thread);
#if REDUCE
  sync_tail();
  reduce_lines(args, tile, thread);
#endif
}
