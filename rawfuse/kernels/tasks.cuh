// The order of product.cu's work. A panel of the result is TASK_ROWS rows of ABREAST tiles, and a task is one panel.
// Only the first `whole_tasks` take all of K, though. The other panels are too few to fill the chip, so each is cut
// into slices of K, whose raw sums go to memory as [slice][panel][tile][row][col], for tail.cu.

constexpr int TASK_ROWS = 128;

struct Corner { Index row, col; };

// Of one tile of a panel; the last panel's second tile may lie outside the result.
// Panels run down bands of BAND, so those in flight together share their operands in L2.
DEV Corner corner_of(const Args& args, Index panel, u32 tile) {
  Index top = panel / args.panels_a_band * BAND;
  u32 within = panel % args.panels_a_band, height = least<Index>(args.panels_down - top, BAND);
  return {(top + within % height) * TASK_ROWS, Index(within / height * ABREAST + tile) * TILE_COLS};
}

// One block's share of a task.
struct Task {
  Corner corner;
  bool sliced;
  int first_block, blocks;  // of K

  static DEV Task at(const Args& args, Index number) {
    u32 tile = blockIdx.x % ABREAST;
    if (number < args.whole_tasks) return {corner_of(args, number, tile), false, 0, int(args.blocks)};
    number -= args.whole_tasks;
    int first = number / args.sliced_panels * args.blocks_a_slice;
    int blocks = least<int>(args.blocks - first, args.blocks_a_slice);
    return {corner_of(args, args.whole_tasks + number % args.sliced_panels, tile), true, first, blocks};
  }
};
