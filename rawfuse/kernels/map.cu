// result = before(source), over `size` values in the result's order. A thread takes BATCH vectors, a `period` apart.
// A value's index is row + col, where `row` is a multiple of the period. Operands that repeat with the period depend on
// `col` alone, so a thread loads them once.

extern "C" __global__ void __launch_bounds__(THREADS) map(const __grid_constant__ Args args) {
  Index whole = args.size / VECTOR * VECTOR, own = (Index(blockIdx.x) * THREADS + threadIdx.x) * VECTOR;
  Index first_row = own / args.period * BATCH * args.period.value, col = own % args.period;
  if (first_row + col < whole) {
    auto inside = [&](int i) { return first_row + i * args.period.value + col < whole; };
    // Reading the first vector again, unlike a branch, lets all the loads start before one is used.
    auto row = [&](int i) { return inside(i) ? first_row + i * args.period.value : first_row; };
    Vec<VECTOR> held[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) held[i] = source<VECTOR>(args, row(i), col);
#pragma unroll
    for (int i = 0; i < BATCH; ++i) held[i] = before(held[i], args, row(i), col);
#pragma unroll
    for (int i = 0; i < BATCH; ++i)
      if (inside(i)) store(args.result + (row(i) + col), held[i]);
  }
  Index left_over = whole + threadIdx.x;
  if (blockIdx.x == 0 && left_over < args.size)
    store(args.result + left_over, before(source<1>(args, 0, left_over), args, 0, left_over));
}
