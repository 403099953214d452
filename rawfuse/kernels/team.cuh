// A team is SIZE threads, STRIDE apart, that reduce together: one thread, part of a warp, or a whole block.
// A team that spans warps must span the block. Every thread of the warp or block must take part in each call.

template <class T> DEV T shuffle_xor(T value, int distance) {
  auto shuffled = [&](u32 word) { return __shfl_xor_sync(~0u, word, distance); };
  return __builtin_bit_cast(T, each(shuffled, __builtin_bit_cast(Vec<sizeof(T) / 4, u32>, value)));
}

template <class T> DEV T first_of_block(T value) {
  __shared__ T shared;
  __syncthreads();  // the last call's readers are done
  if (threadIdx.x == 0) shared = value;
  __syncthreads();
  return shared;
}

template <int SIZE, int STRIDE = 1> struct Team {
  static_assert((STRIDE & (STRIDE - 1)) == 0 && (SIZE * STRIDE % 32 == 0 || (SIZE & (SIZE - 1)) == 0));
  static constexpr bool SPANS_WARPS = SIZE > 1 && SIZE * STRIDE > 32;

  // Every member gets the result. The order of merging is fixed, and so are the result's bits.
  template <class T, class Merge> static DEV T reduce(T value, Merge merge) {
#pragma unroll
    for (int distance = STRIDE; distance < least(32, SIZE * STRIDE); distance *= 2)
      value = merge(value, shuffle_xor(value, distance));
    if constexpr (SPANS_WARPS) {
      constexpr int SPAN = STRIDE < 32 ? 32 : STRIDE, PARTS = SIZE * STRIDE / SPAN;
      constexpr int UNROLL = sizeof(T) > 8 ? 1 : PARTS;  // loading every large part at once would spill
      __shared__ T parts[PARTS][STRIDE];
      __syncthreads();  // the last call's readers are done
      if (threadIdx.x % SPAN < STRIDE) parts[threadIdx.x / SPAN][threadIdx.x % STRIDE] = value;
      __syncthreads();
      value = parts[0][threadIdx.x % STRIDE];
#pragma unroll UNROLL
      for (int part = 1; part < PARTS; ++part) value = merge(value, parts[part][threadIdx.x % STRIDE]);
    }
    return value;
  }

  template <class T> static DEV T merge(T value) {
    return reduce(value, [](T a, T b) { return T::merge(a, b); });
  }

  template <class T> static DEV T sum(T value) {
    return reduce(value, [](T a, T b) { return a + b; });
  }

  // The first member's value.
  template <class T> static DEV T first(T value) {
    static_assert(STRIDE == 1);
    if constexpr (SPANS_WARPS) return first_of_block(value);
    else return SIZE == 1 ? value : __shfl_sync(~0u, value, 0, SIZE);
  }

  // Widens a condition that a team agrees on to all teams that shuffle together, so that they branch together.
  static DEV bool any_neighbour(bool condition) {
    return SIZE == 1 || SIZE >= 32 ? condition : __any_sync(~0u, condition);
  }
};
