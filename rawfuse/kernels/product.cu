// tail(before(source) @ weight.T) on 16-bit tensor cores. Float32 operands are SCALED and packed (split.cuh), with
// LOW_PARTS or without. One persistent block on each SM works through tasks (tasks.cuh), in three roles:
//
//   one thread       copies both operands into a ring of stages;
//   two warpgroups   multiply them, guard their sums, and leave those in a tile in shared memory;
//   seven warps      repair that tile if need be and run the tail on it, while the next one is being multiplied.
//
// Sums stay in registers for at most STAGES_PER_FLUSH, and are then added into the tile, so that long sums stay exact.
// Two tiles ABREAST pass through shared memory one after the other, so their K is never longer than that.
#include "multiply.cuh"
#include "tail.cuh"
#include "tasks.cuh"
#if SCALED
#include "guard.cuh"
#endif

static_assert(TILE_ROWS == TASK_ROWS && MMA_THREADS + TAIL_THREADS + 32 == THREADS && STAGES_PER_FLUSH % RUN == 0);

struct alignas(1024) Shared {
  float tile[TILE_ROWS * PITCH];
  Stages stages;
  Barrier tile_filled, tile_drained;
  bool settled[MMA_THREADS / 32];
};
static_assert(sizeof(Shared) == SHARED_BYTES);

DEV void copy_operands(Stages& stages, const Args& args) {
  Ring ring;
  for (Index number = blockIdx.x; number < args.tasks; number += gridDim.x) {
    Task task = Task::at(args, number);
    for (int block = task.first_block; block < task.first_block + task.blocks; ++block, ring.advance()) {
      Stage& stage = stages.stage[ring.at];
      Barrier& filled = stages.filled[ring.at];
      stages.drained[ring.at].wait(ring.parity ^ 1);
      filled.arrive_expecting(sizeof(Stage));
      tma_load(stage.input, args.input_map, filled, 64 * block, task.corner.row);
#pragma unroll
      for (int box = 0; box < ABREAST * BRANCHES; ++box) {
        Index feature = box % BRANCHES * args.cols + task.corner.col + box / BRANCHES * TILE_COLS;
        tma_load(stage.weight[box * BRANCH_COLS], args.weight_map, filled, 64 * block, feature);
      }
    }
  }
}

// Hands `use` each pair of this thread's sums, with its place in the tile.
template <class Use> DEV void with_tile(const Tile& tile, float* sums, Use use) {
  int r = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, c = threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < SUM_COLS / 2; i += 2) {
    // The swizzle repeats every 8 rows and 32 columns. Saying so leaves four addresses to keep in registers.
    Vec<2>* first = &tile.vector<2>(r, c + i / 4 % 4 * 8);
    use(sums[i], sums[i + 1], first[(i / 2 % 2 * 8 * PITCH + i / 16 * 32) / 2]);
  }
}

DEV void multiply_tiles(Shared& shared, const Args& args) {
  int warp = uniform(threadIdx.x / 32), warpgroup = warp / 4, lane = threadIdx.x % 32;
  Ring ring;
  u32 tile_parity = 0;
  float sums[SUMS];
#if LOW_PARTS
  if (warpgroup == 1) pass_turn(warpgroup);
#endif
  for (Index number = blockIdx.x; number < args.tasks; number += gridDim.x) {
    Task task = Task::at(args, number);
    auto tile_at = [&](int at) { return Tile::at(shared.tile, args, task.corner.row, task.corner.col + at * TILE_COLS); };
    auto exists = [&](int at) { return at == 0 || task.corner.col + at * TILE_COLS < args.cols; };
#if SCALED
    for (int at = 0; at < ABREAST && exists(at); ++at) prefetch_scales(args, tile_at(at), warp * 16, lane);
#endif
    for (int done = 0; done < (ABREAST > 1 ? 1 : task.blocks); done += STAGES_PER_FLUSH) {
      multiply_stages(sums, shared.stages, ring, warpgroup, least(task.blocks - done, STAGES_PER_FLUSH));
      bool last = ABREAST > 1 || done + STAGES_PER_FLUSH >= task.blocks;
#pragma unroll
      for (int at = 0; at < ABREAST && exists(at); ++at) {
        Tile tile = tile_at(at);
        float* own = sums + at * SUM_COLS / 2;
        if (done > 0) with_tile(tile, own, [](float& a, float& b, Vec<2> earlier) { a += earlier[0], b += earlier[1]; });
#if SCALED
        bool settled = last && !task.sliced && settle_in_registers(args, tile, warp * 16, lane, own);
#else
        bool settled = true;
#endif
        if (done == 0) shared.tile_drained.wait(tile_parity ^= 1);
        with_tile(tile, own, [](float a, float b, Vec<2>& place) { place = {a, b}; });
        if (lane == 0) shared.settled[warp] = settled;
        if (last) shared.tile_filled.arrive();
      }
    }
  }
#if LOW_PARTS
  if (warpgroup == 0) await_turn(warpgroup);  // leaves no barrier half reached
#endif
}

DEV void store_slice(float* sums, const Tile& tile, int thread) {
#pragma unroll 2
  for (u32 at = 4 * thread; at < tile.rows * PITCH; at += 4 * TAIL_THREADS)
    store(sums + at, tile.vector<4>(at / PITCH, at % PITCH));
}

DEV void finish_tiles(Shared& shared, const Args& args, int thread) {
  u32 tile_parity = 1;
  for (Index number = blockIdx.x; number < args.tasks; number += gridDim.x) {
    Task task = Task::at(args, number);
#pragma unroll 1
    for (int at = 0; at < ABREAST && task.corner.col + at * TILE_COLS < args.cols; ++at) {
      thread = afresh(thread);  // or what each phase derives from it would stay in registers through all the others
      Tile tile = Tile::at(shared.tile, args, task.corner.row, task.corner.col + at * TILE_COLS);
      shared.tile_filled.wait(tile_parity ^= 1);
      if (task.sliced) {
        store_slice(args.sums + (size_t(number - args.whole_tasks) * ABREAST + at) * (TILE_ROWS * PITCH), tile, thread);
      } else {
#if SCALED
        if (!__all_sync(~0u, shared.settled[thread % 8])) {
          settle_strips(args, tile, thread, [&](int strip) { return !shared.settled[strip]; });
          sync_tail();
        }
#endif
        run_tail(args, tile, thread);
      }
      shared.tile_drained.arrive();
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) product(const __grid_constant__ Args args) {
  extern __shared__ Shared shared_memory[];
  Shared& shared = shared_memory[0];
  if (threadIdx.x == 0) {
    for (Barrier& filled : shared.stages.filled) filled.init(1);
    for (Barrier& drained : shared.stages.drained) drained.init(MMA_THREADS / 32);
    shared.tile_filled.init(MMA_THREADS), shared.tile_drained.init(TAIL_THREADS);
    publish_barriers();
    prefetch_map(args.input_map), prefetch_map(args.weight_map);
  }
  __syncthreads();
  follow_earlier_kernels();

  constexpr int MMA_REGISTERS = ABREAST > 1 ? 160 : 144;
  if (threadIdx.x < MMA_THREADS) {
    grow_registers<MMA_REGISTERS>();
    multiply_tiles(shared, args);
  } else {
    shrink_registers<256 - MMA_REGISTERS>();
    int thread = threadIdx.x - MMA_THREADS;
    if (uniform(thread) < TAIL_THREADS) finish_tiles(shared, args, thread);
    else if (elect_one()) copy_operands(shared.stages, args);
  }
}
