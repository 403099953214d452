// Packs a row of before(source) as split.cuh describes: an input's, or with WEIGHTS the weights'.
// A team of PACK_TEAM threads takes the row, PACK_QUADS times four values a thread at once. A row that PACK_FITS that
// is read only once.
#include "depth.cuh"
#include "split.cuh"
#include "team.cuh"

using Halves = Packed<4, Half>;

// What the guard must assume lost of four values. Tensor cores align a subnormal half as if it were 2^-14, so even an
// exact one may lose 2^-33 there.
DEV float loss_of(Vec<4> values, float scale) {
  scale = __uint_as_float(afresh(__float_as_uint(scale)));  // or the usual path would keep its misses for this one
  Vec<4> v = each([&](float value) { return value * scale; }, values), miss = v;
  for (int half = 0; half < HALVES; ++half) take_halves(miss);
  float loss = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    bool subnormal = (values[i] != 0) & (fabsf(v[i]) < 0x1p-14f), inexact = fabsf(miss[i]) > SPLIT_ERROR * fabsf(v[i]);
    loss += subnormal | inexact ? fmaxf(fabsf(miss[i]), 0x1p-33f) : 0;
  }
  return loss;
}

// Every thread of a warp, or of a block that is one team, must call this. Teams past the last row only take part.
DEV void pack_row(const Args& args, Index wanted_row, int member) {
  using Members = Team<PACK_TEAM>;
  constexpr int STEP = PACK_TEAM * 4;
  Index row = least(wanted_row, args.rows - 1), own = member * 4;
  Index padded = ceil_div<Index>(args.depth, BLOCK_DEPTH) * BLOCK_DEPTH, end = PACK_FITS ? own + 1 : padded;
  auto factors_at = [&](Index k) {
    Vec<4> factors = load<4>(reinterpret_cast<const float*>(args.factors), least(k, padded - 4));
    return WEIGHTS ? each(inverse_of_power, factors) : factors;
  };

  Vec<4> held[PACK_QUADS];
  float largest = 0, smallest = INFINITE;  // the first keeps NaN, and the second leaves out true zeros
  auto fetch = [&](Index first, bool measure) {
    auto balance = [&](float value, float factor) {
      float balanced = value * factor;
      if (measure) largest = larger(largest, fabsf(balanced));
      if (measure & (value != 0) & (factor != 0)) smallest = fminf(smallest, fabsf(balanced));
      return balanced;
    };
#pragma unroll
    for (int i = 0; i < PACK_QUADS; ++i) held[i] = input_quad(args, row, first + i * STEP);
#pragma unroll
    for (int i = 0; i < PACK_QUADS; ++i) held[i] = each(balance, held[i], factors_at(first + i * STEP));
  };
#pragma unroll 1
  for (Index first = own; first < end; first += PACK_QUADS * STEP) fetch(first, true);
  largest = Members::reduce(largest, larger);
  int exponent = largest == 0 ? 0 : max(scaling_exponent(largest), -126);
  float scale = power_of_two(-exponent), loss = 0 * largest;
  if (!WEIGHTS) scale = against_truncation<TRUNCATED_EIGHTHS>(scale, largest);
  // If balancing flushed one of this thread's values, it may have flushed them all.
  if (smallest == 0) loss += ceil_div<Index>(padded, PACK_TEAM) * power_of_two(max(-126 - exponent, -33));

  Halves* packed = reinterpret_cast<Halves*>(args.packed) + size_t(row) * (padded / 4 * HALVES);
#pragma unroll 1
  for (Index first = own; first < end; first += PACK_QUADS * STEP) {
    if (!PACK_FITS) fetch(first, false);
    Halves* line = packed + first / BLOCK_DEPTH * 16 + first % BLOCK_DEPTH / 4;
#pragma unroll
    for (int i = 0; i < PACK_QUADS; ++i, line += PACK_TEAM * HALVES) {
      Vec<4> miss = each([&](float value) { return value * scale; }, held[i]);
      Halves hi = take_halves(miss), lo = LOW_PARTS ? take_halves(miss) : hi;
      if (wanted_row == row && first + i * STEP < padded) {
        line[0] = hi;
        if (LOW_PARTS) line[8] = lo;
      }
    }
    if (smallest * scale < LOSSLESS_FROM) {  // seldom
#pragma unroll
      for (Vec<4> quad : held) loss += loss_of(quad, scale);
    }
  }
  RowScale found = RowScale::of(exponent, largest, Members::sum(loss));
  if (wanted_row == row && member == 0) reinterpret_cast<RowScale*>(args.scales)[row] = found;
}
