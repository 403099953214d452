// Recomputes outputs of the split product from the original operands, a warp at a time. Neither a wide range nor a long
// sum loses anything here, and non-finite values behave as IEEE says.
// Both loops wait on memory, so they load ahead in proportion to REPAIR_QUADS, as far as the registers allow.
#include "depth.cuh"
#include "hopper.cuh"
#include "team.cuh"
#include "tile.cuh"

constexpr int PATCH_ROWS = 16, PATCH_COLS = 32;

// The rows of the weights are padded with zeros to whole vectors.
DEV Vec<4> weight_quad(const Args& args, Index feature, Index k) {
  Index padded = ceil_div<Index>(args.depth, 4) * 4;
  return within<4>(padded, k, [&](Index k) { return load<4>(args.weight + size_t(feature) * padded + k); });
}

// The lanes share one dot product. Short sums are float32, because float64 has to queue behind wgmma.
DEV void repair_output(const Args& args, const Tile& tile, int r, int c, int lane) {
  constexpr int STEP = 32 * 4, BATCH = REPAIR_QUADS;
  double sum = 0;
#pragma unroll 1
  for (Index done = 0; done < args.depth;) {
    float part = 0;
#pragma unroll 1
    for (Index end = least<Index>(done + 32 * STEP, args.depth); done < end; done += BATCH * STEP) {
      Vec<4> products = {};
#pragma unroll
      for (int step = 0; step < BATCH; ++step) {
        Index k = done + step * STEP + lane * 4;
        Vec<4> x = input_quad(args, tile.row + r, k), w = weight_quad(args, tile.feature(args, c), k);
        products = each([](float sum, float x, float w) { return fmaf(x, w, sum); }, products, x, w);
      }
      part += products[0] + products[1] + (products[2] + products[3]);
    }
    sum += part;
  }
  float total = Team<32>::sum(float(sum));
  if (lane == 0) tile(r, c) = total;
}

// A small matrix product on the float64 tensor cores. The order of K is free, so each lane loads neighbours.
DEV void repair_patch(const Args& args, const Tile& tile, int top, int left, int lane) {
  constexpr int UNROLL = ceil_div(REPAIR_QUADS, 4);
  auto row = [&](int r) { return tile.row + least<int>(afresh(top + r + lane / 4), tile.rows - 1); };
  double sums[PATCH_COLS / 8][4] = {};
#pragma unroll UNROLL
  for (Index done = 0; done < args.depth; done += 16) {
    Index k = done + lane % 4 * 4;
    Vec<4> upper = input_quad(args, row(0), k), lower = input_quad(args, row(8), k);
#pragma unroll
    for (int j = 0; j < PATCH_COLS / 8; ++j) {
      Vec<4> w = weight_quad(args, tile.feature(args, left + 8 * j + lane / 4), k);
#pragma unroll
      for (int i = 0; i < 4; ++i) mma_float64(sums[j], upper[i], lower[i], w[i]);
    }
  }
#pragma unroll
  for (int j = 0; j < PATCH_COLS / 8; ++j)
#pragma unroll
    for (int i = 0; i < 4; ++i) tile(top + lane / 4 + i / 2 * 8, left + 8 * j + lane % 4 * 2 + i % 2) = sums[j][i];
}
