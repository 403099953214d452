// after(before(source) @ weight.T), where one operand has at most FEW rows: the input with FEW_INPUTS, or else the
// weight. The other is read once, at the speed of memory, and multiplied by plain FMAs.
//
// A warp takes EACH of the many rows, and DEEP warps share them along K. If that is too little work to fill the chip,
// K is also cut into slices of `slice_depth`, whose results are [slice][row][col].
#include "team.cuh"

constexpr int WARPS = THREADS / 32, SUMS = FEW * EACH, SUMS_A_LANE = ceil_div(SUMS, 32), STEP = DEEP * 32 * VECTOR;
constexpr int FLUSH = 128 / VECTOR * STEP;  // sums go on in float64 after this much of K, so that long ones stay exact
static_assert(FLUSH % (BATCH * STEP) == 0);

DEV Vec<VECTOR> operand(const Args& args, bool of_input, Index row, Index k) {
  if (!of_input) return weight<VECTOR>(args, least(row, args.cols - 1), k);
  row = least(row, args.rows - 1);
  return before(source<VECTOR>(args, row, k), args, row, k);
}

// Adds N steps from `k` on. At the END, a vector starts early enough to fit, and the lanes that it gains count as 0.
template <int N, bool END> DEV void multiply(const Args& args, Real (&sums)[SUMS], Index many, Index k, Index end) {
  auto fetch = [&](bool of_input, Index row, int step) {
    Index wanted = k + step * STEP, at = END ? least(wanted, end - VECTOR) : wanted;
    Vec<VECTOR> v = operand(args, of_input, row, at);
    return by_lane<VECTOR>([&](int i) { return !END || at + i >= wanted ? v[i] : 0; });
  };
  Vec<VECTOR> streamed[N][EACH];
#pragma unroll
  for (int i = 0; i < N * EACH; ++i) streamed[i / EACH][i % EACH] = fetch(!FEW_INPUTS, many + i % EACH, i / EACH);
#pragma unroll
  for (int i = 0; i < N * FEW; ++i) {
    Vec<VECTOR> kept = fetch(FEW_INPUTS, i % FEW, i / FEW);
#pragma unroll
    for (int j = 0; j < EACH * VECTOR; ++j) {
      Real& sum = sums[j / VECTOR * FEW + i % FEW];
      sum = fma(streamed[i / FEW][j / VECTOR][j % VECTOR], kept[j % VECTOR], sum);
    }
  }
}

// Adds the sums over a warp. At each step a lane hands half of its sums over, so it ends with only SUMS_A_LANE of them,
// in front: those from number lane * SUMS / 32 on.
template <int DISTANCE = 16> DEV void share_out(Real (&sums)[SUMS], int lane) {
  constexpr int HALF = SUMS * DISTANCE / 32;
#pragma unroll
  for (int i = 0; i < (HALF ? HALF : 1); ++i) {
    Real low = sums[i], high = sums[i + HALF];
    sums[i] = (lane & DISTANCE ? high : low) + __shfl_xor_sync(~0u, lane & DISTANCE ? low : high, DISTANCE);
  }
  if constexpr (DISTANCE > 1) share_out<DISTANCE / 2>(sums, lane);
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) stream(const __grid_constant__ Args args) {
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  Index slice = blockIdx.x / args.blocks_a_slice, first = blockIdx.x % args.blocks_a_slice * (WARPS / DEEP * EACH);
  Index many = first + warp / DEEP * EACH, own = (warp % DEEP * 32 + lane) * VECTOR;
  Index begin = slice * args.slice_depth, end = least(begin + args.slice_depth, args.depth);

  double totals[SUMS_A_LANE] = {};
  for (Index k = begin; k < end;) {
    Real sums[SUMS] = {};
    Index stop = least<Index>(k + FLUSH, end);
#pragma unroll 1
    for (; k + BATCH * STEP <= stop; k += BATCH * STEP) multiply<BATCH, false>(args, sums, many, k + own, end);
#pragma unroll 1
    for (; k < stop; k += STEP) multiply<1, true>(args, sums, many, k + own, end);
    share_out(sums, lane);
#pragma unroll
    for (int i = 0; i < SUMS_A_LANE; ++i) totals[i] += sums[i];
  }

  __shared__ double shares[WARPS][SUMS];
#pragma unroll
  for (int i = 0; i < SUMS_A_LANE; ++i)
    if (lane * SUMS % 32 == 0) shares[warp][lane * SUMS / 32 + i] = totals[i];
  __syncthreads();

#pragma unroll 1
  for (u32 output = threadIdx.x; output < WARPS / DEEP * SUMS; output += THREADS) {
    double total = 0;
#pragma unroll
    for (int i = 0; i < DEEP; ++i) total += shares[output / SUMS * DEEP + i][output % SUMS];
    Index few = output % FEW, other = first + output / FEW;
    Index row = FEW_INPUTS ? few : other, col = FEW_INPUTS ? other : few;
    if (row >= args.rows || col >= args.cols) continue;
    size_t offset = (size_t(slice) * args.rows + row) * args.cols + col;
    store(args.result + offset, after(splat<1>(Real(total)), args, row, col));
  }
}
