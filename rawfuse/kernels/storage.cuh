// Values as they lie in memory, and their conversion to and from the type that kernels compute in.

struct Half { u16 bits; };
struct BFloat { u16 bits; };

// Two 16-bit values share a word, the first in its low half.
DEV Vec<2, float> split_pair(Half, u32 pair) {
  Vec<2, float> v;
  asm("{.reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
      : "=f"(v[0]), "=f"(v[1]) : "r"(pair));
  return v;
}

DEV Vec<2, float> split_pair(BFloat, u32 pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & ~0xffff)};
}

template <class T> DEV u32 join_pair(T, float low, float high) {
  u32 pair;
#if __CUDA_ARCH__ >= 800
  if constexpr (SAME<T, Half>) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  else asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
  auto rounded = [](float value) {
    u32 bits = __float_as_uint(value);
    u16 half = isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    if constexpr (SAME<T, Half>) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return u32(half);
  };
  pair = rounded(low) | rounded(high) << 16;
#endif
  return pair;
}

// The bits of V stored values. Floating-point values unpack to Real, and integers to themselves.
template <int V, class T> struct Packed {
  static constexpr int BYTES = V * sizeof(T), WORDS = ceil_div(BYTES, 4);
  Vec<WORDS, u32> words;

  template <class From> static DEV Packed of(Vec<V, From> v) {
    Packed packed;
    if constexpr (sizeof(T) == 2) {
      packed.words = by_lane<WORDS>([&](int i) { return join_pair(T{}, v[2 * i], v[2 * i + 1]); });
    } else {
      Vec<V, T> values = each([](From value) { return T(value); }, v);
      memcpy(&packed, &values, BYTES);
    }
    return packed;
  }

  DEV auto unpack() const {
    if constexpr (sizeof(T) == 2) {
      return by_lane<V>([&](int i) { return Real(split_pair(T{}, words[i / 2])[i % 2]); });
    } else {
      Vec<V, T> values;
      memcpy(&values, this, BYTES);
      if constexpr (SAME<T, i64>) return values;
      else return each([](T value) { return Real(value); }, values);
    }
  }
};
