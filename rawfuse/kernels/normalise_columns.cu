// result = after(normalise(before(source))), where groups lie side by side: the array is a run of slabs, each `length`
// rows by `cols` columns, and a group is `width` columns of a slab. Reads each value once.
//
// A block keeps a tile on the chip, and a thread `held` vectors of it, one under the other, MEMBERS rows apart. A tile
// has whole groups, or with EXCHANGE one of the `parts` of each: `col_parts` across, and the rest down.
// Where the tile is RAGGED, vectors stay aligned and hang over its edges. A thread's rows all have the same alignment.
#include "columns.cuh"
#include "exchange.cuh"
#include "holding.cuh"

constexpr int SLOTS = ceil_div(TILE_COLS + (RAGGED ? VECTOR - 1 : 0), VECTOR);
static_assert(MEMBERS * SLOTS <= THREADS);

// Each lane's normaliser. The tile has `groups` groups, from `first_group` on.
template <class Measured> DEV Vec<VECTOR, Normaliser> settle(const Args& args, Columns members, Measured measured,
                                                             Index first_group, int groups, Index part) {
#if EXCHANGE
  __shared__ Normaliser normalisers[GROUPS];
#pragma unroll
  for (int i = 0; i < VECTOR; ++i)
    if (members.leads(i)) post(args, measured[i], first_group + members.group(i), part);
  __syncthreads();  // or a thread that waits could hold up one of its warp that has yet to post
  by_crews([&](int group, bool live) {
    live &= group < groups;
    REDUCTION whole = collect<CREW>(args, first_group + group, live);
    if (!live || threadIdx.x % CREW != 0) return;
    normalisers[group] = whole.normaliser(args.eps);
    if (part == 0) track(args, whole, first_group + group);
  });
  __syncthreads();
  return by_lane<VECTOR>([&](int i) { return normalisers[members.group(i)]; });
#else
  return by_lane<VECTOR>([&](int i) {
    if (members.leads(i)) track(args, measured[i], first_group + members.group(i));
    return measured[i].normaliser(args.eps);
  });
#endif
}

DEV void normalise_tile(const Args& args, Index tile, Index part) {
  Index slab = tile / args.tiles_across, group = tile % args.tiles_across * GROUPS;
  int groups = least<Index>(args.groups_across - group, GROUPS);
  Index skipped = part % args.col_parts * TILE_COLS, left = group * args.width + skipped;
  int cols = least<Index>(groups * args.width - skipped, TILE_COLS);
  Index top = part / args.col_parts * args.held * MEMBERS, rows = least(args.length - top, args.held * MEMBERS);

  int member = threadIdx.x / SLOTS;
  Index corner = slab * args.length + top, first = corner + least<Index>(member, rows - 1);
  auto edge = result_at(args, first, left);
  Columns members = {member, int(threadIdx.x % SLOTS * VECTOR - (RAGGED ? size_t(edge) / sizeof *edge % VECTOR : 0)), cols};
  bool live = member < MEMBERS && member < rows && members.col < cols;

  Holding holding;
  holding.count = live ? ceil_div<Index>(rows - member, MEMBERS) : 0;
  Index col = left + (members.col < cols ? members.col : members.col - threadIdx.x % SLOTS * VECTOR);
  auto row = [&](int i) { return first + (i < holding.count ? i * MEMBERS : 0); };
  holding.fill([&](int i) { return source<VECTOR>(args, first + i * MEMBERS, col); },
               [&](Vector v, int i) { return before(v, args, row(i), col); });

  auto visit = [&](auto use) { holding.visit(use); };
  auto measured = REDUCTION::of(group_of(members, visit, holding.registers[0], rows * least(cols, GROUP_COLS)));
  auto normalisers = settle(args, members, measured, slab * args.groups_across + group, groups, part);

  auto finish = [&](Vector v, int i) {
    return after(each([](Real x, Normaliser normaliser) { return normaliser.APPLY(x); }, v, normalisers), args, row(i), col);
  };
  bool whole = !RAGGED || (members.inside(0) && members.inside(VECTOR - 1));
  holding.drain(finish, [&](Vector v, int i) {
    auto at = result_at(args, first + i * MEMBERS, col);
    if (whole) return store(at, v);
#pragma unroll
    for (int lane = 0; lane < VECTOR; ++lane)
      if (members.inside(lane)) store(at + lane, splat<1>(v[lane]));
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) normalise_columns(const __grid_constant__ Args args) {
  take_chunks(args, [&](Index chunk) {
    normalise_tile(args, EXCHANGE ? chunk / args.parts : chunk, EXCHANGE ? chunk % args.parts : 0);
  });
}
