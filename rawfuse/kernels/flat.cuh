// Walks an array in the order of its memory. A band is up to BATCH rows of `period` values, and a thread takes the
// vector at `col` in each. A value's index is row + col, where `row` is the index of the row's first value. Operands
// that repeat with the period depend on `col` alone, so a thread loads them once.

struct Band {
  Index begin, end, period, col;

  // put(change(get(...))) on each of this thread's vectors. `get` learns the width from its first argument.
  template <class Get, class Change, class Put> DEV void copy(Get get, Change change, Put put) const {
    Index whole = end / VECTOR * VECTOR;
    if (col < period && begin + col < whole) {
      auto inside = [&](int i) { return begin + i * period + col < whole; };
      // Reading the first vector again, unlike a branch, lets all the loads start before one is used.
      auto row = [&](int i) { return inside(i) ? begin + i * period : begin; };
      Vec<VECTOR> held[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) held[i] = get(Vec<VECTOR>{}, row(i), col);
#pragma unroll
      for (int i = 0; i < BATCH; ++i) held[i] = change(held[i], row(i), col);
#pragma unroll
      for (int i = 0; i < BATCH; ++i)
        if (inside(i)) put(held[i], row(i) + col);
    }
    // Only the array's last band can end between vectors.
    if (Index at = whole + col / VECTOR; at < end) put(change(get(Vec<1>{}, 0, at), 0, at), at);
  }
};
