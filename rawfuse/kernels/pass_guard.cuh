// Scales the input of pass_wgmma.cuh as split.cuh describes, and guards its sums as guard.cuh does.
//
// Mostly the biases are so large that no loss could matter beside them, and that is all there is to check. Otherwise
// the warp counts what its rows lose. If they or the weights lose anything, it copies the rows to `spare`, since
// results may overwrite them, and then watches every sum.

struct Guard {
  // Within these no scaled sum overflows or flushes. Smaller values count as lost, and larger ones as infinite.
  static constexpr int LEAST_EXPONENT = -60, MOST_EXPONENT = 60;
  float largest[2], safe_above[2];
  bool watching;

  DEV int exponent(int half) const { return max(scaling_exponent(largest[half]), LEAST_EXPONENT); }

  // What undoes a row's scaling. With SMALL_APART the sums are untruncated already; other runs are 48 to 80 long.
  DEV float row_unit(int half) const {
    float unit = power_of_two(exponent(half));
    return SMALL_APART ? unit : against_truncation<6>(unit, largest[half]);
  }

  static DEV const float* factors(const Args& args) { return reinterpret_cast<const float*>(args.factors) + FIRST; }

  static DEV Vec<2> factors(const Share& share, int first) {
    return load<2>(settled(factors(share.args) + share.own) + first);
  }

  static DEV RowScale weight_scale(const Args& args, Column col) {
    auto scales = settled(reinterpret_cast<const RowScale*>(args.weight_scales) + col.first);
    return __builtin_bit_cast(RowScale, load_packed<1>(scales + col.ahead));
  }

  static DEV float* spare(const Share& share, int half) {
    size_t row = (size_t(blockIdx.x) * WARPGROUPS * 4 + threadIdx.x / 32) * STRIP_ROWS + share.r(half);
    return reinterpret_cast<float*>(share.args.spare) + row * SPARE_PITCH;
  }

  template <int N> DEV void scale(const Share& share, Vec<2> (&x)[2][N]) {
    auto times = [](float x, float factor) { return x * factor; };
    bool balanced = true;
#pragma unroll
    for (int first = 0; first < DEPTH; first += 32)
      balanced &= value_at(factors(share.args), least(first + share.lane, DEPTH - 1)) == 1;
    if (!__all_sync(~0u, balanced)) {
#pragma unroll
      for (int i = 0; i < 2 * ceil_div(DEPTH, 8); ++i)
        x[i % 2][i / 2] = each(times, x[i % 2][i / 2], factors(share, i / 2 * 8));
    }
    Vec<2> top[2] = {};
#pragma unroll
    for (int i = 0; i < 2 * N; ++i) top[i % 2] = each(larger_size, top[i % 2], x[i % 2][i / 2]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      largest[half] = fabsf(Team<4>::reduce(larger_size(top[half][0], top[half][1]), larger_size));
      float scale = power_of_two(-exponent(half));
#pragma unroll
      for (Vec<2>& pair : x[half]) pair = each([&](float x) { return x * scale; }, pair);
    }
  }

  // Whether a sum is safe beside its bias alone. A `unit` is the power of two that undoes a scaling.
  static DEV bool is_covered(const Args& args, int col, float safe_above, float unit) {
#if HAS_BIAS
    RowScale w = weight_scale(args, col);
    return (safe_above + w.safe_above) * unit * power_of_two(w.exponent) <= fabsf(value_at(args.bias, col));
#else
    return false;
#endif
  }

  // Calls use(half, first, x) for each of a thread's pairs.
  template <class Use> static DEV void read_again(const Share& share, Use use) {
#pragma unroll 2
    for (int first = 0; first < DEPTH; first += 8)
#pragma unroll
      for (int half = 0; half < OWN_ROWS; ++half) use(half, first, share.input(half, first, DEPTH % 8 == 0));
  }

  // A row with a NaN needs no guard, because all its sums are NaN.
  DEV void prepare(const Share& share) {
    auto counts = [&](int half) { return share.has(half) & !isnan(largest[half]); };
    auto of_row = [&](int half) { return counts(half) ? exponent(half) : LEAST_EXPONENT; };
    int top = __reduce_max_sync(~0u, max(of_row(0), of_row(1)));
    auto own_col = [&](int first) { return least(first + share.lane, COLS - 1); };
    float always_safe = RowScale::of(0, 1, DEPTH * SUBNORMAL_ERROR).safe_above;
    bool covered = top <= MOST_EXPONENT;
#pragma unroll
    for (int first = 0; first < COLS; first += 32)
      covered &= is_covered(share.args, own_col(first), always_safe, power_of_two(top));
    watching = false;
    if (__all_sync(~0u, covered)) return;

    float lost[2] = {};
    read_again(share, [&](int half, int first, Vec<2> x) {
      Vec<2> factor = factors(share, first);
      float lossless = LOSSLESS_FROM * power_of_two(exponent(half));
#pragma unroll
      for (int i = 0; i < 2; ++i)
        if ((fabsf(x[i] * factor[i]) < lossless) & (x[i] != 0) & (factor[i] != 0)) lost[half] += SUBNORMAL_ERROR;
    });
    bool lossy = false;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float loss = Team<4>::sum(lost[half]) + (exponent(half) > MOST_EXPONENT ? 0 * INFINITE : 0);
      safe_above[half] = RowScale::of(0, largest[half], loss).safe_above;
      lossy |= counts(half) & !(safe_above[half] <= 0);
    }
#pragma unroll
    for (int first = 0; first < COLS; first += 32)
      lossy |= !(weight_scale(share.args, own_col(first)).safe_above <= 0);
    watching = __any_sync(~0u, lossy);
    auto copy = [&](int half, int first, Vec<2> x) { store_whole<false>(spare(share, half) + share.own + first, x); };
    if (watching) read_again(share, copy);
  }

  // Undoes the scaling of a chunk's sums, and replaces any that is not safe.
  DEV void settle(const Share& share, Chunk chunk, float (&sums)[SUMS]) const {
    u32 suspects = 0;
    if (watching) {
#pragma unroll
      for (int i = 0; i < SUMS; ++i) {
        int half = i / 2 % 2;
        bool safe = safe_above[half] + weight_scale(share.args, chunk.col(i)).safe_above <= fabsf(sums[i]);
        suspects |= u32(!safe & chunk.is_inside(i) & share.has(half) & !isnan(largest[half])) << i;
      }
    }
    // The last product is left to fuse with whatever is added next.
    Vec<2> units[SUMS / 4];
#pragma unroll
    for (int i = 0; i < SUMS; ++i) units[i / 4][i % 2] = power_of_two(weight_scale(share.args, chunk.col(i)).exponent);
#pragma unroll
    for (int i = 0; i < SUMS; ++i) sums[i] *= row_unit(i / 2 % 2);
    if (watching && __any_sync(~0u, suspects)) {
#pragma unroll
      for (int i = 0; i < SUMS; ++i) sums[i] *= units[i / 4][i % 2];
#pragma unroll
      for (Vec<2>& unit : units) unit = splat<2>(__uint_as_float(afresh(__float_as_uint(1))));  // so that it stays
#pragma unroll 1
      for (; suspects; suspects &= suspects - 1) {
        int at = __ffs(suspects) - 1, half = at / 2 % 2, feature = chunk.wanted_col(at);
        float unit = power_of_two(half ? exponent(1) : exponent(0));
        if (is_covered(share.args, feature, half ? safe_above[1] : safe_above[0], unit)) continue;
        float sum = unsplit_sum(spare(share, half), share.args.weight + (feature * WEIGHT_PITCH + FIRST), DEPTH);
#pragma unroll
        for (int i = 0; i < SUMS; ++i) sums[i] = i == at ? sum : sums[i];
      }
      __syncwarp();
    }
#pragma unroll
    for (int i = 0; i < SUMS; ++i) sums[i] *= units[i / 4][i % 2];
  }
};
