// result = after(normalise(before(source))), where each row is a group of `length` values. Reads each value once:
// a TEAM of threads keeps a chunk on the chip, `held` vectors a thread, until the group's statistic is known.
// A chunk is a whole row, or with EXCHANGE a part of one.
#include "exchange.cuh"
#include "holding.cuh"
#include "row.cuh"

constexpr int STEP = TEAM * VECTOR;
static_assert(TEAM <= 32 || TEAM == THREADS);

// A team that is not `live` only keeps its warp's shuffles whole.
DEV void normalise_chunk(const Args& args, Index row, Index part, bool live) {
  Index member = threadIdx.x % TEAM, capacity = args.held * STEP;
  Body body = Body::of(result_at(args, row, 0), args.length);
  Index begin = body.begin + part * capacity, end = EXCHANGE ? least(begin + capacity, body.end) : body.end;
  Index first = begin + member * VECTOR;
  auto col = [&](int i) { return least<Index>(first + i * STEP, body.end - VECTOR); };

  // The loose values go to the last part, whose share of the body may be nothing.
  bool last_part = RAGGED && (!EXCHANGE || part == args.parts.value - 1);
  bool has_loose = live && last_part && body.loose(member) < args.length;
  Index loose_col = least(body.loose(member), args.length - 1);
  Vec<1> loose = has_loose ? source<1>(args, row, loose_col) : Vec<1>{};

  Holding holding;
  holding.count = live && first < end ? ceil_div<Index>(end - first, STEP) : 0;
  holding.fill([&](int i) { return source<VECTOR>(args, row, first + i * STEP); },
               [&](Vector v, int i) { return before(v, args, row, col(i)); });
  if (RAGGED) loose = before(loose, args, row, loose_col);
#if PREFETCH
  {
    Index ahead = row * args.parts.value + part + gridDim.x * (EXCHANGE ? 1 : 0) + args.ahead;
    Index at = ahead % args.parts * capacity + threadIdx.x * (128 / sizeof(*source_at(args, 0, 0)));
#pragma unroll
    for (int i = 0; i < PREFETCH; ++i, at += THREADS * (128 / sizeof(*source_at(args, 0, 0))))
      if (ahead < args.chunks && at < args.length) prefetch_to_l2(source_at(args, ahead / args.parts, at));
  }
#endif

  auto visit = [&](auto use) {
    holding.visit(use);
    if (has_loose) use(loose, 0);
  };
  Index size = end - begin + (last_part ? args.length - (body.end - body.begin) : 0);
  auto measured = REDUCTION::of(group_of(Along<TEAM>{}, visit, holding.registers[0], size))[0];
#if EXCHANGE
  if (member == 0) post(args, measured, row, part);
  REDUCTION whole = collect<TEAM>(args, row, true);
#else
  auto whole = measured;
#endif
  Normaliser normaliser = whole.normaliser(args.eps);
  if (live && member == 0 && part == 0) track(args, whole, row);

  auto finish = [&](auto v, Index col) { return after(each([&](Real x) { return normaliser.APPLY(x); }, v), args, row, col); };
  holding.drain([&](Vector v, int i) { return finish(v, col(i)); },
                [&](Vector v, int i) { store(result_at(args, row, first + i * STEP), v); });
  if (has_loose) store(result_at(args, row, loose_col), finish(loose, loose_col));
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) normalise_rows(const __grid_constant__ Args args) {
  take_chunks(args, [&](Index number) {
    Index team = number * (THREADS / TEAM) + threadIdx.x / TEAM, chunk = least(team, args.chunks - 1);
    normalise_chunk(args, EXCHANGE ? chunk / args.parts : chunk, EXCHANGE ? chunk % args.parts : 0, team == chunk);
  });
}
