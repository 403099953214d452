// The HELD vectors that a thread of a norm keeps in registers. With AS_STORED they are aligned halves that no formula
// comes before, and stay packed, so that twice as many fit.

using Vector = Vec<VECTOR>;

struct Held {
  using Kept = Packed<VECTOR, KEPT>;
  static constexpr int AT_ONCE = least(16 / VECTOR, HELD);
  Kept kept[HELD];

  DEV Vector operator[](int i) const {
    return (AS_STORED ? Kept{each([](u32 word) { return afresh(word); }, kept[i].words)} : kept[i]).unpack();
  }

  // Every vector needs a valid row and column, because with no branches all the loads start before one is used.
  template <class Chunk> DEV void read(const Args& args, const Chunk& chunk) {
#if AS_STORED
#pragma unroll
    for (int i = 0; i < HELD; ++i) kept[i] = load_packed<VECTOR>(source_at(args, chunk.row(i), chunk.col(i)));
#else
    Vector loaded[HELD];
#pragma unroll
    for (int i = 0; i < HELD; ++i) loaded[i] = source<VECTOR>(args, chunk.row(i), chunk.col(i));
#pragma unroll
    for (int i = 0; i < HELD; ++i) kept[i] = Kept::of(before(loaded[i], args, chunk.row(i), chunk.col(i)));
#endif
  }

  // Hands `put` what `finish` makes of each of the first `count`. A few are finished at once, past `count` if need be:
  // enough for their operands' loads to overlap, and not so many that they spill.
  template <class Finish, class Put> DEV void drain(int count, Finish finish, Put put) const {
#pragma unroll
    for (int done = 0; done < HELD; done += AT_ONCE) {
      if (done >= count) return;
      Vector finished[AT_ONCE];
#pragma unroll
      for (int i = done; i < least(done + AT_ONCE, HELD); ++i) finished[i - done] = finish((*this)[i], i);
#pragma unroll
      for (int i = done; i < least(done + AT_ONCE, HELD); ++i)
        if (i < count) put(finished[i - done], i);
    }
  }

  // With a block's vectors in shared memory.
  DEV void swap(Kept* parked) {
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
      Kept &place = parked[i * THREADS + threadIdx.x], earlier = place;
      place = kept[i], kept[i] = earlier;
    }
  }
};
