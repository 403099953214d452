// result = before(source), over `size` values in the result's order.
#include "flat.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) map(const __grid_constant__ Args args) {
  Index own = (Index(blockIdx.x) * THREADS + threadIdx.x) * VECTOR, period = args.period.value;
  Index begin = own / args.period * BATCH * period;
  if (begin >= args.size) return;
  Band band = {begin, least(begin + BATCH * period, args.size), period, own % args.period};
  band.copy([&](auto like, Index row, Index col) { return source<like.LANES>(args, row, col); },
            [&](auto v, Index row, Index col) { return before(v, args, row, col); },
            [&](auto v, Index at) { store(args.result + at, v); });
}
