// result = after(normalise(before(source))). A chunk of the array goes into registers (held.cuh), and stays on the
// chip until the statistics of its groups are known. A Chunk has
//   first_group, groups, part   which groups it has, and which part of each
//   group(lane), leads(lane)    which of those a lane is in, and whether this thread speaks for it
//   row(i), col(i)              where this thread's vectors are
//   measure(held)               gives each lane's statistic
//   write(held, normalisers)    stores the results
#include "held.cuh"
#include "tracking.cuh"
#if EXCHANGE
#include "exchange.cuh"
#endif

#if GIVEN
// Groups outgrow the chip, and an earlier kernel has measured them.
template <class Chunk> DEV void normalise(const Args& args) {
  Chunk chunk(args, blockIdx.x);
  Held held;
  held.read(args, chunk);
  chunk.write(held, by_lane<Chunk::LANES>([&](int i) {
    auto field = [&](const Real* fields) { return value_at(fields, chunk.first_group + chunk.group(i)); };
    return Normaliser{field(args.scale), field(args.centre), field(args.gain), field(args.offset)};
  }));
}

#elif !EXCHANGE
// A chunk has whole groups.
template <class Chunk> DEV void normalise(const Args& args) {
  Chunk chunk(args, blockIdx.x);
  Held held;
  held.read(args, chunk);
  auto measured = chunk.measure(held);
  chunk.write(held, each([&](auto statistic) { return statistic.normaliser(args.eps); }, measured));
#pragma unroll
  for (int i = 0; i < Chunk::LANES; ++i)
    if (chunk.leads(i)) track(args, measured[i], chunk.first_group + chunk.group(i));
}

#else
// A group is in several chunks. Rather than wait for the others, a block parks its chunk in shared memory, and reads
// DEPTH more before it writes that one.
//
// No block waits for ever, as long as all are running, which a cooperative launch ensures. Chunks are taken in order,
// and posted before any wait. Publishing can wait for chunks that are yet to be taken, so it comes before taking one.
template <class Chunk> DEV void normalise(const Args& args) {
  extern __shared__ Held::Kept parking[];
  __shared__ Normaliser normalisers[Chunk::MOST_GROUPS];
  Board board = {args};
  Held held = {};
  Vec<DEPTH, Index> parked = splat<DEPTH>(args.chunks);  // oldest first; any number from `chunks` on is no chunk

  Index taken = blockIdx.x;
  for (u32 slot = 0;; slot = (slot + 1) % DEPTH) {
    Index newest = first_of_block(taken), oldest = parked[0];
    bool any_left = newest < args.chunks;
#pragma unroll
    for (int i = 0; i < DEPTH; ++i) {
      any_left |= parked[i] < args.chunks;
      parked[i] = i + 1 < DEPTH ? parked[i + 1] : newest;
    }
    if (!any_left) return;

    // The oldest chunk's Normalisers are usually posted by now, and then they arrive while the newest is read.
    Entry<Normaliser> early = {};
    if (Chunk chunk(args, oldest); oldest < args.chunks && threadIdx.x < chunk.groups)
      early.peek(board.normaliser(chunk.first_group + threadIdx.x));

    bool publishes = false;
    if (newest < args.chunks) {
      Chunk chunk(args, newest);
      held.read(args, chunk);
      auto measured = chunk.measure(held);
#pragma unroll
      for (int i = 0; i < Chunk::LANES; ++i)
        if (chunk.leads(i)) board.post(chunk, chunk.group(i), measured[i]);
      __syncwarp();  // or a thread that waits could hold up one that has yet to post
      publishes = board.publishes(chunk);
      // Publishing is best left until the other parts are in, but not if this block is about to wait for it.
      if (publishes && oldest / args.parts == newest / args.parts) board.publish(chunk), publishes = false;
    }

    if (oldest < args.chunks) {
      Chunk chunk(args, oldest);
      for (Index i = threadIdx.x; i < chunk.groups; i += THREADS, early.forget())
        normalisers[i] = early.await(board.normaliser(chunk.first_group + i));
      __syncthreads();
    }
    if (!publishes && newest < args.chunks) taken = board.take();
    held.swap(parking + slot * HELD * THREADS);
    if (oldest < args.chunks) {
      Chunk chunk(args, oldest);
      chunk.write(held, by_lane<Chunk::LANES>([&](int i) { return normalisers[chunk.group(i)]; }));
    }
    if (publishes) {
      board.publish(Chunk(args, newest));
      __syncthreads();
      taken = board.take();
    }
  }
}
#endif
