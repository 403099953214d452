// Turns a tile of the split product's sums into results. The guard keeps a sum if what the split lost is small beside
// it, and undoes the scaling. Any other output is recomputed from the original operands, in float64, where neither
// a wide range nor a long sum loses anything and non-finite values behave as IEEE says.
// A warp takes a patch of the tile and needs no other warp.
#include "hopper.cuh"
#include "split.cuh"
#include "team.cuh"
#include "tile.cuh"

constexpr int PATCH_ROWS = 16, PATCH_COLS = 32;
constexpr int MOST_SINGLE_REPAIRS = 24;  // beyond this many in a patch, recomputing all of it is faster

DEV Vec<4> input_quad(const Args& args, Index row, Index first) {
  return quad_at<DEPTH_VECTOR>(first, args.depth, [&](Index k) { return before(source<DEPTH_VECTOR>(args, row, k), args, row, k); });
}

DEV Vec<4> weight_quad(const Args& args, Index col, Index first) {
  return quad_at<DEPTH_VECTOR>(first, args.depth, [&](Index k) { return load<DEPTH_VECTOR>(args.weight + size_t(col) * args.depth + k); });
}

// The lanes share one dot product.
DEV void repair_output(const Args& args, const Tile& tile, int r, int c, int lane) {
  double sum = 0;
#pragma unroll 4
  for (Index k = lane * 4; k < args.depth; k += 128) {
    Vec<4> x = input_quad(args, tile.row + r, k), w = weight_quad(args, tile.col + c, k);
#pragma unroll
    for (int i = 0; i < 4; ++i) sum = fma(double(x[i]), double(w[i]), sum);
  }
  sum = Team<32>::sum(sum);
  if (lane == 0) tile(r, c) = sum;
}

// A small matrix product on the float64 tensor cores. The order of K is free, so each lane loads four neighbours.
DEV void repair_patch(const Args& args, const Tile& tile, int top, int left, int lane) {
  auto row = [&](int r) { return tile.row + least(top + r + lane / 4, tile.rows - 1); };
  auto col = [&](int c) { return tile.col + least(left + c + lane / 4, tile.cols - 1); };
  double sums[PATCH_COLS / 8][4] = {};
#pragma unroll 1
  for (Index done = 0; done < args.depth; done += 16) {
    Index k = done + lane % 4 * 4;
    Vec<4> upper = input_quad(args, row(0), k), lower = input_quad(args, row(8), k), w[PATCH_COLS / 8];
#pragma unroll
    for (int j = 0; j < PATCH_COLS / 8; ++j) w[j] = weight_quad(args, col(8 * j), k);
#pragma unroll
    for (int i = 0; i < 4; ++i)
#pragma unroll
      for (int j = 0; j < PATCH_COLS / 8; ++j) mma_float64(sums[j], upper[i], lower[i], w[j][i]);
  }
#pragma unroll
  for (int j = 0; j < PATCH_COLS / 8; ++j)
#pragma unroll
    for (int i = 0; i < 4; ++i) tile(top + lane / 4 + i / 2 * 8, left + 8 * j + lane % 4 * 2 + i % 2) = sums[j][i];
}

DEV RowScale scale_at(const char* scales, Index row) {
  Vec<4> words = load<4>(reinterpret_cast<const float*>(scales) + size_t(row) * 4);
  return {__float_as_int(words[0]), words[1], words[2]};
}

DEV RowScale input_scale(const Args& args, const Tile& tile, int r) { return scale_at(args.input_scales, tile.row + least(r, tile.rows - 1)); }
DEV RowScale weight_scale(const Args& args, const Tile& tile, int c) { return scale_at(args.weight_scales, tile.col + least(c, tile.cols - 1)); }

// The smallest sum that the losses of two rows cannot spoil. NaN if either row is not finite.
DEV float least_safe_sum(RowScale x, RowScale w) { return x.loss * (w.top / GUARD_TOLERANCE) + w.loss * (x.top / GUARD_TOLERANCE); }

// The usual case: every sum is safe by itself, and the scales fit floats. Otherwise it changes nothing.
DEV bool settle_plain_patch(const Args& args, const Tile& tile, int top, int left, int lane) {
  auto moderate = [](RowScale scale) { return abs(scale.exponent) <= 60; };
  auto factor = [](RowScale scale) { return __int_as_float((127 + scale.exponent) << 23); };
  int r = top + lane / 8, c = left + lane % 8 * 4;
  RowScale x[4], w[4];
  Vec<4> sums[4];
  bool plain = true;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    x[i] = input_scale(args, tile, r + 4 * i), w[i] = weight_scale(args, tile, c + i);
    sums[i] = tile.vector<4>(r + 4 * i, c);
    plain &= moderate(x[i]) & moderate(w[i]);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      plain &= least_safe_sum(x[i], w[j]) <= fabsf(sums[i][j]);
      sums[i][j] = sums[i][j] * factor(x[i]) * factor(w[j]);
    }
  if (!__all_sync(~0u, plain)) return false;
#pragma unroll
  for (int i = 0; i < 4; ++i) tile.vector<4>(r + 4 * i, c) = sums[i];
  return true;
}

// The whole guard, with a lane for each column. The bias counts too: what is lost may be nothing beside it.
DEV void settle_any_patch(const Args& args, const Tile& tile, int top, int left, int lane) {
  int c = left + lane;
  RowScale w = weight_scale(args, tile, c);
#if HAS_BIAS
  float bias = fabsf(args.bias[tile.col + least(c, tile.cols - 1)]);
#else
  float bias = 0;
#endif
  u32 flagged = 0;  // a bit for each row
#pragma unroll 2
  for (int i = 0; i < least(PATCH_ROWS, tile.rows - top); ++i) {
    RowScale x = input_scale(args, tile, top + i);
    int exponent = x.exponent + w.exponent;
    float& sum = tile(top + i, c);
    if (c < tile.cols && !(least_safe_sum(x, w) <= fabsf(sum) + ldexpf(bias, -exponent))) flagged |= 1 << i;
    sum = ldexpf(sum, exponent);
  }
  __syncwarp();

  if (__reduce_add_sync(~0u, __popc(flagged)) > MOST_SINGLE_REPAIRS) return repair_patch(args, tile, top, left, lane);
  while (u32 lanes = __ballot_sync(~0u, flagged)) {
    int owner = __ffs(lanes) - 1, i = __ffs(__shfl_sync(~0u, flagged, owner)) - 1;
    repair_output(args, tile, top + i, left + owner, lane);
    if (lane == owner) flagged &= flagged - 1;
  }
}

DEV void settle(const Args& args, const Tile& tile, int thread) {
  constexpr int ACROSS = TILE_COLS / PATCH_COLS;
#pragma unroll 1
  for (int patch = thread / 32; patch < ceil_div(tile.rows, PATCH_ROWS) * ACROSS; patch += TAIL_THREADS / 32) {
    int top = patch / ACROSS * PATCH_ROWS, left = patch % ACROSS * PATCH_COLS;
    if (left < tile.cols && !settle_plain_patch(args, tile, top, left, thread % 32))
      settle_any_patch(args, tile, top, left, thread % 32);
  }
}
