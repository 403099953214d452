// The first pass of a product's tail over a tile: with two BRANCHES, first_branch times second_branch; then
// after_product; then with NORMALISE, a norm by STATISTIC over each GROUP columns and after_norm.
// The Tile is that of tile.cuh, or of a network's pass. It IS_WHOLE if it always has TILE_COLS, and it has SPARE rows
// where those past its last are there to read or to write. Either saves conditions.
#include "statistics.cuh"

// The whole warp is here, and the compiler does better if it knows that the warp stays together.
struct Members : Along<TEAM> {
  DEV bool any(bool condition) const { return __any_sync(~0u, condition); }
};

// Calls put(vector, r, row, c, skipped) for the vector at (r, c + skipped) in the tile.
// A TEAM of threads holds a group in registers. Each thread keeps its columns from row to row, so the operands that
// vary only by column are loaded once. They are on their way when await_tile() is called.
template <class Await, class Put>
DEV void sweep(const Args& args, const Tile& tile, int thread, Await await_tile, Put put) {
  constexpr int STEP = TEAM * VECTOR, VECTORS = ceil_div(GROUP, STEP);
  constexpr int THREADS_A_ROW = TILE_COLS / GROUP * TEAM, ROWS_AT_ONCE = TAIL_THREADS / THREADS_A_ROW;
  constexpr bool EVEN = TILE_ROWS % ROWS_AT_ONCE == 0;
  static_assert(TEAM <= 32 && ROWS_AT_ONCE > 0);

  int group = thread % THREADS_A_ROW / TEAM * GROUP, first = group + thread % TEAM * VECTOR;
  int end = least(group + GROUP, tile.cols);
  constexpr bool ALL_BUSY = Tile::IS_WHOLE && GROUP % STEP == 0 && TAIL_THREADS % THREADS_A_ROW == 0;
  bool busy = thread < ROWS_AT_ONCE * THREADS_A_ROW && first < end;
  int owned = ALL_BUSY ? VECTORS : busy ? ceil_div(end - first, STEP) : 0;
  // If the tile SWAPS, neighbouring groups take their vectors in different orders, and so from different banks.
  constexpr bool SWAPS = Tile::SWAPS && TILE_COLS > GROUP && GROUP % STEP == 0 && (VECTORS & (VECTORS - 1)) == 0;
  auto ahead = [&](int i) { return (SWAPS ? i ^ group / max(GROUP, 32) % VECTORS : i) * STEP; };
  auto col = [&](int i) { return tile.col + least(first + ahead(i), tile.cols - VECTOR); };

#define PRELOADED(chain)                                                                         \
  [&, operands = by_lane<VECTORS>([&](int i) { return preload_##chain<VECTOR>(args, col(i)); })] \
  (Vec<VECTOR> v, Index row, int i) { return chain(v, args, row, col(i), operands[i]); }
#if BRANCHES == 2
  auto first_side = PRELOADED(first_branch);
  auto second_side = PRELOADED(second_branch);
#endif
  auto before_groups = PRELOADED(after_product);
#if NORMALISE
  auto after_groups = PRELOADED(after_norm);
#endif
  await_tile();

  // A warp leaves as soon as its first row is past the end.
  int warp_row = thread / 32 * 32 / THREADS_A_ROW;
#pragma unroll 1
  for (int done = 0; done + warp_row < tile.rows; done += ROWS_AT_ONCE) {
    int r = done + thread / THREADS_A_ROW, count = r < tile.rows ? owned : 0;
    int reads = Tile::SPARE_SOURCE_ROWS && EVEN ? owned : count;
    Index row = tile.row + least(r, tile.rows - 1);
    auto sums = [&](int i, int branch) {
      return i < reads ? tile.vector<VECTOR>(r, Tile::start_of(branch) + first + ahead(i)) : Vec<VECTOR>{};
    };
    Vec<VECTOR> held[VECTORS];
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
      held[i] = sums(i, 0);
#if BRANCHES == 2
      auto times = [](Real a, Real b) { return a * b; };
      held[i] = each(times, first_side(held[i], row, i), second_side(sums(i, 1), row, i));
#endif
      held[i] = before_groups(held[i], row, i);
    }
#if NORMALISE
    auto one_by_one = [&](auto use) {
#pragma unroll
      for (int i = 0; i < VECTORS * VECTOR; ++i)
        if (GROUP % STEP == 0 || i / VECTOR < count) use(splat<1>(held[i / VECTOR][i % VECTOR]), 0);
    };
    auto values = group_of(Members{}, one_by_one, splat<1>(held[0][0]), GROUP);
    Normaliser normaliser = STATISTIC::of(values)[0].normaliser(args.eps);
#pragma unroll
    for (int i = 0; i < VECTORS; ++i)
      held[i] = after_groups(each([&](Real x) { return normaliser.APPLY(x); }, held[i]), row, i);
#endif
    Tile::order_operands();
#pragma unroll
    for (int i = 0; i < VECTORS; ++i)
      if (i < (Tile::SPARE_RESULT_ROWS && EVEN ? owned : count)) put(held[i], r, row, first, ahead(i));
  }
}
