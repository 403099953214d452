// Reduces or, with NORMALISE, normalises groups too short to be loaded as vectors.
//
// The array is a run of slabs, each `length` rows by `inner` columns, and each column of a slab is a group. A block
// copies a `span` of whole slabs to shared memory as flat vectors, and there a TEAM of threads takes each group, PIECES
// times PIECE values a thread. A norm's results leave the same way.
#include "flat.cuh"
#include "tracking.cuh"
#if !NORMALISE
#include "ending.cuh"
#endif

constexpr int TEAMS = THREADS / TEAM, STEP = TEAM * PIECE, UNROLL = PIECES * PIECE <= 8 ? 2 : 1;
static_assert(TEAM <= 32);

extern "C" __global__ void __launch_bounds__(THREADS, 768 / THREADS) staged(const __grid_constant__ Args args) {
  __shared__ Vec<VECTOR> vectors[THREADS * BATCH];
  follow_earlier_kernels();
  auto staged = [&](auto like, Index at) -> auto& { return *reinterpret_cast<decltype(like)*>(vectors->lanes + at); };
  Index first = blockIdx.x * args.span, size = least(args.size - first, args.span);
  Index first_group = blockIdx.x * args.groups_per_span;
  Index groups = least(args.outputs - first_group, args.groups_per_span);

  Band band = {first, first + size, args.period, threadIdx.x * VECTOR};
  band.copy([&](auto like, Index row, Index col) { return source<like.LANES>(args, row, col); },
            [&](auto v, Index row, Index col) { return before(v, args, row, col); },
            [&](auto v, Index at) { staged(v, at - first) = v; });
  __syncthreads();

  Index own = threadIdx.x % TEAM * PIECE, stride = ONE_COLUMN ? 1 : args.inner.value;
  // Only a thread's last piece can be past the group's end.
  int count = PIECES - (TEAM > 1 && own + (PIECES - 1) * STEP >= args.length);
#pragma unroll UNROLL
  for (Index done = threadIdx.x / 32 * 32 / TEAM; done < groups; done += TEAMS) {
    Index team = done + threadIdx.x % 32 / TEAM, group = least(team, groups - 1);
    Index top = ONE_COLUMN ? group * args.length : group / args.inner * args.length * stride + group % args.inner;
    auto piece = [&](int i) -> auto& { return staged(Vec<PIECE>{}, top + (own + i * STEP) * stride); };
    Vec<PIECE> held[PIECES];
#pragma unroll
    for (int i = 0; i < PIECES; ++i) held[i] = i < count && team == group ? piece(i) : Vec<PIECE>{};
    auto visit = first_of<PIECES>(held, count, own, STEP);
    auto result = REDUCTION::of(group_of(Along<TEAM>{}, visit, held[0], args.length));
    if (team != group) continue;
#if NORMALISE
    Normaliser normaliser = result[0].normaliser(args.eps);
#pragma unroll
    for (int i = 0; i < PIECES; ++i)
      if (i < count) piece(i) = each([&](Real x) { return normaliser.APPLY(x); }, held[i]);
    if (own == 0) track(args, result[0], first_group + group);
#else
    if (own == 0) deliver(args, result, 0, first_group + group);
#endif
  }

#if NORMALISE
  __syncthreads();
  band.copy([&](auto like, Index row, Index col) { return staged(like, row + col - first); },
            [&](auto v, Index row, Index col) { return after(v, args, row, col); },
            [&](auto v, Index at) { store(args.result + at, v); });
#endif
}
