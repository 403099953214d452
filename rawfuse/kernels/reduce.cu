// Reduces `length` values into each of `outputs` results, with a TEAM of threads for each chunk of `chunk_length`.
//
// ALONG: the reduced values are neighbours in memory. They are the columns, and a team's members are neighbours too.
// Otherwise the outputs are the columns: a thread takes VECTOR of them, and its neighbours are in other teams.
//
// TO_PARTIALS leaves one partial result a chunk, as [chunk][output]. FROM_PARTIALS finishes those, or a product's.
#include "reductions.cuh"

constexpr int TEAMS = THREADS / TEAM;
constexpr int OUTPUTS_EACH = ALONG ? 1 : VECTOR, VALUES_EACH = ALONG ? VECTOR : 1;
constexpr int STEP = TEAM * VALUES_EACH;
using Members = Team<TEAM, ALONG ? 1 : TEAMS>;
static_assert(!ALONG || TEAM <= 32 || TEAM == THREADS);
static_assert(sizeof(REDUCTION) == PARTIAL_BYTES);

// Merges this thread's share of [at, end) into its results.
DEV void gather(const Args& args, Index output, Index at, Index end, REDUCTION (&results)[OUTPUTS_EACH]) {
#if FROM_PARTIALS
  const REDUCTION* partials = reinterpret_cast<const REDUCTION*>(args.partials);
#pragma unroll 4
  for (; at < end; at += STEP) results[0] = REDUCTION::merge(results[0], partials[size_t(at) * args.outputs + output]);
#else
  for (; at < end; at += BATCH * STEP) {
    auto position = [&](int i) { return least<Index>(at + i * STEP, end - VALUES_EACH); };
    auto row = [&](int i) { return ALONG ? output : position(i); };
    auto col = [&](int i) { return ALONG ? position(i) : output; };
    Vec<VECTOR> held[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) held[i] = source<VECTOR>(args, row(i), col(i));
#pragma unroll
    for (int i = 0; i < BATCH; ++i) held[i] = before(held[i], args, row(i), col(i));

    int count = least<Index>(ceil_div<Index>(end - at, STEP), BATCH);
#if ALONG
    results[0] = REDUCTION::merge(results[0], REDUCTION::of(held, count));
#else
#pragma unroll
    for (int lane = 0; lane < VECTOR; ++lane) {
      Vec<1> column[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) column[i][0] = held[i][lane];
      results[lane] = REDUCTION::merge(results[lane], REDUCTION::of(column, count));
    }
#endif
  }
#endif
}

DEV void deliver(const Args& args, REDUCTION result, Index chunk, Index output) {
#if TO_PARTIALS
  reinterpret_cast<REDUCTION*>(args.partials)[size_t(chunk) * args.outputs + output] = result;
#elif TO_NORMALISERS
  Normaliser normaliser = result.normaliser(args.eps);
  args.scale[output] = normaliser.scale, args.centre[output] = normaliser.centre;
  args.residue[output] = normaliser.residue, args.gain[output] = normaliser.gain;
#if TRACK
  // Each channel counts batches for itself: one shared count would change while other blocks read it.
  long long batches = ++reinterpret_cast<long long*>(args.batches)[output];
  double share = args.momentum < 0 ? 1.0 / batches : args.momentum;
  double unbiased = result.variance() * result.count / (result.count - 1);
  args.running_mean[output] = (1 - share) * args.running_mean[output] + share * result.mean();
  args.running_var[output] = (1 - share) * args.running_var[output] + share * unbiased;
#endif
#else
  store(args.result + output, after(Vec<1>{result.value()}, args, 0, output));
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS) reduce(const __grid_constant__ Args args) {
  int member = ALONG ? threadIdx.x % TEAM : threadIdx.x / TEAMS;
  Index team = Index(blockIdx.x) * TEAMS + (ALONG ? threadIdx.x / TEAM : threadIdx.x % TEAMS);
  Index chunk = team / args.teams_per_chunk, output = team % args.teams_per_chunk * OUTPUTS_EACH;
  bool live = chunk < args.chunks;

  REDUCTION results[OUTPUTS_EACH];
#pragma unroll
  for (REDUCTION& result : results) result = REDUCTION::none();
  if (live) {
    Index begin = chunk * args.chunk_length;
    gather(args, output, begin + member * VALUES_EACH, least(begin + args.chunk_length, args.length), results);
  }
#pragma unroll
  for (int i = 0; i < OUTPUTS_EACH; ++i) {
    REDUCTION result = Members::reduce(results[i], [](REDUCTION a, REDUCTION b) { return REDUCTION::merge(a, b); });
    if (live && member == 0) deliver(args, result, chunk, output + i);
  }
}
