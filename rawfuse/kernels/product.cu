// tail(before(source) @ weight.T) on 16-bit tensor cores. Float32 operands are SCALED and packed (split.cuh), with
// LOW_PARTS or without, except for a RAW_INPUT. One persistent block on each SM works through tasks (tasks.cuh), in
// three roles:
//
//   one thread       copies both operands into a ring of stages;
//   two warpgroups   multiply them, guard their sums, and leave those in a tile in shared memory;
//   seven warps      repair that tile if need be, run the tail on it, and pack rows for later tasks, all while the
//                    next tile is being multiplied.
//
// The ABREAST blocks of a cluster take the tiles of one panel, and share each copy of its rows of the input.
// Sums stay in registers for at most STAGES_PER_FLUSH, and are then added into the tile, so that long sums stay exact.
#include "stages.cuh"
#include "tail.cuh"
#include "tasks.cuh"
#if SCALED
#include "guard.cuh"
#endif
#if RAW_INPUT
#include "multiply_raw.cuh"
#else
#include "multiply.cuh"
#endif
#define PACKS (SCALED && !RAW_INPUT)
#if PACKS
#include "pack_ahead.cuh"
#endif

static_assert(TILE_ROWS == TASK_ROWS && MMA_THREADS + TAIL_THREADS + 32 == THREADS && STAGES_PER_FLUSH % RUN == 0);

struct alignas(1024) Shared {
  float tile[TILE_ROWS * PITCH];
  Stages stages;
  Barrier tile_filled, tile_drained;
  Index first_task;
  bool settled[MMA_THREADS / 32];
};
static_assert(sizeof(Shared) == SHARED_BYTES);

DEV Index task_step() { return gridDim.x / ABREAST; }

// By a whole warp. Clusters that are close on the chip take neighbouring tasks (runtime/placement.py).
DEV Index first_task(const Args& args) {
#if ABREAST > 1
  const u32* order = reinterpret_cast<const u32*>(args.pair_order);
  u32 earlier = 0;
#pragma unroll 3
  for (u32 at = threadIdx.x % 32; at < task_step(); at += 32) earlier += order[at] < order[blockIdx.x / ABREAST];
  return __reduce_add_sync(~0u, earlier);
#else
  return blockIdx.x;
#endif
}

DEV void copy_operands(Stages& stages, const Args& args, Index number) {
  constexpr int SHARE = TASK_ROWS / ABREAST;
  int own_rows = blockIdx.x % ABREAST * SHARE;
  Ring ring;
  for (; number < args.tasks; number += task_step()) {
    Task task = Task::at(args, number);
#if PACKS
    await_packing(args, task.corner.row);
#endif
    for (int block = task.first_block; block < task.first_block + task.blocks; ++block, ring.advance()) {
      Stage& stage = stages.stage[ring.at];
      Barrier& filled = stages.filled[ring.at];
      stages.drained[ring.at].wait(ring.parity ^ 1);
      filled.arrive_expecting(sizeof(Stage) + RAW_INPUT * 128);
#if RAW_INPUT
      bulk_load(stages.factors[ring.at], args.factors + 128 * block, 128, filled);
#endif
      tma_load<ABREAST>(stage.input[own_rows], args.input_map, filled, 64 * block, task.corner.row + own_rows);
#pragma unroll
      for (int branch = 0; branch < BRANCHES; ++branch) {
        Index feature = branch * args.cols + task.corner.col;
        tma_load<1>(stage.weight[branch * BRANCH_COLS], args.weight_map, filled, 64 * block, feature);
      }
    }
  }
  // The block must outlive the other one's last arrivals.
  for (int left = ABREAST > 1 ? STAGES : 0; left > 0; --left, ring.advance())
    stages.drained[ring.at].wait(ring.parity ^ 1);
}

// Hands `use` each pair of this thread's sums, with its place in the tile.
template <class Use> DEV void with_tile(const Tile& tile, float (&sums)[SUMS], Use use) {
  int r = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, c = threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < SUMS; i += 2) {
    // The swizzle repeats every 8 rows and 32 columns. Saying so leaves four addresses to keep in registers.
    Vec<2>* first = &tile.vector<2>(r, c + i / 4 % 4 * 8);
    use(sums[i], sums[i + 1], first[(i / 2 % 2 * 8 * PITCH + i / 16 * 32) / 2]);
  }
}

#if SCALED
// A task's tile, or a valid one if it has none. The sums leave no registers to keep this in.
DEV Tile place_of(const Args& args, Index number) {
  Corner corner = Task::at(args, afresh(number)).corner;
  return Tile::at(nullptr, args, corner.row, least(corner.col, args.cols - 1));
}

DEV bool settle(const Args& args, const Tile& tile, int top, const Multiplier& multiplier, float (&sums)[SUMS]) {
  int lane = afresh(threadIdx.x) % 32;
  auto scales = by_lane<2>([&](int half) {
    int r = top + lane / 4 + 8 * half;
#if RAW_INPUT
    RowScale scale = multiplier.finish(sums, half);
    if (r < tile.rows && lane % 4 == 0) *input_scale(args, tile, r) = scale;  // every tile of the row finds the same
    return scale;
#else
    return *input_scale(args, tile, r);
#endif
  });
  return settle_in_registers(args, tile, top, lane, scales, sums);
}
#endif

DEV void multiply_tiles(Shared& shared, const Args& args, Index number) {
  int warp = uniform(threadIdx.x / 32), warpgroup = warp / 4;
  Ring ring;
  u32 tile_parity = 0;
  float sums[SUMS];
  begin_turns(warpgroup);
  for (; number < args.tasks; number += task_step(), tile_parity ^= 1) {
    Multiplier multiplier = {shared.stages, ring, warpgroup};
#if SCALED
    if (PACKS) shared.stages.filled[ring.at].wait(ring.parity);  // so the rows have been packed
    prefetch_scales(args, place_of(args, number), warp * 16, afresh(threadIdx.x) % 32);
#endif
    for (int done = 0, blocks = Task::at(args, number).blocks; done < blocks; done += STAGES_PER_FLUSH) {
      multiplier.multiply(sums, least(blocks - done, STAGES_PER_FLUSH));
      if (done > 0)
        with_tile({shared.tile}, sums, [](float& a, float& b, Vec<2> so_far) { a += so_far[0], b += so_far[1]; });
#if SCALED
      bool complete = done + STAGES_PER_FLUSH >= blocks && number < args.whole_tasks;
      bool settled = complete && settle(args, place_of(args, number), warp * 16, multiplier, sums);
#endif
      if (done == 0) shared.tile_drained.wait(tile_parity ^ 1);
      with_tile({shared.tile}, sums, [](float a, float b, Vec<2>& place) { place = {a, b}; });
#if SCALED
      if (elect_one()) shared.settled[warp] = settled;
#endif
    }
    shared.tile_filled.arrive();
  }
  end_turns(warpgroup);
}

DEV void store_slice(float* sums, const Tile& tile, int thread) {
#pragma unroll 2
  for (u32 at = 4 * thread; at < tile.rows * PITCH; at += 4 * TAIL_THREADS)
    store(sums + at, tile.vector<4>(at / PITCH, at % PITCH));
}

DEV void finish_tiles(Shared& shared, const Args& args, Index number, int thread) {
  u32 tile_parity = 0;
#if PACKS
  Index unclaimed = args.first_rows;
#endif
  for (; number < args.tasks; number += task_step(), tile_parity ^= 1) {
#if PACKS
    pack_ahead(args, number, task_step(), unclaimed, afresh(thread) % 32);
#endif
    thread = afresh(thread);  // or what each phase derives from it would stay in registers through all the others
    Task task = Task::at(args, number);
    Tile tile = Tile::at(shared.tile, args, task.corner.row, task.corner.col);
    shared.tile_filled.wait(tile_parity);
    if (task.sliced) {
      size_t slot = size_t(number - args.whole_tasks) * ABREAST + blockIdx.x % ABREAST;
      store_slice(args.sums + slot * (TILE_ROWS * PITCH), tile, thread);
    } else if (tile.col < args.cols) {
#if SCALED
      if (!__all_sync(~0u, shared.settled[thread % 8]))
        settle_strips(args, tile, thread, [&](int strip) { return !shared.settled[strip]; });
#endif
      run_tail(args, tile, thread);
    }
    shared.tile_drained.arrive();
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) CLUSTERS product(const __grid_constant__ Args args) {
  extern __shared__ Shared shared_memory[];
  Shared& shared = shared_memory[0];
  if (threadIdx.x == 0) {
    for (Barrier& filled : shared.stages.filled) filled.init(1);
    for (Barrier& drained : shared.stages.drained) drained.init(Stages::ARRIVALS_A_WARP * MMA_THREADS / 32);
    shared.tile_filled.init(MMA_THREADS), shared.tile_drained.init(TAIL_THREADS);
    publish_barriers();
    prefetch_map(args.input_map), prefetch_map(args.weight_map);
  }
  if (threadIdx.x < 32) shared.first_task = first_task(args);
  __syncthreads();
  if (ABREAST > 1) reach_cluster(), await_cluster();
  follow_earlier_kernels();

  constexpr int MMA_REGISTERS = RAW_INPUT && SUM_COLS > 96 ? 160 : 144;
  if (threadIdx.x < MMA_THREADS) {
    grow_registers<MMA_REGISTERS>();
    multiply_tiles(shared, args, shared.first_task);
  } else {
    shrink_registers<256 - MMA_REGISTERS>();
    int thread = threadIdx.x - MMA_THREADS;
    if (uniform(thread) < TAIL_THREADS) finish_tiles(shared, args, shared.first_task, thread);
    else if (elect_one()) copy_operands(shared.stages, args, shared.first_task);
  }
}
