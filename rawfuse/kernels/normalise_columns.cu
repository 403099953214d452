// A norm (normalise.cuh) whose groups lie side by side: the array is a run of slabs, each of `length` rows, and a group
// is `width` columns of a slab.
//
// A block takes a tile, and a thread `held` vectors of it, one under the other, MEMBERS rows apart. A tile has whole
// groups, or one of the `parts` of each: `col_parts` across, and the rest down.
// Where the tile is RAGGED, vectors stay aligned and hang over its edges. A thread's rows all have the same alignment.
#include "columns.cuh"
#include "normalise.cuh"

constexpr int SLOTS = ceil_div(TILE_COLS + (RAGGED ? VECTOR - 1 : 0), VECTOR);
constexpr bool IN_PARTS = EXCHANGE || GIVEN;
static_assert(MEMBERS * SLOTS <= THREADS);

struct ColumnChunk : Columns {
  static constexpr int MOST_GROUPS = GROUPS;
  const Args& args;
  Index first_group, groups, part;
  Index first_row, first_col, rows;
  int count;  // of this thread's vectors

  DEV ColumnChunk(const Args& args, Index number) : args(args) {
    Index tile = IN_PARTS ? number / args.parts : number, slab = tile / args.tiles_across;
    Index leftmost = tile % args.tiles_across * GROUPS;
    first_group = slab * args.groups_across + leftmost, groups = least<Index>(args.groups_across - leftmost, GROUPS);
    part = IN_PARTS ? number % args.parts : 0;

    Index skipped = part % args.col_parts * TILE_COLS, left = leftmost * args.width + skipped;
    Index top = part / args.col_parts * args.held * MEMBERS;
    cols = least<Index>(groups * args.width - skipped, TILE_COLS);
    rows = least(args.length - top, args.held * MEMBERS);
    member = threadIdx.x / SLOTS;
    first_row = slab * args.length + top + least<Index>(member, rows - 1);

    auto edge = result_at(args, first_row, left);
    int overhang = RAGGED ? size_t(edge) / sizeof *edge % VECTOR : 0;
    tile_col = threadIdx.x % SLOTS * VECTOR - overhang;
    count = member < MEMBERS && member < rows && tile_col < cols ? ceil_div<Index>(rows - member, MEMBERS) : 0;
    first_col = left + (tile_col < cols ? tile_col : -overhang);
  }

  DEV Index row(int i) const { return first_row + (i < count ? i * MEMBERS : 0); }
  DEV Index col(int) const { return first_col; }

  DEV auto measure(const Held& held) const {
    auto visit = first_of<HELD>(held, count);
    return REDUCTION::of(group_of(Columns(*this), visit, held[0], rows * least(cols, GROUP_COLS)));
  }

  DEV void write(const Held& held, Vec<VECTOR, Normaliser> normalisers) const {
    Index top = first_row + afresh(0);
    auto finish = [&](Vector v, int i) {
      v = each([](Real x, Normaliser normaliser) { return normaliser.APPLY(x); }, v, normalisers);
      return after(v, args, top + (i < count ? i * MEMBERS : 0), first_col);
    };
    bool whole = !RAGGED || (inside(0) && inside(VECTOR - 1));
    held.drain(count, finish, [&](Vector v, int i) {
      auto at = result_at(args, top + i * MEMBERS, first_col);
      if (whole) store(at, v);
#pragma unroll
      for (int lane = 0; lane < VECTOR; ++lane)
        if (!whole && inside(lane)) store(at + lane, splat<1>(v[lane]));
    });
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) normalise_columns(const __grid_constant__ Args args) {
  follow_earlier_kernels();
  normalise<ColumnChunk>(args);
}
