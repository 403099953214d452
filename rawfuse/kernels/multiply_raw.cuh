// The Multiplier (multiply.cuh) for a RAW_INPUT, which is float32 and is split in registers. That is done again for
// every tile, so it suits products of few columns, where it saves packing's two passes over the input.
//
// A row's largest value is not known yet, so each stage of it is scaled by its own `unit`, the power of two that its
// largest value has. Sums are in multiples of 2^(1 - TOP_EXPONENT) until finish() gives them the packed form's scale.

struct Multiplier {
  // Within these, no sum that matters overflows or flushes. Smaller values count as lost, and larger ones as infinite.
  static constexpr float LEAST_UNIT = 0x1p-40f, LARGEST_VALUE = 0x1p40f;
  Stages& stages;
  Ring& ring;
  int warpgroup;
  float largest[2] = {}, lost_units[2] = {};  // of the thread's two rows

  static DEV float unit_of(float value) {
    return __uint_as_float(__float_as_uint(fmaxf(value, LEAST_UNIT)) & 0xff << 23);
  }

  // |value| * factor as bits, which keep the order of sizes with NaN on top. It is 0 only if one of the two is.
  static DEV u32 size_of(float value, float factor) {
    float size;
    asm("mul.rp.f32 %0, %1, %2;" : "=f"(size) : "f"(fabsf(value)), "f"(factor));
    return __float_as_uint(size);
  }

  // Splits this thread's eight values of one row, as wgmma takes them, and returns their unit.
  DEV float split(u32 at, int half, Vec<4, u32> (&hi)[2], Vec<4, u32> (&lo)[2]) {
    int lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16 + lane / 4 + 8 * half;
    Vec<2> balanced[4];
    u32 top = 0, under_smallest = ~0u;  // zero wraps round, and so is left out
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      int byte = (32 * j + 8 * (lane % 4)) ^ (lane / 4 * 16);  // TMA's swizzle
      Vec<2> values = *reinterpret_cast<Vec<2>*>(stages.stage[at].input[row] + byte);
      balanced[j] = each([&](float value, float factor) {
        u32 size = size_of(value, factor);
        top = max(top, size), under_smallest = min(under_smallest, size - 1);
        return value * factor;
      }, values, stages.factors[at][4 * j + lane % 4]);
    }
    top = Team<4>::reduce(top, [](u32 a, u32 b) { return max(a, b); });
    largest[half] = larger(largest[half], __uint_as_float(top));

    constexpr float TOP_UNIT = 1 << (TOP_EXPONENT - 1);
    float unit = unit_of(__uint_as_float(top)), scale = inverse_of_power(unit) * TOP_UNIT;
    if (under_smallest < __float_as_uint(unit * (LOSSLESS_FROM / TOP_UNIT))) lost_units[half] += 8 * unit;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      Vec<2> v = each([&](float value) { return value * scale; }, balanced[j]);
      hi[j / 2][j % 2 * 2 + half] = take_halves(v).words[0];
      lo[j / 2][j % 2 * 2 + half] = take_halves(v).words[0];
    }
    return unit;
  }

  DEV void multiply(float (&sums)[SUMS], int count) {
#pragma unroll
    for (float& sum : sums) sum = 0;
#pragma unroll 1
    for (; count > 0; --count, ring.advance()) {
      Vec<4, u32> hi[2], lo[2];
      stages.filled[ring.at].wait(ring.parity);
      float units[2] = {split(ring.at, 0, hi, lo), split(ring.at, 1, hi, lo)}, run[SUMS];

      await_turn(warpgroup);
      wgmma_begin();
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        wgmma(run, lo[i], stages.weight(ring.at, HI + i), i > 0);
        wgmma(run, hi[i], stages.weight(ring.at, LO + i), true);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) wgmma(run, hi[i], stages.weight(ring.at, HI + i), true);
      pass_turn(warpgroup);
      wgmma_commit();
      wgmma_await<0>();

      stages.release(ring.at);
#pragma unroll
      for (int i = 0; i < SUMS; ++i) sums[i] = fmaf(landed(run[i]), units[i / 2 % 2], sums[i]);
    }
  }

  // Rescales one row's complete sums, and returns the scale that packing it would have given.
  DEV RowScale finish(float (&sums)[SUMS], int half) const {
    float unit = unit_of(largest[half]);
    float per_unit = against_truncation<TRUNCATED_EIGHTHS>(inverse_of_power(unit), largest[half]);
#pragma unroll
    for (int i = 0; i < SUMS; ++i)
      if (i / 2 % 2 == half) sums[i] *= per_unit;
    float loss = Team<4>::sum(lost_units[half]) * per_unit * SUBNORMAL_ERROR;
    if (!(largest[half] < LARGEST_VALUE)) loss = 0 * INFINITE;
    return RowScale::of(scaling_exponent(unit), largest[half], loss);
  }
};
