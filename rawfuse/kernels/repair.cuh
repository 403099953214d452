// Recomputes outputs of the split product from the original operands, a warp at a time. In float64 neither a wide range
// nor a long sum loses anything, and non-finite values behave as IEEE says.
#include "hopper.cuh"
#include "split.cuh"
#include "team.cuh"
#include "tile.cuh"

constexpr int PATCH_ROWS = 16, PATCH_COLS = 32;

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
