// A group is the values that reduce to one result. Every reduction is written once against this file, whoever holds
// the values. Its `members` are the threads that do, and have
//   LANES               1 if all lanes of a vector are in one group, or else the vector's width
//   merge(partials)     each lane's partial result, merged over its group
//   first(vector)       for each lane, one value of its group that all members agree on
//   any(condition)      a condition, widened to all threads that must branch together
// A partial result is a struct with none(), the result of no values, and merge(a, b).
#include "team.cuh"

// A team whose vectors lie along one group.
template <int SIZE> struct Along {
  static constexpr int LANES = 1;

  template <int V, class T> DEV Vec<1, T> merge(Vec<V, T> partials) const {
#pragma unroll
    for (int width = V / 2; width > 0; width /= 2)
#pragma unroll
      for (int i = 0; i < width; ++i) partials[i] = T::merge(partials[i], partials[i + width]);
    return {Team<SIZE>::merge(partials[0])};
  }

  template <int V> DEV Vec<1> first(Vec<V> v) const { return {Team<SIZE>::first(v[0])}; }
  DEV bool any(bool condition) const { return Team<SIZE>::any_neighbour(condition); }
};

// One thread, with a group in each lane.
template <int V> struct Alone {
  static constexpr int LANES = V;

  template <class T> DEV Vec<V, T> merge(Vec<V, T> partials) const { return partials; }
  DEV Vec<V> first(Vec<V> v) const { return v; }
  DEV bool any(bool condition) const { return condition; }
};

// `visit` hands its argument each of this thread's vectors, with the position in the group of the vector's first value.
// `front` is the first of those vectors, and `count` is the size of a whole group.
template <class Members, int V, class Visit> struct Group {
  static constexpr int LANES = Members::LANES;
  Members members;
  Visit visit;
  Vec<V> front;
  Real count;

  // `step` takes a partial result, a value, its lane and its position, and gives the next partial result.
  template <class T, class Step> DEV Vec<LANES, T> fold(Step step) const {
    Vec<V, T> partials = splat<V>(T::none());
    visit([&](auto v, Index position) {
#pragma unroll
      for (int i = 0; i < v.LANES; ++i) partials[i] = step(partials[i], v[i], i, position + (LANES == 1 ? i : 0));
    });
    return members.merge(partials);
  }

  template <class T, class Predicate> DEV bool any(Vec<LANES, T> results, Predicate predicate) const {
    bool found = false;
#pragma unroll
    for (int i = 0; i < LANES; ++i) found |= predicate(results[i]);
    return members.any(found);
  }
};

template <class Members, int V, class Visit>
DEV Group<Members, V, Visit> group_of(Members members, Visit visit, Vec<V> front, Real count) {
  return {members, visit, front, count};
}

// Visits the first `count` of N vectors in registers, which are `step` positions apart.
template <int N, class Vectors>
DEV auto first_of(const Vectors& vectors, int count, Index position = 0, Index step = 0) {
  return [&vectors, count, position, step](auto use) {
#pragma unroll
    for (int i = 0; i < N; ++i)
      if (i < count) use(vectors[i], position + i * step);
  };
}

// `total` with a group's values merged in.
template <class T, class G> DEV Vec<G::LANES, T> including(Vec<G::LANES, T> total, const G& group) {
  return each([](T a, auto b) { return T::merge(a, b); }, total, T::of(group));
}
