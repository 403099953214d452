// Settles the split product's sums: a sum is kept, and its scaling undone, if what the split lost is small beside it.
// Any other output is repaired. Work goes by strips, the 16 rows of a tile that one warp has accumulated.
#include "repair.cuh"
#include "split.cuh"

constexpr int MOST_SINGLE_REPAIRS = 24;  // beyond this many in a patch, recomputing all of it is faster
constexpr int PATCHES_ACROSS = PITCH / PATCH_COLS, PATCHES = TILE_ROWS / PATCH_ROWS * PATCHES_ACROSS;

// The outputs of a tile that are to be repaired one by one, in any order.
struct Singles {
  int count;
  u16 outputs[PATCHES * MOST_SINGLE_REPAIRS];
};

DEV RowScale* input_scale(const Args& args, const Tile& tile, int r) {
  return reinterpret_cast<RowScale*>(args.scales) + (tile.row + least(r, tile.rows - 1));
}

DEV const RowScale* weight_scale(const Args& args, const Tile& tile, int c) {
  return reinterpret_cast<const RowScale*>(args.weight_scales) + tile.feature(args, c);
}

// Brings into L1 the scales that a warp will settle its sums with.
DEV void prefetch_scales(const Args& args, const Tile& tile, int top, int lane) {
  prefetch(lane < 16 && !RAW_INPUT ? input_scale(args, tile, top + lane) : weight_scale(args, tile, lane % 16 * 9));
}

// The usual case, on a warp's accumulators: every sum is safe beside the worst column's loss, and the scales fit
// floats. Otherwise it changes nothing and returns false. `x` has the scales of the thread's two rows.
DEV bool settle_in_registers(const Args& args, const Tile& tile, int top, int lane, Vec<2, RowScale> x,
                             float (&sums)[SUM_COLS / 2]) {
  auto moderate = [](RowScale scale) { return abs(scale.exponent) <= 60; };
  RowScale w[PITCH / 32];
  float smallest[2] = {INFINITE, INFINITE};
  bool usual = true;
  int worst = __float_as_int(-INFINITE);  // as integers these floats keep their order, and NaN is the largest
#pragma unroll
  for (int i = 0; i < PITCH / 32; ++i) w[i] = *weight_scale(args, tile, 32 * i + lane);
#pragma unroll
  for (int i = 0; i < SUM_COLS / 2; ++i) smallest[i / 2 % 2] = fminf(smallest[i / 2 % 2], fabsf(sums[i]));
#pragma unroll
  for (RowScale scale : w) usual &= moderate(scale), worst = max(worst, __float_as_int(scale.safe_above));
  worst = __reduce_max_sync(~0u, worst);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    bool outside = top + lane / 4 + 8 * half >= tile.rows;
    usual &= outside | (moderate(x[half]) & (x[half].safe_above + __int_as_float(worst) <= smallest[half]));
  }
  if (!__all_sync(~0u, usual)) return false;

#pragma unroll
  for (int j = 0; j < SUM_COLS / 8; ++j)
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float factor = __shfl_sync(~0u, power_of_two(w[j / 4].exponent), j % 4 * 8 + lane % 4 * 2 + i);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        float& sum = sums[4 * j + 2 * half + i];
        sum = sum * power_of_two(x[half].exponent) * factor;
      }
    }
  return true;
}

// Beyond ±252 the exponent makes no difference to a sum or a bias: the result has left the range that matters.
DEV float times_power_of_two(float value, int exponent) {
  exponent = max(-252, min(exponent, 252));
  return value * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
}

// The whole guard, output by output, with a lane for each column. What is lost may also be nothing beside the bias.
DEV void settle_patch(const Args& args, const Tile& tile, int top, int left, int lane, Singles& singles) {
  int c = left + lane;
  RowScale w = *weight_scale(args, tile, c);
#if HAS_BIAS
  float bias = fabsf(args.bias[tile.feature(args, c)]);
#else
  float bias = 0;
#endif
  u32 flagged = 0;  // a bit for each row
#pragma unroll 4
  for (int i = 0; i < PATCH_ROWS; ++i) {
    RowScale x = *input_scale(args, tile, top + i);
    int exponent = x.exponent + w.exponent;
    float& sum = tile(top + i, c);
    bool safe = x.safe_above + w.safe_above <= fabsf(sum) + times_power_of_two(bias, -exponent);
    flagged |= u32(!safe & (top + i < tile.rows) & tile.has_sums(c)) << i;
    sum = times_power_of_two(sum, exponent);
  }
  __syncwarp();

  if (__reduce_add_sync(~0u, __popc(flagged)) > MOST_SINGLE_REPAIRS) return repair_patch(args, tile, top, left, lane);
  for (; flagged; flagged &= flagged - 1)
    singles.outputs[atomicAdd(&singles.count, 1)] = (top + __ffs(flagged) - 1) * PITCH + c;
}

// Shares out among the tail's warps the patches of the strips that are `wanted`, and then the single repairs.
// The tile's values are visible to every thread afterwards.
template <class Wanted> DEV void settle_strips(const Args& args, const Tile& tile, int thread, Wanted wanted) {
  constexpr int WARPS = TAIL_THREADS / 32;
  __shared__ Singles singles;
  if (thread == 0) singles.count = 0;
  sync_tail();
#pragma unroll 1
  for (int patch = thread / 32; patch < PATCHES; patch += WARPS) {
    int strip = patch / PATCHES_ACROSS, left = patch % PATCHES_ACROSS * PATCH_COLS;
    if (wanted(strip) && strip * PATCH_ROWS < tile.rows && (BRANCHES > 1 || left < tile.cols))
      settle_patch(args, tile, strip * PATCH_ROWS, left, afresh(thread) % 32, singles);
  }
  sync_tail();
#pragma unroll 1
  for (int at = thread / 32; at < singles.count; at += WARPS)
    repair_output(args, tile, singles.outputs[at] / PITCH, singles.outputs[at] % PITCH, thread % 32);
  sync_tail();
}
