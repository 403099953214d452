// Types that generated code and every kernel use: indices, fast division, and short vectors of floats.
// WIDE_INDEX is set when some index reaches 2^31.
#define DEV __device__ __forceinline__

using u32 = unsigned int;
using u64 = unsigned long long;
#if WIDE_INDEX
using Index = u64;
using Offset = long long;
DEV Index high_product(Index a, Index b) { return __umul64hi(a, b); }
#else
using Index = u32;
using Offset = int;
DEV Index high_product(Index a, Index b) { return __umulhi(a, b); }
#endif

#define FLOAT_MAX 0x1.fffffep127f
#define INFINITE __int_as_float(0x7f800000)

template <class T> DEV constexpr T least(T a, T b) { return a < b ? a : b; }
template <class T> DEV constexpr T ceil_div(T a, T b) { return (a + b - 1) / b; }

// Divides by multiplying. The dividend's top bit must be clear.
struct Divisor { Index value, magic, shift; };
DEV Index operator/(Index n, const Divisor& d) { return (high_product(n, d.magic) + n) >> d.shift; }
DEV Index operator%(Index n, const Divisor& d) { return n - n / d * d.value; }

struct alignas(64) TensorMap { u64 opaque[16]; };

// V neighbours along a kernel's columns, moved by one instruction.
template <int V> struct alignas(4 * V) Vec {
  float lanes[V];
  DEV float& operator[](int i) { return lanes[i]; }
  DEV float operator[](int i) const { return lanes[i]; }
};

template <int V> DEV Vec<V> splat(float value) {
  Vec<V> v;
#pragma unroll
  for (int i = 0; i < V; ++i) v[i] = value;
  return v;
}

template <class F, int V, class... Rest> DEV Vec<V> each(F f, Vec<V> v, Rest... rest) {
#pragma unroll
  for (int i = 0; i < V; ++i) v[i] = f(v[i], rest[i]...);
  return v;
}

// For memory that the kernel does not write. It is not volatile, so the compiler may start it before earlier stores.
template <int V> DEV Vec<V> load(const float* at) {
  Vec<V> v;
  if constexpr (V == 4)
    asm("ld.global.nc.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3]) : "l"(at));
  if constexpr (V == 2) asm("ld.global.nc.v2.f32 {%0, %1}, [%2];" : "=f"(v[0]), "=f"(v[1]) : "l"(at));
  if constexpr (V == 1) asm("ld.global.nc.f32 %0, [%1];" : "=f"(v[0]) : "l"(at));
  return v;
}

template <int V> DEV void store(float* at, Vec<V> v) { *reinterpret_cast<Vec<V>*>(at) = v; }

// How an operand's values for V neighbouring columns lie in memory.
enum class Lanes { same, adjacent, scattered };

// Offsets wrap around, which is how a negative stride works.
template <Lanes LANES, int V, class F> DEV Vec<V> read(const float* base, Index col, F offset_of) {
  auto address = [&](Index col) { return base + Offset(offset_of(col)); };
  Vec<V> v;
  if constexpr (LANES == Lanes::same) v = splat<V>(load<1>(address(col))[0]);
  if constexpr (LANES == Lanes::adjacent) v = load<V>(address(col));
  if constexpr (LANES == Lanes::scattered) {
#pragma unroll
    for (int i = 0; i < V; ++i) v[i] = load<1>(address(col + i))[0];
  }
  return v;
}

// The operands of a chain that a thread has loaded ahead, because they vary only by column.
template <int V, int COUNT> struct Preloaded { Vec<V> operands[COUNT ? COUNT : 1]; };

// (x - mean) / deviation. The mean comes in two parts, so that a large one costs no digits, and `scale` is 1 unless
// the variance would overflow. moments.cuh makes these.
struct Normaliser {
  float scale, centre, residue, gain;
  DEV float operator()(float x) const { return (fmaf(x, scale, -centre) - residue) * gain; }
};
