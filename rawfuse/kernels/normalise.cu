// result = after(normalise(before(source))), where each row is a group of `length` values. Reads each value once:
// a TEAM of threads keeps a chunk on the chip, IN_REGISTERS + IN_SHARED vectors a thread, until the moments are known.
//
// By default a chunk is a whole group.
// EXCHANGE: the blocks that hold a group's chunks trade moments through global memory. The launch is cooperative and
//   chunks are taken in order, so those blocks are all running. `board` must start as all ones.
// GIVEN: a group outgrows the chip, and an earlier kernel has measured it.
#include "moments.cuh"

constexpr int HELD = IN_REGISTERS + IN_SHARED, STEP = TEAM * VECTOR, CHUNK = HELD * STEP;
using Members = Team<TEAM>;
using Vector = Vec<VECTOR>;
static_assert(TEAM <= 32 || TEAM == THREADS);

DEV Index chunk_length(const Args& args, Index part) { return least<Index>(args.length - part * CHUNK, CHUNK); }

#if EXCHANGE
// The board's first entry hands out chunks, and the others are their spreads. No half of a spread is all ones, since
// arithmetic never makes that NaN, so each half is its own flag and needs no fence.
DEV Moments exchange(const Args& args, Spread own, Index group, Index part) {
  volatile u64* board = reinterpret_cast<u64*>(args.board) + 2 * (1 + size_t(group) * args.parts.value);
  u64 halves[2];
  static_assert(sizeof own == sizeof halves && sizeof own == BOARD_ENTRY_BYTES);
  memcpy(halves, &own, sizeof own);
  if (threadIdx.x == 0) board[2 * part] = halves[0], board[2 * part + 1] = halves[1];

  Moments moments = Moments::none();
  for (Index other = threadIdx.x; other < args.parts.value; other += THREADS) {
    do halves[0] = board[2 * other], halves[1] = board[2 * other + 1];
    while (halves[0] == ~0ull || halves[1] == ~0ull);
    Spread spread;
    memcpy(&spread, halves, sizeof spread);
    moments = Moments::merge(moments, Moments::of(spread, chunk_length(args, other)));
  }
  return Members::reduce(moments, [](Moments a, Moments b) { return Moments::merge(a, b); });
}
#endif

// A team that is not `live` only keeps its warp's shuffles whole.
DEV void normalise_chunk(const Args& args, Index group, Index part, bool live) {
  extern __shared__ Vector spare[];
  Index length = chunk_length(args, part), own = threadIdx.x % TEAM * VECTOR, first = part * CHUNK + own;
  int count = live && own < length ? ceil_div<Index>(length - own, STEP) : 0;
  auto col = [&](int i) { return least<Index>(first + i * STEP, args.length - VECTOR); };
  auto shared = [&](int i) -> Vector& { return spare[(i - IN_REGISTERS) * THREADS + threadIdx.x]; };

  Vector held[IN_REGISTERS];
  auto fetch = [&](int from, int vectors) {
#pragma unroll
    for (int i = 0; i < vectors; ++i)
      held[i] = from + i < count ? source<VECTOR>(args, group, first + (from + i) * STEP) : Vector{};
#pragma unroll
    for (int i = 0; i < vectors; ++i) held[i] = before(held[i], args, group, col(from + i));
  };
  // Shared memory is filled through the registers, before they take their own share.
  if constexpr (IN_SHARED > 0) {
    constexpr int ROUNDS = ceil_div(IN_SHARED, IN_REGISTERS), AT_ONCE = ceil_div(IN_SHARED, ROUNDS ? ROUNDS : 1);
#pragma unroll 1
    for (int from = IN_REGISTERS; from < HELD; from += AT_ONCE) {
      fetch(from, AT_ONCE);
#pragma unroll
      for (int i = 0; i < AT_ONCE; ++i)
        if (from + i < HELD) shared(from + i) = held[i];
    }
  }
  fetch(0, IN_REGISTERS);

#if GIVEN
  Normaliser normaliser = {args.scale[group], args.centre[group], args.residue[group], args.gain[group]};
#else
  auto visit = [&](auto use) {
    first_of(held, count)(use);
    if constexpr (IN_SHARED > 0) {
#pragma unroll 8
      for (int i = IN_REGISTERS; i < count; ++i) use(shared(i));
    }
  };
  float per_value = 1.f / length;
  Spread spread = measure<Members, VECTOR>(visit, Members::first(held[0][0]), per_value);
#if EXCHANGE
  Normaliser normaliser = exchange(args, spread, group, part).normaliser(args.eps);
#else
  Normaliser normaliser = spread.normaliser(per_value, args.eps);
#endif
#endif

  float* result = args.result + size_t(group) * args.length + first;
  auto finish = [&](Vector v, int i) {
    v = after(each(normaliser, v), args, group, col(i));
    if (i < count) store(result + i * STEP, v);
  };
#pragma unroll
  for (int i = 0; i < IN_REGISTERS; ++i) finish(held[i], i);
#pragma unroll 4
  for (int i = IN_REGISTERS; i < HELD; ++i) finish(shared(i), i);
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) normalise(const __grid_constant__ Args args) {
#if EXCHANGE
  for (;;) {
    Index chunk = Members::first(threadIdx.x == 0 ? atomicAdd(reinterpret_cast<Index*>(args.board), 1) + 1 : 0);
    if (chunk >= args.chunks) return;
    normalise_chunk(args, chunk / args.parts, chunk % args.parts, true);
  }
#else
  Index team = Index(blockIdx.x) * (THREADS / TEAM) + threadIdx.x / TEAM, chunk = least(team, args.chunks - 1);
  normalise_chunk(args, GIVEN ? chunk / args.parts : chunk, GIVEN ? chunk % args.parts : 0, team == chunk);
#endif
}
