// result = before(source), where the source's values follow each other along another axis than the result's.
// The source is read as slabs of `rows` by `cols`, and each slab is written as `cols` by `rows`. A block turns one tile
// over in shared memory, so that both its loads and its stores are neighbours.

constexpr int EACH = TILE_ROWS * TILE_COLS / THREADS;

extern "C" __global__ void __launch_bounds__(THREADS) transpose(const __grid_constant__ Args args) {
  __shared__ Real tile[TILE_ROWS][TILE_COLS + 1];
  follow_earlier_kernels();
  // Blocks go along a slab's shorter side first, so that tiles which share a sector meet in L2.
  const Divisor& first = DOWN_FIRST ? args.tiles_down : args.tiles_across;
  const Divisor& then = DOWN_FIRST ? args.tiles_across : args.tiles_down;
  Index inner = blockIdx.x % first, outer = blockIdx.x / first % then, slab = blockIdx.x / first / then;
  Index top = (DOWN_FIRST ? inner : outer) * TILE_ROWS, left = (DOWN_FIRST ? outer : inner) * TILE_COLS;

  auto r = [](int i) { return threadIdx.x / TILE_COLS + i * THREADS / TILE_COLS; };
  auto c = [](int i) { return threadIdx.x % TILE_COLS + i * THREADS % TILE_COLS; };
  auto row = [&](int i) { return slab * args.rows + least(top + r(i), args.rows - 1); };
  auto col = [&](int i) { return least(left + c(i), args.cols - 1); };
  Vec<1> held[EACH];
#pragma unroll
  for (int i = 0; i < EACH; ++i) held[i] = source<1>(args, row(i), col(i));
#pragma unroll
  for (int i = 0; i < EACH; ++i) tile[r(i)][c(i)] = before(held[i], args, row(i), col(i))[0];
  __syncthreads();

  auto corner = args.result + ((size_t(slab) * args.cols + left) * args.rows + top);
#pragma unroll
  for (int i = 0; i < EACH; ++i) {
    u32 r = (threadIdx.x + i * THREADS) % TILE_ROWS, c = (threadIdx.x + i * THREADS) / TILE_ROWS;
    if (top + r < args.rows && left + c < args.cols) store(corner + (c * args.rows + r), splat<1>(tile[r][c]));
  }
}
