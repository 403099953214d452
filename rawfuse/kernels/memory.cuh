// Loads and stores of vectors, and the reading of an operand through its strides.

// WHOLE_LINES is for kernels whose warps take part of a cache line, and soon the rest.
#if WHOLE_LINES
#define LOAD "ld.global.nc.L2::128B"
#else
#define LOAD "ld.global.nc"
#endif

// For memory that the kernel writes only with results of this load. It is not volatile, so the compiler may start it
// before earlier stores.
template <int BYTES> DEV void load_unit(u32* w, const char* at) {
  if constexpr (BYTES == 16)
    asm(LOAD ".v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(at));
  if constexpr (BYTES == 8) asm(LOAD ".v2.u32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(at));
  if constexpr (BYTES == 4) asm(LOAD ".u32 %0, [%1];" : "=r"(w[0]) : "l"(at));
  if constexpr (BYTES == 2) asm(LOAD ".u16 %0, [%1];" : "=r"(w[0]) : "l"(at));
}

// A `?:` between two elements of an array could become an index, and move the array to local memory.
DEV u32 choose(bool condition, u32 yes, u32 no) { return condition ? yes : no; }

// Unless ALIGNED, this loads the aligned units that the vector touches, and shifts it out of them. Those
// may reach past the array, but never into another page.
template <int V, bool ALIGNED = true, class T> DEV Packed<V, T> load_packed(const T* base, Index offset = 0) {
  constexpr int BYTES = Packed<V, T>::BYTES, WORDS = Packed<V, T>::WORDS, UNIT = least(BYTES, 16);
  constexpr bool SHIFTED = !ALIGNED && V > 1;
  u32 skew = SHIFTED ? (u32(size_t(base)) + u32(offset) * u32(sizeof(T))) % UNIT : 0, words[WORDS + UNIT / 4];
  // Offsets wrap around, which is how a negative stride works.
  auto at = [&](int byte) { return reinterpret_cast<const char*>(base) + byte + Offset(offset) * i64(sizeof(T)); };
#pragma unroll
  for (int byte = 0; byte < BYTES; byte += UNIT) load_unit<UNIT>(words + byte / 4, at(-skew) + byte);
  if constexpr (SHIFTED) {
    load_unit<UNIT>(words + WORDS, at(skew ? BYTES - skew : 0));
#pragma unroll
    for (int step = UNIT / 8; step >= ceil_div<int>(sizeof(T), 4); step /= 2)
#pragma unroll
      for (int i = 0; i < WORDS + step; ++i) words[i] = choose(skew & 4 * step, words[i + step], words[i]);
  }
  auto word = [&](int i) {
    if constexpr (SHIFTED && sizeof(T) == 2) return __funnelshift_r(words[i], words[i + 1], 8 * skew);
    else return words[i];
  };
  return {by_lane<WORDS>(word)};
}

template <int V, bool ALIGNED = true, class T> DEV auto load(const T* base, Index offset = 0) {
  return load_packed<V, ALIGNED>(base, offset).unpack();
}

template <class T, int V, class From> DEV void store(T* at, Vec<V, From> v) {
  Packed<V, T> packed = Packed<V, T>::of(v);
  if constexpr (V * sizeof(T) == 2) at->bits = packed.words[0];
  else *reinterpret_cast<Packed<V, T>*>(at) = packed;
}

// `fetch` of V values at k, or zeros past the end. Clamping, unlike a branch, lets loads overlap.
template <int V, class Fetch> DEV Vec<V> within(Index depth, Index k, Fetch fetch) {
  return each([&](float value) { return k < depth ? value : 0.f; }, fetch(least<Index>(k, depth - V)));
}

// An operand that is not in memory: each of its values is its own offset.
struct Positions {};
DEV Index value_at(Positions, Index offset) { return offset; }

template <class T> DEV auto value_at(const T* base, Index offset) { return load<1>(base, offset)[0]; }

// A column. An unrolled loop over the last axis may give it as `first` and a constant, so that loads share an address.
struct Column {
  Index first;
  int ahead;

  DEV Column(Index first, int ahead = 0) : first(first), ahead(ahead) {}
  DEV operator Index() const { return first + ahead; }
};

// Keeps the compiler from folding a constant that is added next into the index, where it would cost instructions.
template <class T> DEV const T* settled(const T* address) {
  asm("" : "+l"(address));
  return address;
}

// How an operand's values for V neighbouring columns lie in memory. plan/addressing.py explains each.
enum class Lanes { same, adjacent, unaligned, strided, stepped, broken, scattered };

// `stride` is that of the run of columns that the vector starts in, and `left` is how many columns it has from there.
template <Lanes LANES, int V, class Base, class F>
DEV auto read(Base base, Column col, F offset_of, Index stride = 0, Index left = V) {
  Index first = offset_of(col), last = offset_of(col + V - 1);
  auto is_early = [&](int i) { return i == 0 || (i < V - 1 && i < left); };
  if constexpr (LANES == Lanes::adjacent || LANES == Lanes::unaligned) {
    if (col.ahead) return load<V, LANES == Lanes::adjacent>(settled(base + Offset(offset_of(col.first))) + col.ahead);
    return load<V, LANES == Lanes::adjacent>(base, first);
  } else if constexpr (LANES == Lanes::same) {
    return splat<V>(value_at(base, first));
  } else if constexpr (LANES == Lanes::stepped) {
    auto early = value_at(base, first), late = value_at(base, last);
    return by_lane<V>([&](int i) { return is_early(i) ? early : late; });
  } else if constexpr (LANES == Lanes::scattered) {
    return by_lane<V>([&](int i) { return value_at(base, offset_of(col + i)); });
  } else {
    Index late = LANES == Lanes::broken ? last - (V - 1) * stride : first;
    return by_lane<V>([&](int i) { return value_at(base, (is_early(i) ? first : late) + i * stride); });
  }
}
