// tail(before(source) @ weight.T) to float32 accuracy, from three float16 products of the packed operands:
// lo * hi + hi * lo + hi * hi. One persistent block on each SM works through 128 x 128 tiles, in three roles:
//
//   one thread       copies both operands into a ring of stages, 32 values of K each;
//   two warpgroups   multiply 64 rows each, guard their accumulators, and leave them in a tile in shared memory;
//   seven warps      repair that tile if need be and run the tail on it, while the next one is being multiplied.
//
// Tensor cores truncate as they accumulate, so sums have three levels: RUN stages on the tensor cores,
// STAGES_PER_FLUSH in registers by plain adds, and the rest in the tile.
//
// With SPLIT_DEPTH there are too few tiles to fill the chip, so each block takes one slice of K of one tile. The tail
// then only stores the raw sums, as [slice][row][col], and tail.cu does the rest.
#include "guard.cuh"
#include "tail.cuh"

constexpr int MMA_THREADS = 256, STAGES_PER_FLUSH = 2048 / BLOCK_DEPTH;
static_assert(TILE_ROWS == 128 && TILE_COLS == 128 && BLOCK_DEPTH == 32);
static_assert(MMA_THREADS + TAIL_THREADS + 32 == THREADS && STAGES_PER_FLUSH % RUN == 0);

struct Stage { char input[TILE_ROWS][128], weight[TILE_COLS][128]; };

struct alignas(1024) Shared {
  Stage stages[STAGES];
  float tile[TILE_ROWS * TILE_COLS];
  Barrier filled[STAGES], drained[STAGES], tile_filled, tile_drained;
  bool settled[MMA_THREADS / 32];
};
static_assert(sizeof(Shared) == SHARED_BYTES);

// A role's place in the ring of stages.
struct Ring {
  u32 stage = 0, parity = 0;

  DEV void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

DEV Index slice_of(const Args& args, Index number) { return SPLIT_DEPTH ? number / args.tiles : 0; }

// Tiles run down bands of BAND tile rows, so those in flight together share their operands in L2.
DEV Tile tile_at(Shared& shared, const Args& args, Index number) {
  number -= slice_of(args, number) * args.tiles.value;
  Index first_row = number / args.tiles_per_band * BAND;
  u32 within = number % args.tiles_per_band, height = least<Index>(args.tile_rows - first_row, BAND);
  return Tile::at(shared.tile, args, first_row + within % height, within / height);
}

DEV void copy_operands(Shared& shared, const Args& args) {
  Ring ring;
  for (Index number = blockIdx.x; number < args.tasks; number += gridDim.x) {
    Tile tile = tile_at(shared, args, number);
    int first = slice_of(args, number) * args.blocks;
    for (int block = first; block < first + int(args.blocks); ++block, ring.advance()) {
      Stage& stage = shared.stages[ring.stage];
      Barrier& filled = shared.filled[ring.stage];
      shared.drained[ring.stage].wait(ring.parity ^ 1);
      filled.arrive_expecting(sizeof(Stage));
      tma_load(stage.input, args.input_map, filled, block * 2 * BLOCK_DEPTH, tile.row);
      tma_load(stage.weight, args.weight_map, filled, block * 2 * BLOCK_DEPTH, tile.col);
    }
  }
}

// The warpgroups take turns, so that while one adds, the other has the tensor cores. Barrier 1 is the tail's.
DEV void await_turn(int group) { asm volatile("bar.sync %0, %1;" ::"r"(2 + group), "n"(MMA_THREADS) : "memory"); }
DEV void pass_turn(int group) { asm volatile("bar.arrive %0, %1;" ::"r"(3 - group), "n"(MMA_THREADS) : "memory"); }

// Adds the product of the next RUN stages to `sums`.
DEV void multiply_run(Shared& shared, Ring& ring, int warpgroup, float (&run)[64], float (&sums)[64]) {
  // All waiting comes first. While the tail competes for issue slots, a wait between products leaves the cores idle.
  u32 stages[RUN];
#pragma unroll
  for (u32& stage : stages) {
    stage = ring.stage;
    shared.filled[stage].wait(ring.parity);
    ring.advance();
  }
  constexpr int HI = 0, LO = 1, PART_BYTES = 2 * BLOCK_DEPTH;
  Operand x = Operand::at(shared.stages[0].input[64 * warpgroup]), w = Operand::at(shared.stages[0].weight);
  auto multiply = [&](int step, int x_part, int w_part, bool accumulate) {
    Operand a = x.skip(stages[step], sizeof(Stage)).skip(x_part, PART_BYTES);
    Operand b = w.skip(stages[step], sizeof(Stage)).skip(w_part, PART_BYTES);
    wgmma(run, a, b, accumulate);
    wgmma(run, a.skip(1, PART_BYTES / 2), b.skip(1, PART_BYTES / 2), true);
  };

  // The small terms come first, while there is little to truncate.
  await_turn(warpgroup);
  wgmma_begin();
#pragma unroll
  for (int step = 0; step < RUN; ++step) multiply(step, LO, HI, step > 0), multiply(step, HI, LO, true);
#pragma unroll
  for (int step = 0; step < RUN; ++step) multiply(step, HI, HI, true);
  pass_turn(warpgroup);
  wgmma_finish();

  if (elect_one())
    for (u32 stage : stages) shared.drained[stage].arrive();
#pragma unroll
  for (int i = 0; i < 64; ++i) sums[i] += landed(run[i]);
}

// Hands `use` each pair of this thread's sums, with its place in the tile.
template <class Use> DEV void with_tile(const Tile& tile, float (&sums)[64], Use use) {
  int r = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, c = threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < 64; i += 2) {
    // The swizzle repeats every 8 rows and 32 columns. Saying so leaves four addresses to keep in registers.
    Vec<2>* first = &tile.vector<2>(r, c + i / 4 % 4 * 8);
    use(sums[i], sums[i + 1], first[(i / 2 % 2 * 8 * TILE_COLS + i / 16 * 32) / 2]);
  }
}

DEV void multiply_tiles(Shared& shared, const Args& args) {
  int warp = uniform(threadIdx.x / 32), warpgroup = warp / 4, lane = threadIdx.x % 32;
  Ring ring;
  u32 tile_parity = 0;
  float run[64];
  if (warpgroup == 1) pass_turn(warpgroup);
  for (Index number = blockIdx.x; number < args.tasks; number += gridDim.x, tile_parity ^= 1) {
    Tile tile = tile_at(shared, args, number);
    if (!SPLIT_DEPTH) prefetch_scales(args, tile, warp * 16, lane);
    for (int done = 0; done < args.blocks; done += STAGES_PER_FLUSH) {
      float sums[64] = {};
#pragma unroll 1
      for (int left = least<int>(args.blocks - done, STAGES_PER_FLUSH); left > 0; left -= RUN)
        multiply_run(shared, ring, warpgroup, run, sums);

      if (done > 0) with_tile(tile, sums, [](float& a, float& b, Vec<2> earlier) { a += earlier[0], b += earlier[1]; });
      bool last = done + STAGES_PER_FLUSH >= args.blocks;
      bool settled = !SPLIT_DEPTH && last && settle_in_registers(args, tile, warp * 16, lane, sums);
      if (done == 0) shared.tile_drained.wait(tile_parity ^ 1);
      with_tile(tile, sums, [](float a, float b, Vec<2>& place) { place = {a, b}; });
      if (lane == 0) shared.settled[warp] = settled;
    }
    shared.tile_filled.arrive();
  }
  if (warpgroup == 0) await_turn(warpgroup);  // leaves no barrier half reached
}

DEV void finish_tiles(Shared& shared, const Args& args, int thread) {
  u32 tile_parity = 0;
  for (Index number = blockIdx.x; number < args.tasks; number += gridDim.x, tile_parity ^= 1) {
    thread = afresh(thread);  // or what each phase derives from it would stay in registers through all the others
    Tile tile = tile_at(shared, args, number);
    shared.tile_filled.wait(tile_parity);
    if (!SPLIT_DEPTH && !__all_sync(~0u, shared.settled[thread % 8])) {
      settle_strips(args, tile, thread, [&](int strip) { return !shared.settled[strip]; });
      sync_tail();
    }
    tile.row += slice_of(args, number) * args.rows;
    run_tail(args, tile, thread);
    shared.tile_drained.arrive();
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) product(const __grid_constant__ Args args) {
  extern __shared__ Shared shared_memory[];
  Shared& shared = shared_memory[0];
  if (threadIdx.x == 0) {
    for (Barrier& filled : shared.filled) filled.init(1);
    for (Barrier& drained : shared.drained) drained.init(MMA_THREADS / 32);
    shared.tile_filled.init(MMA_THREADS), shared.tile_drained.init(TAIL_THREADS);
    publish_barriers();
  }
  __syncthreads();

  if (threadIdx.x < MMA_THREADS) {
    grow_registers<144>();
    multiply_tiles(shared, args);
  } else {
    shrink_registers<112>();
    int thread = threadIdx.x - MMA_THREADS;
    if (uniform(thread) < TAIL_THREADS) finish_tiles(shared, args, thread);
    else if (elect_one()) copy_operands(shared, args);
  }
}
