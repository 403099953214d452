// The sums of stream.cu on TF32 tensor cores, in tiles of 16 of the many rows by 8 of the few. The order of K is free,
// so each lane multiplies the neighbours that it loaded.
//
// Halves are exact in TF32. With ROUND_FEW or ROUND_MANY that operand is float32, and goes in as a rounded high part,
// and with LOW_PARTS also a low one.
// TF32 has float32's range, so unlike in product.cu no value loses bits to the size of another.

constexpr float LOW_SCALE = 0x1p24f;  // keeps the low part of even the smallest normal value from flushing

struct Parts { float high, low; };

template <bool ROUND> DEV Parts parts_of(float value) {
  if (!ROUND) return {value, 0};
  float high = __uint_as_float(__float_as_uint(value) + 0x1000 & ~0x1fff);
  if (!LOW_PARTS) return {fmaf(value, 0.f, high), 0};  // rounding can carry a NaN over into zero
  return {high, fmaf(high, -LOW_SCALE, value * LOW_SCALE)};
}

template <bool ROUND> DEV Parts parts_of(Parts parts) { return parts; }

DEV void mma_tf32(Vec<4>& sums, Vec<4> a, Vec<2> b) {
  auto bits = [](float value) { return __float_as_uint(value); };
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(bits(a[0])), "r"(bits(a[1])), "r"(bits(a[2])), "r"(bits(a[3])), "r"(bits(b[0])), "r"(bits(b[1])));
}

struct Sums {
  static constexpr int LANES_DEEP = 4, DOWN = EACH / 16, ACROSS = FEW / 8, MOST_RUNS = 64;
  Vec<4> sums[DOWN][ACROSS], small[DOWN][ACROSS];

  template <int N, class Fetch> DEV void add(Fetch fetch) {
    int row = threadIdx.x % 32 / 4;
    decltype(fetch(true, 0, 0)) many[N][2 * DOWN], few[N][ACROSS];
#pragma unroll
    for (int i = 0; i < N * 2 * DOWN; ++i) many[i % N][i / N] = fetch(false, row + i / N * 8, i % N);
#pragma unroll
    for (int i = 0; i < N * ACROSS; ++i) few[i % N][i / N] = fetch(true, row + i / N * 8, i % N);
    multiply(many, few);
  }

  // Of the rows lane / 4 + 8 * i, at [step][i]. Tensor cores truncate as they accumulate, so the large terms go on by
  // plain adds after each such run, and for float32's accuracy after each step.
  template <int N, int V, class Few>
  DEV void multiply(const Vec<V> (&many)[N][2 * DOWN], const Vec<V, Few> (&few)[N][ACROSS]) {
    auto high = [](Parts parts) { return parts.high; };
    auto low = [](Parts parts) { return parts.low; };
    auto plus = [](float a, float b) { return a + b; };
#pragma unroll
    for (int down = 0; down < DOWN; ++down) {
      Vec<4> run[ACROSS] = {}, later[ACROSS];
#pragma unroll
      for (int k = 0; k < N * V; k += 2) {
        int step = k / V, lane = k % V;
        auto a = by_lane<4>([&](int i) { return parts_of<ROUND_MANY>(many[step][2 * down + i % 2][lane + i / 2]); });
#pragma unroll
        for (int across = 0; across < ACROSS; ++across) {
          auto b = by_lane<2>([&](int i) { return parts_of<ROUND_FEW>(few[step][across][lane + i]); });
          if (ROUND_MANY && LOW_PARTS) mma_tf32(small[down][across], each(low, a), each(high, b));
          if (ROUND_FEW && LOW_PARTS) mma_tf32(small[down][across], each(high, a), each(low, b));
          bool apart = LOW_PARTS && V == 4 && step > 0;
          if (lane == 0) later[across] = {};
          mma_tf32(apart ? later[across] : run[across], each(high, a), each(high, b));
          if (apart && lane + 2 == V) run[across] = each(plus, run[across], later[across]);
        }
      }
#pragma unroll
      for (int across = 0; across < ACROSS; ++across) sums[down][across] = each(plus, sums[down][across], run[across]);
    }
  }

  // Calls use(many, few, sum) for each of this lane's sums.
  template <class Use> DEV void visit(Use use) const {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS * 4; ++i) {
      int down = i / 4 / ACROSS, across = i / 4 % ACROSS;
      int many = 16 * down + lane / 4 + i % 4 / 2 * 8, few = 8 * across + lane % 4 * 2 + i % 2;
      use(many, few, untruncated(sums[down][across][i % 4], small[down][across][i % 4] * (1 / LOW_SCALE)));
    }
  }

  DEV void flush(double* totals) const {
    visit([&](int many, int few, float sum) { totals[many * FEW + few] += sum; });
  }
};
