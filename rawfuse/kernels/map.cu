// result = before(source), over `size` values as one flat row. A thread takes BATCH vectors.

extern "C" __global__ void __launch_bounds__(THREADS) map(const __grid_constant__ Args args) {
  Index whole = args.size / VECTOR * VECTOR;
  Index first = (Index(blockIdx.x) * THREADS * BATCH + threadIdx.x) * VECTOR;
  if (first < whole) {
    // Clamping, unlike a branch, lets all the loads start before the first is used.
    auto col = [&](int i) { return least<Index>(first + i * THREADS * VECTOR, whole - VECTOR); };
    Vec<VECTOR> held[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) held[i] = source<VECTOR>(args, 0, col(i));
#pragma unroll
    for (int i = 0; i < BATCH; ++i) held[i] = before(held[i], args, 0, col(i));
#pragma unroll
    for (int i = 0; i < BATCH; ++i)
      if (first + i * THREADS * VECTOR < whole) store(args.result + col(i), held[i]);
  }
  Index left_over = whole + threadIdx.x;
  if (blockIdx.x == 0 && left_over < args.size)
    store(args.result + left_over, before(source<1>(args, 0, left_over), args, 0, left_over));
}
