// after(before(source) @ weight.T), where one operand has few rows: the input with FEW_INPUTS, or else the weight.
// The other is read from memory once, unpacked.
//
// A warp takes EACH of the many rows by FEW of the few, and DEEP warps share those along K. Any more of the few go to
// neighbouring blocks, `abreast` in all. If that is too little work to fill the chip, K is also cut into slices of
// `slice_depth`, whose results are [slice][row][col].
#include "team.cuh"

template <int V> DEV Vec<V> operand(const Args& args, bool is_few, Index row, Index k) {
  if (is_few != FEW_INPUTS) return weight<V>(args, least(row, args.cols - 1), k);
  row = least(row, args.rows - 1);
  return before(source<V>(args, row, k), args, row, k);
}

// Either file has a struct Sums for one warp, with LANES_DEEP lanes side by side along K, and
//   add<N>(fetch)   adds the products of N steps, where fetch(is_few, row, step) gives a lane's vector
//   flush(totals)   adds the sums to totals[EACH][FEW]
#if TENSOR_CORES
#include "stream_mma.cuh"
#else
#include "stream_fma.cuh"
#endif

constexpr int WARPS = THREADS / 32, OUTPUTS = EACH * FEW, STEP = Sums::LANES_DEEP * VECTOR, RUN = BATCH * STEP;

// Adds one warp's runs of [k, end) to its totals. Those are float64, so that long sums stay exact.
DEV void multiply(const Args& args, double* totals, Index few, Index many, Index k, Index end) {
  Index own = threadIdx.x % Sums::LANES_DEEP * VECTOR;
  while (k < end) {
    Sums sums = {};
    Index stop = k + Sums::MOST_RUNS * DEEP * RUN;
#pragma unroll 1
    for (; k < stop && k + RUN <= end; k += DEEP * RUN)
      sums.add<BATCH>([&](bool is_few, Index row, int step) {
        return operand<VECTOR>(args, is_few, (is_few ? few : many) + row, k + own + step * STEP);
      });
    // The run that K ends in goes value by value.
#pragma unroll 1
    for (; k < stop && k < end; k += STEP)
      sums.add<1>([&](bool is_few, Index row, int) {
        return by_lane<VECTOR>([&](int i) {
          Real value = operand<1>(args, is_few, (is_few ? few : many) + row, least(k + own + i, end - 1))[0];
          return k + own + i < end ? value : 0;
        });
      });
    sums.flush(totals);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) stream(const __grid_constant__ Args args) {
  __shared__ double totals[WARPS][OUTPUTS];
  follow_earlier_kernels();
  int warp = threadIdx.x / 32;
  Index slice = blockIdx.x / args.blocks_a_slice, block = blockIdx.x % args.blocks_a_slice;
  Index first_few = block % args.abreast * FEW, first = block / args.abreast * (WARPS / DEEP * EACH);
  Index begin = slice * args.slice_depth, end = least(begin + args.slice_depth, args.depth);
  for (int i = threadIdx.x % 32; i < OUTPUTS; i += 32) totals[warp][i] = 0;
  __syncwarp();
  multiply(args, totals[warp], first_few, first + warp / DEEP * EACH, begin + warp % DEEP * RUN, end);
  __syncthreads();

#pragma unroll 1
  for (u32 output = threadIdx.x; output < WARPS / DEEP * OUTPUTS; output += THREADS) {
    Index few = first_few + output % FEW, many = first + output / FEW;
    Index row = FEW_INPUTS ? few : many, col = FEW_INPUTS ? many : few;
    if (row >= args.rows || col >= args.cols) continue;
    double total = 0;
#pragma unroll
    for (int i = 0; i < DEEP; ++i) total += totals[output / OUTPUTS * DEEP + i][output % OUTPUTS];
    if (TENSOR_CORES && !isfinite(total)) {  // splitting turns infinity, and values from 2^104, into NaN
      total = 0;
      for (Index k = begin; k < end; ++k)
        total += operand<1>(args, true, few, k)[0] * operand<1>(args, false, many, k)[0];
    }
    size_t offset = (size_t(slice) * args.rows + row) * args.cols + col;
    store(args.result + offset, after(splat<1>(Real(total)), args, row, col));
  }
}
