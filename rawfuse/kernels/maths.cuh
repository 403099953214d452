// Functions of one value that formulas and kernels share. COARSE is set when results are rounded to 16 bits.

constexpr bool SINGLE = sizeof(Real) == 4;
constexpr Real LARGEST = SINGLE ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
#define INFINITE __int_as_float(0x7f800000)

// These keep NaN on purpose, as NumPy does. fmin and fmax would drop it.
template <bool UPWARDS> DEV Real extreme(Real a, Real b) {
#if __CUDA_ARCH__ >= 800
  if (float result; SINGLE) {
    if (UPWARDS) asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(float(a)), "f"(float(b)));
    else asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(float(a)), "f"(float(b)));
    return result;
  }
#endif
  return (UPWARDS ? a > b : a < b) || isnan(a) ? a : b;
}

DEV Real smaller(Real a, Real b) { return extreme<false>(a, b); }
DEV Real larger(Real a, Real b) { return extreme<true>(a, b); }

DEV Real clamp(Real x, Real low, Real high) { return smaller(larger(x, low), high); }

// Within two units in the last place, and free of branches. In float it is 0 once |b| passes 2^126.
DEV Real quotient(Real a, Real b) { return SINGLE ? __fdividef(a, b) : a / b; }

// The error grows with |x| as the rounding of x itself does, which is enough where x is a difference.
DEV Real quick_exponential(Real x) { return SINGLE ? __expf(x) : exp(x); }
DEV Real exponential(Real x) { return COARSE ? quick_exponential(x) : exp(x); }

// Every gate has closed by here.
DEV Real not_far_below(Real x) { return larger(x, -1000); }

// exp(-x), which in float overflows from x = -88.03. The hardware's power of two gives twice that, less what rounding
// took from its exponent. One factor mends both, for half the instructions of exp.
DEV Real decay(Real x) {
  if (!SINGLE || COARSE) return quick_exponential(-x);
  constexpr float LN_2 = 0.693147182f;
  float near = not_far_below(x), exponent = fmaf(near, -1 / LN_2, 1), rest = fmaf(exponent, -LN_2, -near);
  float power, factor;  // the second is (1 + ln 2 + rest) / 2, and never NaN
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  asm("fma.rn.ftz.sat.f32 %0, %1, 0f3F000000, %2;" : "=f"(factor) : "f"(rest), "f"(0.846573591f));
  return power * factor;
}

DEV Real sigmoid(Real x) { return quotient(1, 1 + decay(x)); }
DEV Real hard_sigmoid(Real x) { return clamp(x + 3, 0, 6) * Real(1.0 / 6); }

// x * gate, for a gate that closes faster than x falls.
DEV Real gated(Real x, Real gate) { return not_far_below(x) * gate; }

// In float, the tail beyond |x| is a power of two whose exponent is a minimax polynomial, weighted by the tail's size.
// That is within 4e-8 everywhere and within 1e-4 of the tail to |x| = 6, for half the instructions of erf.
DEV Real normal_cdf(Real x) {
  if (!SINGLE) return 0.5 * erfc(-0.7071067811865476 * x);
  constexpr float TERMS[] = {7.0391792e-07f,   -9.56508939e-06f, 6.97042196e-05f, -2.60630535e-04f, -3.25593464e-05f,
                             6.98045222e-03f, -5.24609126e-02f, -0.459215164f,   -1.15110481f,     -1.f};
  float exponent = -2.18533742e-08f;
#pragma unroll
  for (float term : TERMS) exponent = fmaf(exponent, fabsf(x), term);
  float tail = exp2f(exponent);
  return x < 0 ? tail : 1 - tail;
}

// Python's %, which has the divisor's sign.
DEV Real floored_remainder(Real a, Real b) {
  Real rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// Adds the small terms to a sum that tensor cores have truncated. That shrinks it by half a unit in the last place on
// average, which would add up from layer to layer. So just under that is put back, which an exact result rounds away.
DEV float untruncated(float sum, float small) {
  return sum + fmaf(__uint_as_float(__float_as_uint(sum + small) & 0xff800000), 0x1.fp-25f, small);
}

// What a norm does to each value of a group. statistics.cuh makes these.
struct alignas(16) Normaliser {
  Real scale, centre, gain, offset;

  // The centre is close to the mean and the offset has the rest, so a large mean costs no digits.
  // `scale` is 1 unless the variance would overflow.
  DEV Real linear(Real x) const { return fma(fma(x, scale, -centre), gain, offset); }
  DEV Real exponential(Real x) const { return quick_exponential(x - centre) * gain; }
};
