// Lets product.cu's tail warps pack the input's rows from `first_rows` on, shortly before they are multiplied, so that
// packing overlaps the products. `progress` counts the rows that have been claimed, and then those packed in each
// row of panels.
//
// Any warp claims the next rows, and each block claims until its own next task is covered. A claim is finished without
// waiting for anything, so no block depends on one that has yet to start.
#include "pack.cuh"
#include "tasks.cuh"

DEV u64* progress(const Args& args) { return reinterpret_cast<u64*>(args.progress); }

// What ordinary stores wrote is then seen by TMA.
DEV void order_before_tma() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

// Of the tasks up to `number`.
DEV Index rows_needed(const Args& args, Index number) {
  Index bands = number < args.whole_tasks ? number / args.panels_a_band + 1 : args.panels_down;
  return least<u64>(u64(bands) * BAND * TASK_ROWS, args.rows);
}

// By a whole warp, during task `number` of a block that takes every `step`th. `row` is the first that the warp does not
// know to be claimed. It covers the next two tasks, and makes one claim for later ones, to spread the work.
DEV void pack_ahead(const Args& args, Index number, Index step, Index& row, int lane) {
  constexpr int CLAIM = 32 / PACK_TEAM;
  Index needed = max(rows_needed(args, number + 2 * step), least(row + 1, rows_needed(args, number + 4 * step)));
  for (; row < needed; row += CLAIM) {
    if (lane == 0) row = args.first_rows + atomicAdd(progress(args), CLAIM);
    row = __shfl_sync(~0u, row, 0);
    if (row >= args.rows) return;
    pack_row(args, row + lane / PACK_TEAM, lane % PACK_TEAM);
    order_before_tma();
    __syncwarp();
    if (lane == 0) __threadfence(), atomicAdd(progress(args) + 1 + row / TASK_ROWS, CLAIM);
  }
}

// Waits for the TASK_ROWS rows from `row`.
DEV void await_packing(const Args& args, Index row) {
  if (row < args.first_rows) return;
  volatile u64& packed = progress(args)[1 + row / TASK_ROWS];
  while (packed < least<Index>(args.rows - row, TASK_ROWS)) __nanosleep(100);
  __threadfence();
  order_before_tma();
}
