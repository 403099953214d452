// A reduction is a partial result (group.cuh) that also has
//   of(group)       for each lane, the group's result, or something that converts to it
//   value(length)   the answer, given the result of all `length` values
#include "group.cuh"

template <bool UPWARDS> struct Extreme {
  Real best;

  static DEV Extreme none() { return {UPWARDS ? -INFINITE : INFINITE}; }
  static DEV Extreme merge(Extreme a, Extreme b) { return {extreme<UPWARDS>(a.best, b.best)}; }

  template <class G> static DEV auto of(const G& group) {
    return group.template fold<Extreme>([](Extreme so_far, Real x, int, Index) { return merge(so_far, {x}); });
  }

  DEV Real value(Index) const { return best; }
};

using Minimum = Extreme<false>;
using Maximum = Extreme<true>;

// The first position of the best value, where NaN is best of all. If nothing beats none(), all tie and 0 is right.
template <bool UPWARDS> struct ArgExtreme {
  Real best;
  Index position;

  static DEV ArgExtreme none() { return {Extreme<UPWARDS>::none().best, 0}; }
  static DEV bool beats(Real x, Real best) { return !(UPWARDS ? x <= best : x >= best) & !isnan(best); }

  static DEV ArgExtreme merge(ArgExtreme a, ArgExtreme b) {
    return (b.position < a.position ? !beats(a.best, b.best) : beats(b.best, a.best)) ? b : a;
  }

  // Each lane must meet its values in order.
  template <class G> static DEV auto of(const G& group) {
    return group.template fold<ArgExtreme>([](ArgExtreme so_far, Real x, int, Index position) {
      return beats(x, so_far.best) ? ArgExtreme{x, position} : so_far;
    });
  }

  DEV i64 value(Index) const { return position; }
};

using ArgMinimum = ArgExtreme<false>;
using ArgMaximum = ArgExtreme<true>;

template <class T> struct Total {
  T sum;

  static DEV Total none() { return {-0.f}; }  // unlike 0, adding this needs no instruction
  static DEV Total merge(Total a, Total b) { return {a.sum + b.sum}; }

  // Of term(x, lane) over a group.
  template <class G, class Term> static DEV auto over(const G& group, Term term) {
    auto add = [&](Total so_far, Real x, int lane, Index) { return merge(so_far, {term(x, lane)}); };
    return group.template fold<Total>(add);
  }
};

// The few values of a group are added as Real, unless that overflows, and groups are added in float64.
template <bool AVERAGE> struct LongTotal {
  double sum;

  static DEV LongTotal none() { return {}; }
  static DEV LongTotal merge(LongTotal a, LongTotal b) { return {a.sum + b.sum}; }

  template <class G> static DEV auto of(const G& group) {
    auto itself = [](Real x, int) { return x; };
    auto widened = [](auto total) { return LongTotal{total.sum}; };
    auto totals = Total<Real>::over(group, itself);
    if (SINGLE && group.any(totals, [](Total<Real> total) { return !isfinite(total.sum); }))
      return each(widened, Total<double>::over(group, itself));
    return each(widened, totals);
  }

  DEV Real value(Index length) const { return !AVERAGE ? sum : SINGLE ? sum * (1.0 / length) : sum / length; }
};

using Sum = LongTotal<false>;
using Mean = LongTotal<true>;
