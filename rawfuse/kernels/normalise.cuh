// result = after(normalise(before(source))), reading each value once. A chunk of the array goes into registers, HELD
// vectors a thread, and stays on the chip until the statistics of its groups are known. A Chunk has
//   first_group, groups, part   which groups it has, and which part of each
//   group(lane), leads(lane)    which of those a lane is in, and whether this thread speaks for it
//   read(held)                  loads the values, and gives each lane's statistic
//   write(held, normalisers)    stores the results
#include "tracking.cuh"
#if EXCHANGE
#include "exchange.cuh"
#elif CLUSTER
#include "cluster.cuh"
#endif

using Vector = Vec<VECTOR>;

constexpr bool IN_PARTS = EXCHANGE || CLUSTER;

#if CLUSTER
#define NORMALISE_BOUNDS __launch_bounds__(THREADS, RESIDENT) __cluster_dims__(CLUSTER)
#else
#define NORMALISE_BOUNDS __launch_bounds__(THREADS, RESIDENT)
#endif

#if !EXCHANGE && !CLUSTER
template <class Chunk> DEV void normalise(const Args& args) {
  Vector held[HELD];
  Chunk chunk(args, blockIdx.x);
  auto measured = chunk.read(held);
  chunk.write(held, by_lane<Chunk::LANES>([&](int i) {
    if (chunk.leads(i)) track(args, measured[i], chunk.first_group + chunk.group(i));
    return measured[i].normaliser(args.eps);
  }));
}
#elif CLUSTER
// A group is in a few chunks, which are a cluster. Each block merges all their partial results for itself.
template <class Chunk> DEV void normalise(const Args& args) {
  constexpr int SETTLERS = CLUSTER > 4 ? 8 : CLUSTER > 2 ? 4 : 2;
  __shared__ REDUCTION partials[Chunk::MOST_GROUPS];
  __shared__ Normaliser normalisers[Chunk::MOST_GROUPS];
  Vector held[HELD];
  Chunk chunk(args, blockIdx.x);
  auto measured = chunk.read(held);
#pragma unroll
  for (int i = 0; i < Chunk::LANES; ++i)
    if (chunk.leads(i)) partials[chunk.group(i)] = measured[i];
  __syncwarp();
  arrive_at_cluster(), wait_for_cluster();

  u32 member = threadIdx.x % SETTLERS;
  for (Index done = threadIdx.x / 32 * 32 / SETTLERS; done < chunk.groups; done += THREADS / SETTLERS) {
    Index group = done + threadIdx.x % 32 / SETTLERS;
    bool live = group < chunk.groups;
    REDUCTION total = live && member < CLUSTER ? of_block(member, partials[group]) : REDUCTION::none();
    total = Team<SETTLERS>::merge(total);
    if (!live || member != 0) continue;
    normalisers[group] = total.normaliser(args.eps);
    if (chunk.part == 0) track(args, total, chunk.first_group + group);
  }
  __syncthreads();
  arrive_at_cluster();
  chunk.write(held, by_lane<Chunk::LANES>([&](int i) { return normalisers[chunk.group(i)]; }));
  wait_for_cluster();  // others may still be reading this block's memory
}
#else
// A group is in many chunks. Rather than wait for the others, a block parks its chunk in shared memory, as SPARE
// values, and reads DEPTH more before it writes that one. Chunks are taken in order, and a block posts each before it
// waits for anything, so every group is completed as long as all blocks are running: the launch is cooperative.
template <class Chunk> DEV void normalise(const Args& args) {
  using Spare = Packed<VECTOR, SPARE>;
  extern __shared__ Spare spares[];
  __shared__ Normaliser normalisers[Chunk::MOST_GROUPS];
  Board board = {args};
  Vector held[HELD] = {};
  Vec<DEPTH, Index> parked = splat<DEPTH>(args.chunks);  // oldest first; any number from `chunks` on is no chunk

  Index taken = board.take();
  for (u32 slot = 0;; slot = (slot + 1) % DEPTH) {
    Index newest = first_of_block(taken), oldest = parked[0];
    if (newest < args.chunks) {
      Chunk chunk(args, newest);
      auto measured = chunk.read(held);
#pragma unroll
      for (int i = 0; i < Chunk::LANES; ++i)
        if (chunk.leads(i)) post<REDUCTION>(board.partial(chunk.first_group + chunk.group(i), chunk.part), measured[i]);
      __syncwarp();  // or a thread that waits could hold up one that has yet to post
      board.settle(chunk.first_group, chunk.groups, chunk.part);
    }

    bool any_left = newest < args.chunks;
#pragma unroll
    for (int i = 0; i < DEPTH; ++i) any_left |= parked[i] < args.chunks, parked[i] = i + 1 < DEPTH ? parked[i + 1] : newest;
    if (!any_left) return;
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
      Spare &spare = spares[(slot * HELD + i) * THREADS + threadIdx.x], earlier = spare;
      spare = Spare::of(held[i]), held[i] = earlier.unpack();
    }

    if (oldest >= args.chunks) {
      taken = board.take();
      continue;
    }
    Chunk chunk(args, oldest);
    for (Index i = threadIdx.x; i < chunk.groups; i += THREADS) normalisers[i] = await(board.normaliser(chunk.first_group + i));
    __syncthreads();
    taken = board.take();
    chunk.write(held, by_lane<Chunk::LANES>([&](int i) { return normalisers[chunk.group(i)]; }));
  }
}
#endif
