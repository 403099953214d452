// Reduces `length` values into each of `outputs` results, with a TEAM of threads for each chunk of `chunk_length`.
//
// ALONG: the reduced values are neighbours in memory. They are the columns, and a team's members are neighbours too.
// Otherwise the outputs are the columns, and each `length` rows are reduced. A thread takes VECTOR columns, and its
// neighbours are in other teams. With OVERLAP there is no whole number of vectors, and the last starts early.
#include "ending.cuh"
#include "row.cuh"

constexpr int TEAMS = THREADS / TEAM;
constexpr int OUTPUTS_EACH = ALONG ? 1 : VECTOR, VALUES_EACH = ALONG ? VECTOR : 1;
constexpr int STEP = TEAM * VALUES_EACH;
using Results = Vec<OUTPUTS_EACH, REDUCTION>;
static_assert(!ALONG || TEAM <= 32 || TEAM == THREADS);

// Merges in the first `count` of N vectors, which are STEP apart from `at` on. A position past `last` reads `last`.
template <int V, int N>
DEV Results gather(const Args& args, Results results, Index row, Index col, Index at, Index last) {
  int count = least<Index>((last - at) / STEP + 1, N);
  auto position = [&](int i) { return least<Index>(at + i * STEP, last); };
  auto row_of = [&](int i) { return ALONG ? row : row + position(i); };
  auto col_of = [&](int i) { return ALONG ? position(i) : col; };
  Vec<V> held[N];
#pragma unroll
  for (int i = 0; i < N; ++i) held[i] = source<V>(args, row_of(i), col_of(i));
#pragma unroll
  for (int i = 0; i < N; ++i) held[i] = before(held[i], args, row_of(i), col_of(i));
#if ALONG
  return including(results, group_of(Along<1>{}, first_of<N>(held, count, at, STEP), held[0], count * V));
#else
  return including(results, group_of(Alone<V>{}, first_of<N>(held, count, at, STEP), held[0], count));
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS) reduce(const __grid_constant__ Args args) {
  follow_earlier_kernels();
  int member = ALONG ? threadIdx.x % TEAM : threadIdx.x / TEAMS;
  Index team = Index(blockIdx.x) * TEAMS + (ALONG ? threadIdx.x / TEAM : threadIdx.x % TEAMS);
  Index chunk = team / args.teams_per_chunk, line = team % args.teams_per_chunk;
  bool live = chunk < args.chunks;
#if ALONG
  Index row = line, col = 0, output = line, repeated = 0;
  Body body = Body::of(source_at(args, row, 0), args.length);
#else
  Index outer = line / args.vectors_across, unclamped = line % args.vectors_across * VECTOR;
  Index row = outer * args.length, col = least(unclamped, args.cols - VECTOR);
  Index output = outer * args.cols + col, repeated = unclamped - col;
  Body body = {0, args.length};
#endif

  Results results = splat<OUTPUTS_EACH>(REDUCTION::none());
  if (live) {
    Index begin = body.begin + chunk * args.chunk_length, end = least(begin + args.chunk_length, body.end);
#if RAGGED
    if (Index loose = body.loose(member); chunk == 0 && loose < args.length)
      results = gather<1, 1>(args, results, row, col, loose, loose);
#endif
    for (Index at = begin + member * VALUES_EACH; at < end; at += BATCH * STEP)
      results = gather<VECTOR, BATCH>(args, results, row, col, at, end - VALUES_EACH);
  }
  results = Team<TEAM, ALONG ? 1 : TEAMS>::reduce(results, [](Results a, Results b) {
    return each([](REDUCTION a, REDUCTION b) { return REDUCTION::merge(a, b); }, a, b);
  });

  if (!live || member != 0) return;
  if constexpr (OVERLAP) {
#pragma unroll
    for (int i = 0; i < OUTPUTS_EACH; ++i)
      if (i >= repeated) deliver(args, splat<1>(results[i]), chunk, output + i);
  } else {
    deliver(args, results, chunk, output);
  }
}
