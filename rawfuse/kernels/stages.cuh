// The ring of stages that TMA fills and two warpgroups multiply, 64 rows each. A stage has 128 bytes of each row:
// 64 values of K, or with LOW_PARTS 32.
#include "hopper.cuh"
#include "tile.cuh"

constexpr int MMA_THREADS = 256, SUMS = SUM_COLS / 2;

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

  // By a whole warp, once it has read a stage. Every block of the cluster copies into it.
  DEV void release(u32 at) {
    if (ABREAST == 1 && elect_one()) drained[at].arrive();
    if (ABREAST > 1 && threadIdx.x % 32 < ABREAST) drained[at].arrive_in(threadIdx.x % 32);
  }
};

constexpr int HI = 0, LO = 2;  // the quarters where packed parts start

// A role's place in the ring.
struct Ring {
  u32 at = 0, parity = 0;

  DEV void advance() {
    if (++at == STAGES) at = 0, parity ^= 1;
  }
};

// sums (64 x SUM_COLS) = x (64 x 16) times w (SUM_COLS x 16) transposed, plus sums if `add`.
// In each warp's 16 rows, sums[4 * j + 2 * h + i] is row lane / 4 + 8 * h, column 8 * j + lane % 4 * 2 + i.
#if RAW_INPUT
// x is in registers, where x[2 * j + h] has that pair of columns.
DEV void wgmma(float (&sums)[SUMS], Vec<4, u32> x, Operand w, int add) {
  asm volatile(WGMMA : WGMMA_SUMS : "r"(add), "l"(w.descriptor()), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]));
}
#else
DEV void wgmma(float (&sums)[SUMS], Operand x, Operand w, int add) {
  asm volatile(WGMMA : WGMMA_SUMS : "r"(add), "l"(w.descriptor()), "l"(x.descriptor()));
}
#endif

// With LOW_PARTS the warpgroups take turns, so that while one adds, the other has the tensor cores.
// Barrier 1 is the tail's.
DEV void await_turn(int group) { asm volatile("bar.sync %0, %1;" ::"r"(2 + group), "n"(MMA_THREADS) : "memory"); }
DEV void pass_turn(int group) { asm volatile("bar.arrive %0, %1;" ::"r"(3 - group), "n"(MMA_THREADS) : "memory"); }
DEV void begin_turns(int group) { if (LOW_PARTS && group == 1) pass_turn(group); }
DEV void end_turns(int group) { if (LOW_PARTS && group == 0) await_turn(group); }  // leaves no barrier half reached
