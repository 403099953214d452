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
    Index own = EXCHANGE ? number / args.parts : number * (THREADS / TEAM) + threadIdx.x / TEAM;
    live = own < args.groups, first_group = least(own, args.groups - 1), part = EXCHANGE ? number % args.parts : 0;
    body = Body::of(result_at(args, first_group, 0), args.length);
    Index begin = body.begin + part * args.held * STEP;
    Index end = EXCHANGE ? least(begin + args.held * STEP, body.end) : body.end;
    first = begin + member * VECTOR;
    count = live && first < end ? ceil_div<Index>(end - first, STEP) : 0;

    // The loose values go to the last part, whose share of the body may be nothing.
    bool takes_loose = RAGGED && (!EXCHANGE || part == args.parts.value - 1);
    size = end - begin + (takes_loose ? args.length - (body.end - body.begin) : 0);
    loose_col = body.loose(member);
    has_loose = live && takes_loose && loose_col < args.length;
  }

  DEV int group(int) const { return 0; }
  DEV bool leads(int) const { return live && member == 0; }

  DEV Index row(int) const { return first_group; }
  DEV Index col(int i) const { return least<Index>(first + i * STEP, body.end - VECTOR); }
  DEV Vec<1> loose() const { return before(source<1>(args, first_group, loose_col), args, first_group, loose_col); }

  DEV auto measure(const Held& held) const {
    Vec<1> extra = has_loose ? loose() : Vec<1>{};
    auto visit = [&](auto use) {
      first_of<HELD>(held, count)(use);
      if (has_loose) use(extra, 0);
    };
    return REDUCTION::of(group_of(Along<TEAM>{}, visit, held[0], size));
  }

  DEV void write(const Held& held, Vec<1, Normaliser> normaliser) const {
    Index again = first + afresh(0);
    auto col = [&](int i) { return least<Index>(again + i * STEP, body.end - VECTOR); };
    auto finish = [&](auto v, Index col) {
      return after(each([&](Real x) { return normaliser[0].APPLY(x); }, v), args, first_group, col);
    };
    held.drain(count, [&](Vector v, int i) { return finish(v, col(i)); },
               [&](Vector v, int i) { store(result_at(args, first_group, col(i)), v); });
    if (has_loose) store(result_at(args, first_group, loose_col), finish(loose(), loose_col));
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) normalise_rows(const __grid_constant__ Args args) {
  follow_earlier_kernels();
  normalise<RowChunk>(args);
}
