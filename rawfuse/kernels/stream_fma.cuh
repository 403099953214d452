// The sums of stream.cu by plain multiply-adds. Each lane has a share of every sum.

struct Sums {
  static constexpr int LANES_DEEP = 32, COUNT = EACH * FEW, MOST_RUNS = 128 / (BATCH * VECTOR);
  static_assert(COUNT <= 32);
  Real sums[COUNT];

  template <int N, class Fetch> DEV void add(Fetch fetch) {
    Vec<VECTOR> many[N][EACH];
#pragma unroll
    for (int i = 0; i < N * EACH; ++i) many[i / EACH][i % EACH] = fetch(false, i % EACH, i / EACH);
#pragma unroll
    for (int i = 0; i < N * FEW; ++i) {
      Vec<VECTOR> few = fetch(true, i % FEW, i / FEW);
#pragma unroll
      for (int j = 0; j < EACH * VECTOR; ++j) {
        Real& sum = sums[j / VECTOR * FEW + i % FEW];
        sum = fma(many[i / FEW][j / VECTOR][j % VECTOR], few[j % VECTOR], sum);
      }
    }
  }

  // At each step a lane hands half of its sums to another, until it has only sum number lane * COUNT / 32.
  template <int DISTANCE = 16> DEV void flush(double* totals) {
    constexpr int HALF = COUNT * DISTANCE / 32;
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < (HALF ? HALF : 1); ++i) {
      Real low = sums[i], high = sums[i + HALF];
      sums[i] = (lane & DISTANCE ? high : low) + __shfl_xor_sync(~0u, lane & DISTANCE ? low : high, DISTANCE);
    }
    if constexpr (DISTANCE > 1) flush<DISTANCE / 2>(totals);
    else if (lane * COUNT % 32 == 0) totals[lane * COUNT / 32] += sums[0];
  }
};
