// Mean and variance that survive a large mean, an outlier and overflow, and that are exact for constant input.
// Values on the chip are measured in float32, in two passes. Measurements are merged in float64.
#include "team.cuh"

constexpr float OVERFLOW_SCALE = 0x1p-80f;

// Sums over d = value * scale - centre, where the centre is close to the scaled mean.
struct alignas(16) Spread {
  float scale, centre, sum, squares;

  DEV Normaliser normaliser(float per_value, float eps) const {
    float residue = sum * per_value, variance = fmaxf(squares * per_value - residue * residue, 0.f);
    return {scale, centre, residue, rsqrtf(variance + eps * scale * scale)};
  }
};

template <int V> DEV float lane_sum(Vec<V> v) {
  if constexpr (V == 4) return (v[0] + v[1]) + (v[2] + v[3]);
  else return V == 2 ? v[0] + v[V - 1] : v[0];
}

// Visits the first `count` of some vectors in registers.
template <int V, int N> DEV auto first_of(const Vec<V> (&vectors)[N], int count) {
  return [&vectors, count](auto use) {
#pragma unroll
    for (int i = 0; i < N; ++i)
      if (i < count) use(vectors[i]);
  };
}

// `visit` hands each of this thread's vectors to its argument. `pivot` is one of the team's values, the same in every
// member, and `per_value` is one over their number.
template <class Members, int V, class Visit> DEV Spread measure(Visit visit, float pivot, float per_value) {
  float scale = 1;
#pragma unroll 1
  for (bool retried = false;; retried = true) {
    float centre = pivot * scale;
    auto deviation = [&](float value) { return fmaf(value, scale, -centre); };
    auto add = [](float total, float d) { return total + d; };
    Vec<V> sum = {}, squares = {};
    visit([&](Vec<V> v) { sum = each(add, sum, each(deviation, v)); });
    centre += Members::sum(lane_sum(sum)) * per_value;

    sum = {};
    visit([&](Vec<V> v) {
      Vec<V> d = each(deviation, v);
      sum = each(add, sum, d);
      squares = each([](float total, float d) { return fmaf(d, d, total); }, squares, d);
    });
    Vec<2> totals = {lane_sum(sum), lane_sum(squares)};
    totals = Members::reduce(totals, [&](Vec<2> a, Vec<2> b) { return each(add, a, b); });

    bool overflowed = !(totals[1] < INFINITE);
    if (retried || !Members::any_neighbour(overflowed)) return {scale, centre, totals[0], totals[1]};
    if (overflowed) scale = OVERFLOW_SCALE;
  }
}

// Sums over d = value - pivot. A reduction, as in reductions.cuh.
struct alignas(16) Moments {
  double count, pivot, sum, squares;

  static DEV Moments none() { return {}; }

  static DEV Moments of(Spread spread, double count) {
    double unscale = spread.scale == 1 ? 1 : 1.0 / OVERFLOW_SCALE;
    return {count, spread.centre * unscale, spread.sum * unscale, spread.squares * unscale * unscale};
  }

  template <int V, int N> static DEV Moments of(const Vec<V> (&vectors)[N], int count) {
    return of(measure<Team<1>, V>(first_of(vectors, count), vectors[0][0], __fdividef(1, count * V)), count * V);
  }

  static DEV Moments merge(Moments a, Moments b) {
    if (a.count == 0) return b;
    double shift = b.pivot - a.pivot, moved = fma(b.count, shift, b.sum);
    return {a.count + b.count, a.pivot, a.sum + moved, a.squares + fma(shift, b.sum + moved, b.squares)};
  }

  DEV double mean() const { return pivot + sum / count; }

  DEV double variance() const {
    double offset = sum / count, variance = squares / count - offset * offset;
    return variance < 0 ? 0 : variance;
  }

  DEV Normaliser normaliser(float eps) const {
    double scale = variance() > 0x1p100 ? OVERFLOW_SCALE : 1, scaled_mean = mean() * scale;
    float centre = scaled_mean;
    return {float(scale), centre, float(scaled_mean - centre), float(rsqrt((variance() + eps) * scale * scale))};
  }
};
