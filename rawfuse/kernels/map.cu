// result = before(source), over `size` values in the result's order. Neighbouring blocks take the same columns of
// `abreast` bands.
#include "flat.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) map(const __grid_constant__ Args args) {
  follow_earlier_kernels();
  Index own = (blockIdx.x / args.abreast * THREADS + threadIdx.x) * VECTOR, period = args.period.value;
  Index number = own / args.period * args.abreast.value + blockIdx.x % args.abreast, begin = number * BATCH * period;
  if (number >= args.bands) return;
  Band band = {begin, least(begin + BATCH * period, args.size), period, own % args.period};
  band.copy([&](auto like, Index row, Index col) { return source<like.LANES>(args, row, col); },
            [&](auto v, Index row, Index col) { return before(v, args, row, col); },
            [&](auto v, Index at) { store(args.result + at, v); });
}
