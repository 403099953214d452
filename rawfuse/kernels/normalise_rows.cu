// A norm (normalise.cuh) whose groups are rows of `length` values. A TEAM of threads takes a row or one of its
// `parts`, `held` vectors a thread.
#include "normalise.cuh"
#include "row.cuh"

constexpr int STEP = TEAM * VECTOR;
static_assert(TEAM <= 32 || TEAM == THREADS);

struct RowChunk {
  static constexpr int LANES = 1, MOST_GROUPS = 1, groups = 1;
  const Args& args;
  Index first_group, part, member = threadIdx.x % TEAM;
  bool live;  // or else the team only keeps its warp's shuffles whole
  Body body;
  Index first, size, loose_col;
  int count;  // of this thread's vectors
  bool has_loose;

  DEV RowChunk(const Args& args, Index number) : args(args) {
    Index team = number * (THREADS / TEAM) + threadIdx.x / TEAM, chunk = least(team, args.chunks - 1);
    live = TEAM == THREADS || team == chunk;
    first_group = IN_PARTS ? chunk / args.parts : chunk, part = IN_PARTS ? chunk % args.parts : 0;
    body = Body::of(result_at(args, first_group, 0), args.length);
    Index begin = body.begin + part * args.held * STEP;
    Index end = IN_PARTS ? least(begin + args.held * STEP, body.end) : body.end;
    first = begin + member * VECTOR;
    count = live && first < end ? ceil_div<Index>(end - first, STEP) : 0;

    // The loose values go to the last part, whose share of the body may be nothing.
    bool takes_loose = RAGGED && (!IN_PARTS || part == args.parts.value - 1);
    size = end - begin + (takes_loose ? args.length - (body.end - body.begin) : 0);
    loose_col = body.loose(member);
    has_loose = live && takes_loose && loose_col < args.length;
  }

  DEV int group(int) const { return 0; }
  DEV bool leads(int) const { return live && member == 0; }

  // Formulas also run on the vectors past `count`, at a valid column, so that they need no branch.
  DEV Index col(int i) const { return i < count ? first + i * STEP : body.begin; }
  DEV Vec<1> loose() const { return before(source<1>(args, first_group, loose_col), args, first_group, loose_col); }

  DEV auto read(Vector (&held)[HELD]) const {
#pragma unroll
    for (int i = 0; i < HELD; ++i) held[i] = i < count ? source<VECTOR>(args, first_group, first + i * STEP) : Vector{};
    Vec<1> extra = has_loose ? loose() : Vec<1>{};
#pragma unroll
    for (int i = 0; i < HELD; ++i) held[i] = before(held[i], args, first_group, col(i));
    auto visit = [&](auto use) {
      first_of(held, count)(use);
      if (has_loose) use(extra, 0);
    };
    return REDUCTION::of(group_of(Along<TEAM>{}, visit, held[0], size));
  }

  DEV void write(const Vector (&held)[HELD], Vec<1, Normaliser> normaliser) const {
    auto finish = [&](auto v, Index col) {
      return after(each([&](Real x) { return normaliser[0].APPLY(x); }, v), args, first_group, col);
    };
#pragma unroll
    for (int i = 0; i < HELD; ++i)
      if (i < count) store(result_at(args, first_group, first + i * STEP), finish(held[i], first + i * STEP));
    if (has_loose) store(result_at(args, first_group, loose_col), finish(loose(), loose_col));
  }
};

extern "C" __global__ void NORMALISE_BOUNDS normalise_rows(const __grid_constant__ Args args) {
  normalise<RowChunk>(args);
}
