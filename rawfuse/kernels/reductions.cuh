// A reduction is a struct that holds a partial result, with
//   none()               the result of no values
//   of(vectors, count)   the result of the first `count` vectors, at least one
//   merge(a, b)          two results as one
//   value()              the answer, where that is one number
#include "moments.cuh"

struct Minimum {
  float smallest;

  static DEV Minimum none() { return {INFINITE}; }

  // Keeps NaN on purpose, as NumPy does. fminf would drop it.
  static DEV Minimum merge(Minimum a, Minimum b) { return a.smallest < b.smallest || isnan(a.smallest) ? a : b; }

  template <int V, int N> static DEV Minimum of(const Vec<V> (&vectors)[N], int count) {
    Minimum result = none();
    first_of(vectors, count)([&](Vec<V> v) {
#pragma unroll
      for (int i = 0; i < V; ++i) result = merge(result, {v[i]});
    });
    return result;
  }

  DEV float value() const { return smallest; }
};
