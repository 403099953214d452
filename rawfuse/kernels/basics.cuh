// Types that generated code and every kernel use: indices, fast division, and short vectors.
// WIDE_INDEX is set when some index reaches 2^31. REAL is the type of all arithmetic, float or double.
#define DEV __device__ __forceinline__

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;
using Real = REAL;
#if WIDE_INDEX
using Index = u64;
using Offset = i64;
DEV Index high_product(Index a, Index b) { return __umul64hi(a, b); }
#else
using Index = u32;
using Offset = int;
DEV Index high_product(Index a, Index b) { return __umulhi(a, b); }
#endif

template <class A, class B> constexpr bool SAME = false;
template <class A> constexpr bool SAME<A, A> = true;

template <class T> DEV constexpr T least(T a, T b) { return a < b ? a : b; }
template <class T> DEV constexpr T ceil_div(T a, T b) { return (a + b - 1) / b; }

// The same value, which the compiler takes for a new one. So it computes what follows from it again, rather than keep
// earlier results in registers.
DEV u32 afresh(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

// From sm_90 on, a kernel may start before the stores of the one before it have landed, which hides some of the launch.
// Every kernel calls this before it touches global memory. None lets the next start any earlier: that would scatter the
// product's blocks over the chip, and neighbours could no longer share their reads of L2.
DEV void follow_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if (clock64() == -1) __trap();  // never so, but the compiler may move a read-only load above a wait and not a branch
#endif
}

// Divides by multiplying. The dividend's top bit must be clear.
struct Divisor { Index value, magic, shift; };
DEV Index operator/(Index n, const Divisor& d) { return (high_product(n, d.magic) + n) >> d.shift; }
DEV Index operator%(Index n, const Divisor& d) { return n - n / d * d.value; }

struct alignas(64) TensorMap { u64 opaque[16]; };

// V neighbours along a kernel's columns. A vector of one lane broadcasts.
template <int V, class T = Real> struct alignas(least<int>(V * sizeof(T) & -int(V * sizeof(T)), 16)) Vec {
  static constexpr int LANES = V;
  T lanes[V];
  DEV T& operator[](int i) { return lanes[V == 1 ? 0 : i]; }
  DEV const T& operator[](int i) const { return lanes[V == 1 ? 0 : i]; }
};

template <int V, class F> DEV auto by_lane(F f) {
  Vec<V, decltype(f(0))> v;
#pragma unroll
  for (int i = 0; i < V; ++i) v[i] = f(i);
  return v;
}

template <int V, class T> DEV Vec<V, T> splat(T value) {
  return by_lane<V>([&](int) { return value; });
}

template <class F, int V, class T, class... Rest> DEV auto each(F f, Vec<V, T> v, Rest... rest) {
  return by_lane<V>([&](int i) { return f(v[i], rest[i]...); });
}

// The operands of a chain that a thread has loaded ahead, because they vary only by column.
template <int V, int COUNT> struct Preloaded { Vec<V> operands[COUNT ? COUNT : 1]; };
