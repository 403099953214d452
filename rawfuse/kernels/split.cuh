// The packed form of a product's operand, which pack.cuh writes and product.cu reads. docs/numerics.md has the theory.
//
// Column k is first multiplied by factors[k] in the input and divided by it in the weights, which balances their
// ranges. A factor is a power of two, or 0 where the weights all are. Each row is then scaled to just under 2^15 and
// split into halves, v = hi + lo, stored in 128-byte lines of [32 hi | 32 lo]. TF32's accuracy needs no LOW_PARTS, and
// a line is then [64 hi].

constexpr int HALVES = LOW_PARTS ? 2 : 1, BLOCK_DEPTH = 64 / HALVES;
constexpr int TOP_EXPONENT = 15;  // scaled values are below 2^15
constexpr float SPLIT_ERROR = LOW_PARTS ? 0x1p-21f : 0x1p-11f;  // of a value; any more counts as lost
constexpr float SUBNORMAL_ERROR = 0x1p-25f, LOSSLESS_FROM = SUBNORMAL_ERROR / SPLIT_ERROR;
constexpr float GUARD_TOLERANCE = LOW_PARTS ? 0x1p-19f : 0x1p-13f;

struct alignas(8) RowScale {
  int exponent;  // the row is 2^exponent times its packed values; as a float factor this could overflow
  // What the split lost of this row cannot spoil a sum of at least this size. It is -inf for a row of zeros, whose sums
  // are exact whatever the other operand lost, and NaN for a row that is not finite.
  float safe_above;

  static DEV RowScale of(int exponent, float largest, float loss) {
    return {exponent, largest == 0 && loss == 0 ? -INFINITE : loss * ((1 << TOP_EXPONENT) / GUARD_TOLERANCE)};
  }
};
static_assert(sizeof(RowScale) == ROW_SCALE_BYTES);

// 0 for zero and for subnormals, which flush; 255 for infinity and NaN.
DEV int exponent_field(float value) { return __float_as_uint(value) >> 23 & 0xff; }

// Of a row whose largest value is this.
DEV int scaling_exponent(float largest) { return exponent_field(largest) - 126 - TOP_EXPONENT; }

DEV float power_of_two(int exponent) { return __int_as_float((127 + exponent) << 23); }
DEV float inverse_of_power(float power) { return __int_as_float((254 << 23) - __float_as_int(power)); }

// Tensor cores truncate, which on average shrinks a sum by some EIGHTHS of 2^-23, and that would add up from layer to
// layer. So in that share of the rows, a power of two that scales them grows by 2^-23. The last bits of a row's largest
// value choose, backwards, so that rows which fit the split's 22 bits, and whose sums may be exact, are left alone.
template <int EIGHTHS> DEV float against_truncation(float power, float largest) {
  static_assert(EIGHTHS <= 6);
  bool grows = LOW_PARTS && __brev(__float_as_uint(largest)) >= (8u - EIGHTHS) << 29;
  return __uint_as_float(__float_as_uint(power) + grows);
}

// Rounds values to halves, and leaves in `v` what that lost.
template <int V> DEV Packed<V, Half> take_halves(Vec<V>& v) {
  auto halves = Packed<V, Half>::of(v);
  v = each([](float value, float rounded) { return value - rounded; }, v, halves.unpack());
  return halves;
}
