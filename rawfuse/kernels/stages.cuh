// The ring of stages that TMA fills and two warpgroups multiply, 64 rows each. A stage has 128 bytes of each row:
// 64 values of K, or with LOW_PARTS 32.
#include "hopper.cuh"
#include "tile.cuh"

constexpr int MMA_THREADS = 256, SUMS = SUM_COLS / 2;
#include "wgmma.cuh"

using Ring = RingOf<STAGES>;

struct Stage { char input[128][128], weight[SUM_COLS][128]; };

struct Stages {
  Stage stage[STAGES];
#if RAW_INPUT
  Vec<2> factors[STAGES][16];
#endif
  Barrier filled[STAGES], drained[STAGES];

  // Each is 16 values of K, in that quarter of the rows' bytes.
  DEV Operand input(u32 at, int warpgroup, int quarter) const {
    return Operand::at(stage[0].input[64 * warpgroup]).skip(at, sizeof(Stage)).skip(quarter, 32);
  }
  DEV Operand weight(u32 at, int quarter) const {
    return Operand::at(stage[0].weight).skip(at, sizeof(Stage)).skip(quarter, 32);
  }

  // By a whole warp, once it has read a stage. Every block of the cluster copies into it. One lane speaks for wgmma's
  // reads, but each reads a RAW_INPUT for itself.
  static constexpr int ARRIVALS_A_WARP = ABREAST + 31 * RAW_INPUT;
  DEV void release(u32 at) {
    if (RAW_INPUT || (ABREAST == 1 && elect_one())) drained[at].arrive();
    if (ABREAST > 1 && threadIdx.x % 32 < ABREAST - RAW_INPUT)
      drained[at].arrive_in(RAW_INPUT ? blockIdx.x % 2 ^ 1 : threadIdx.x % 32);
  }
};

// With LOW_PARTS the warpgroups take turns, so that while one adds, the other has the tensor cores.
// Barrier 1 is the tail's.
DEV void await_turn(int group) { asm volatile("bar.sync %0, %1;" ::"r"(2 + group), "n"(MMA_THREADS) : "memory"); }
DEV void pass_turn(int group) { asm volatile("bar.arrive %0, %1;" ::"r"(3 - group), "n"(MMA_THREADS) : "memory"); }
DEV void begin_turns(int group) { if (LOW_PARTS && group == 1) pass_turn(group); }
DEV void end_turns(int group) { if (LOW_PARTS && group == 0) await_turn(group); }  // leaves no barrier half reached
