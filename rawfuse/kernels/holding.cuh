// A thread's share of a group, kept on the chip between its one read and its write: IN_REGISTERS vectors in registers,
// and if SPARE names a type, the rest of its `held` vectors in shared memory as that type.

using Vector = Vec<VECTOR>;

struct Holding {
  int count;  // of vectors that are inside the group
  Vector registers[IN_REGISTERS];

#ifdef SPARE
  using Spare = Packed<VECTOR, SPARE>;

  DEV Spare& spare(int i) const {
    extern __shared__ Spare spares[];
    return spares[(i - IN_REGISTERS) * THREADS + threadIdx.x];
  }
#endif

  // `prepare` also gets the vectors past `count`, so that it needs no branch.
  template <int N, class Fetch, class Prepare> DEV void take(Vector (&into)[N], int from, Fetch fetch, Prepare prepare) {
#pragma unroll
    for (int i = 0; i < N; ++i) into[i] = from + i < count ? fetch(from + i) : Vector{};
#pragma unroll
    for (int i = 0; i < N; ++i) into[i] = prepare(into[i], from + i);
  }

  template <class Fetch, class Prepare> DEV void fill(Fetch fetch, Prepare prepare) {
#ifdef SPARE
    // Shared memory is filled through the registers, before they take their own share.
#pragma unroll 1
    for (int from = IN_REGISTERS; from < count; from += IN_REGISTERS) {
      take(registers, from, fetch, prepare);
#pragma unroll
      for (int i = 0; i < IN_REGISTERS; ++i)
        if (from + i < count) spare(from + i) = Spare::of(registers[i]);
    }
#endif
    take(registers, 0, fetch, prepare);
  }

  template <class Use> DEV void visit_spares(Use use) const {
#ifdef SPARE
#pragma unroll 4
    for (int i = IN_REGISTERS; i < count; ++i) use(spare(i).unpack(), i);
#endif
  }

  template <class Use> DEV void visit(Use use) const {
    first_of(registers, count)(use);
    visit_spares(use);
  }

  // Like `prepare`, `finish` also gets vectors past `count`.
  template <class Finish, class Put> DEV void drain(Finish finish, Put put) const {
#pragma unroll
    for (int i = 0; i < IN_REGISTERS; ++i) {
      Vector v = finish(registers[i], i);
      if (i < count) put(v, i);
    }
    visit_spares([&](Vector v, int i) { put(finish(v, i), i); });
  }
};
