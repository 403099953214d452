// Recomputes outputs of the split product from the original operands, a warp at a time. Neither a wide range nor a long
// sum loses anything here, and non-finite values behave as IEEE says.
// Both loops wait on memory, so they load ahead in proportion to REPAIR_VECTORS, as far as the registers allow.
#include "depth.cuh"
#include "hopper.cuh"
#include "team.cuh"
#include "tile.cuh"

constexpr int PATCH_ROWS = 16, PATCH_COLS = 32;

DEV DepthVector weight_at(const Args& args, Index col, Index k) {
  return within_depth(args, k, [&](Index k) { return load<DEPTH_VECTOR>(args.weight + size_t(col) * args.depth + k); });
}

// The lanes share one dot product. Short sums are float32, because float64 has to queue behind wgmma.
DEV void repair_output(const Args& args, const Tile& tile, int r, int c, int lane) {
  constexpr int STEP = 32 * DEPTH_VECTOR, BATCH = 4 * REPAIR_VECTORS;
  double sum = 0;
#pragma unroll 1
  for (Index done = 0; done < args.depth; done += BATCH * STEP) {
    float part = 0;
#pragma unroll
    for (int step = 0; step < BATCH; ++step) {
      Index k = done + step * STEP + lane * DEPTH_VECTOR;
      DepthVector x = input_at(args, tile.row + r, k), w = weight_at(args, tile.col + c, k);
#pragma unroll
      for (int i = 0; i < DEPTH_VECTOR; ++i) part = fmaf(x[i], w[i], part);
    }
    sum += part;
  }
  float total = Team<32>::sum(float(sum));
  if (lane == 0) tile(r, c) = total;
}

// A small matrix product on the float64 tensor cores. The order of K is free, so each lane loads neighbours.
DEV void repair_patch(const Args& args, const Tile& tile, int top, int left, int lane) {
  constexpr int UNROLL = REPAIR_VECTORS;
  auto row = [&](int r) { return tile.row + least(top + r + lane / 4, tile.rows - 1); };
  auto col = [&](int c) { return tile.col + least(left + c + lane / 4, tile.cols - 1); };
  double sums[PATCH_COLS / 8][4] = {};
#pragma unroll UNROLL
  for (Index done = 0; done < args.depth; done += 4 * DEPTH_VECTOR) {
    Index k = done + lane % 4 * DEPTH_VECTOR;
    DepthVector upper = input_at(args, row(0), k), lower = input_at(args, row(8), k);
#pragma unroll
    for (int j = 0; j < PATCH_COLS / 8; ++j) {
      DepthVector w = weight_at(args, col(8 * j), k);
#pragma unroll
      for (int i = 0; i < DEPTH_VECTOR; ++i) mma_float64(sums[j], upper[i], lower[i], w[i]);
    }
  }
#pragma unroll
  for (int j = 0; j < PATCH_COLS / 8; ++j)
#pragma unroll
    for (int i = 0; i < 4; ++i) tile(top + lane / 4 + i / 2 * 8, left + 8 * j + lane % 4 * 2 + i % 2) = sums[j][i];
}
