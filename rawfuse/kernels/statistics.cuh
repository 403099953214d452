// A statistic is a reduction (reductions.cuh) that a norm can use. It, and whatever its of() gives, has
//   normaliser(eps)   what to do to each value of the group
// OnChip is the type that its of() gives.
#include "reductions.cuh"

// Squares of doubles have nothing wider to be merged in, so they overflow as NumPy's do.
constexpr Real OVERFLOW_SCALE = SINGLE ? 0x1p-80 : 1;

// Sums over d = value * scale - centre, for values that are on the chip. A negative count marks the overflow scale.
struct alignas(16) Spread {
  Real centre, sum, squares, count;

  DEV Normaliser normaliser(Real eps) const {
    Real scale = count < 0 ? OVERFLOW_SCALE : 1, per_value = quotient(1, abs(count)), residue = sum * per_value;
    Real gain = rsqrt(larger(squares * per_value - residue * residue, 0) + eps * scale * scale);
    return {scale, centre, gain, -residue * gain};
  }
};

struct alignas(2 * sizeof(Real)) Powers {
  Real sum, squares;

  static DEV Powers none() { return {-0.f, -0.f}; }
  static DEV Powers merge(Powers a, Powers b) { return {a.sum + b.sum, a.squares + b.squares}; }
};

// Mean and variance that survive a large mean, an outlier and overflow, and that are exact for constant input.
// Values on the chip are measured in two passes, and measurements merge in float64, as sums over d = value - pivot.
// Unless CENTRED, the mean is taken to be 0.
template <bool CENTRED> struct alignas(16) SecondMoments {
  using OnChip = Spread;
  double count, pivot, sum, squares;

  SecondMoments() = default;
  DEV SecondMoments(double count, double pivot, double sum, double squares)
      : count(count), pivot(pivot), sum(sum), squares(squares) {}

  DEV SecondMoments(Spread spread) {
    double unscale = spread.count < 0 ? 1.0 / OVERFLOW_SCALE : 1;
    *this = {abs(spread.count), spread.centre * unscale, spread.sum * unscale, spread.squares * unscale * unscale};
  }

  static DEV SecondMoments none() { return {0, 0, 0, 0}; }

  static DEV SecondMoments merge(SecondMoments a, SecondMoments b) {
    double pivot = a.count == 0 ? b.pivot : a.pivot;
    double shift = b.count == 0 ? 0 : b.pivot - pivot, moved = fma(b.count, shift, b.sum);
    return {a.count + b.count, pivot, a.sum + moved, a.squares + fma(shift, b.sum + moved, b.squares)};
  }

  template <class G> static DEV Vec<G::LANES, Spread> of(const G& group) {
    constexpr int LANES = G::LANES;
    Vec<LANES> pivot = {}, scale = splat<LANES>(Real(1));
    if constexpr (CENTRED) pivot = group.members.first(group.front);
    Real per_value = quotient(1, group.count);
#pragma unroll 1
    for (bool retried = false;; retried = true) {
      Vec<LANES> centre = by_lane<LANES>([&](int i) { return CENTRED ? pivot[i] * scale[i] : 0; });
      auto deviation = [&](Real x, int lane) { return fma(x, scale[lane], -centre[lane]); };
      if (CENTRED && (!COARSE || retried)) {
        auto offset = Total<Real>::over(group, deviation);
        centre = by_lane<LANES>([&](int i) { return centre[i] + offset[i].sum * per_value; });
      }
      auto powers = group.template fold<Powers>([&](Powers so_far, Real x, int lane, Index) {
        Real d = deviation(x, lane);
        return Powers{CENTRED ? so_far.sum + d : 0, fma(d, d, so_far.squares)};
      });

      auto overflowed = [](Powers powers) { return !(powers.squares < INFINITE); };
      // Results of 16 bits can do with the pivot as the centre, unless that is eight deviations from the mean.
      auto doubtful = [&](Powers powers) {
        return overflowed(powers) | (COARSE && powers.sum * per_value * powers.sum > 63.f / 64 * powers.squares);
      };
      if (!SINGLE || retried || !group.any(powers, doubtful))
        return by_lane<LANES>([&](int i) {
          Real count = scale[i] == 1 ? group.count : -group.count;
          return Spread{centre[i], CENTRED ? powers[i].sum : 0, powers[i].squares, count};
        });
      scale = by_lane<LANES>([&](int i) { return overflowed(powers[i]) ? OVERFLOW_SCALE : 1; });
    }
  }

  DEV double mean() const { return pivot + sum / count; }

  DEV double variance() const {
    double offset = sum / count, variance = squares / count - offset * offset;
    return variance < 0 ? 0 : variance;
  }

  DEV Normaliser normaliser(Real eps) const {
    double scale = variance() > 0x1p100 ? OVERFLOW_SCALE : 1, scaled_mean = mean() * scale;
    Real centre = scaled_mean, gain = rsqrt((variance() + eps) * scale * scale);
    return {Real(scale), centre, gain, Real(centre - scaled_mean) * gain};
  }
};

using Moments = SecondMoments<true>;
using MeanSquare = SecondMoments<false>;

// The sum of exp(value - top), for values that are on the chip. `top` is the largest of them, kept finite so that
// infinities need no cases: -inf adds 0 to the sum, and +inf makes it infinite.
template <bool LOGARITHM> struct alignas(2 * sizeof(Real)) Peak {
  Real top, sum;

  DEV Real value(Index) const { return top + log(sum); }

  // An infinite or zero sum makes the whole group NaN.
  DEV Normaliser normaliser(Real) const {
    return {1, top, (LOGARITHM ? 1 : quotient(1, sum)) + 0 * sum, LOGARITHM ? -log(sum) : 0};
  }
};

// The same, with the sum in float64 so that long groups can be merged.
template <bool LOGARITHM> struct alignas(16) ExponentialSum {
  using OnChip = Peak<LOGARITHM>;
  Real top;
  double sum;

  ExponentialSum() = default;
  DEV ExponentialSum(Real top, double sum) : top(top), sum(sum) {}
  DEV ExponentialSum(Peak<LOGARITHM> peak) : top(peak.top), sum(peak.sum) {}

  static DEV ExponentialSum none() { return {-LARGEST, 0}; }

  static DEV ExponentialSum merge(ExponentialSum a, ExponentialSum b) {
    ExponentialSum high = a.top < b.top ? b : a, low = a.top < b.top ? a : b;
    return {high.top, fma(low.sum, double(quick_exponential(low.top - high.top)), high.sum)};
  }

  template <class G> static DEV auto of(const G& group) {
    auto top = each([](Maximum top) { return fmin(fmax(top.best, -LARGEST), LARGEST); }, Maximum::of(group));
    auto sum = Total<Real>::over(group, [&](Real x, int lane) { return quick_exponential(x - top[lane]); });
    return by_lane<G::LANES>([&](int i) { return Peak<LOGARITHM>{top[i], sum[i].sum}; });
  }

  DEV Real value(Index length) const { return Peak<LOGARITHM>{top, Real(sum)}.value(length); }
  DEV Normaliser normaliser(Real eps) const { return Peak<LOGARITHM>{top, Real(sum)}.normaliser(eps); }
};

using Softmax = ExponentialSum<false>;
using LogSoftmax = ExponentialSum<true>;
using LogSumExp = LogSoftmax;
