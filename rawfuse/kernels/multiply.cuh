// The main loop: two warpgroups multiply 64 rows each of the stages that TMA copies in. A stage has 128 bytes of each
// row: 64 values of K, or with LOW_PARTS 32 values as [hi | lo].
#include "hopper.cuh"
#include "tile.cuh"

constexpr int MMA_THREADS = 256, SUMS = SUM_COLS / 2;

struct Stage { char input[128][128], weight[SUM_COLS][128]; };

struct Stages {
  Stage stage[STAGES];
  Barrier filled[STAGES], drained[STAGES];

  // By a whole warp, once it has read a stage. Every block of the cluster copies into it.
  DEV void release(u32 at) {
    if (ABREAST == 1 && elect_one()) drained[at].arrive();
    if (ABREAST > 1 && threadIdx.x % 32 < ABREAST) drained[at].arrive_in(threadIdx.x % 32);
  }
};

// A role's place in the ring of stages.
struct Ring {
  u32 at = 0, parity = 0;

  DEV void advance() {
    if (++at == STAGES) at = 0, parity ^= 1;
  }
};

// sums (64 x SUM_COLS) = x (64 x 16) times w (SUM_COLS x 16) transposed, plus sums if `accumulate`.
// In each warp's 16 rows, sums[4 * j + 2 * h + i] is row lane / 4 + 8 * h, column 8 * j + lane % 4 * 2 + i.
DEV void wgmma(float (&sums)[SUMS], Operand x, Operand w, int accumulate) {
  u64 a = x.descriptor(), b = w.descriptor();
  asm volatile("{.reg .pred accumulate; setp.ne.b32 accumulate, %2, 0;"
               "wgmma.mma_async.sync.aligned." WGMMA_FORM " {" WGMMA_REGISTERS "}, %0, %1, accumulate, 1, 1, 0, 0;}"
               : "+l"(a), "+l"(b), "+r"(accumulate), WGMMA_SUMS);
}

// Multiplies 16 values of K, which are in these quarters of the stage's rows.
DEV void multiply(float (&sums)[SUMS], Stages& stages, u32 at, int warpgroup, int x_quarter, int w_quarter, bool add) {
  Operand x = Operand::at(stages.stage[0].input[64 * warpgroup]), w = Operand::at(stages.stage[0].weight);
  wgmma(sums, x.skip(at, sizeof(Stage)).skip(x_quarter, 32), w.skip(at, sizeof(Stage)).skip(w_quarter, 32), add);
}

// With LOW_PARTS the warpgroups take turns, so that while one adds, the other has the tensor cores.
// Barrier 1 is the tail's.
DEV void await_turn(int group) { asm volatile("bar.sync %0, %1;" ::"r"(2 + group), "n"(MMA_THREADS) : "memory"); }
DEV void pass_turn(int group) { asm volatile("bar.arrive %0, %1;" ::"r"(3 - group), "n"(MMA_THREADS) : "memory"); }
DEV void begin_turns(int group) { if (LOW_PARTS && group == 1) pass_turn(group); }
DEV void end_turns(int group) { if (LOW_PARTS && group == 0) await_turn(group); }  // leaves no barrier half reached

#if LOW_PARTS
// sums = lo * hi + hi * lo + hi * hi over the next stages. Tensor cores truncate as they accumulate, so they only sum
// RUN stages at a time.
DEV void multiply_stages(float (&sums)[SUMS], Stages& stages, Ring& ring, int warpgroup, int count) {
  constexpr int HI = 0, LO = 2;
  float run[SUMS];
#pragma unroll
  for (float& sum : sums) sum = 0;
#pragma unroll 1
  for (; count > 0; count -= RUN) {
    // All waiting comes first. While the tail competes for issue slots, a wait between products leaves the cores idle.
    u32 taken[RUN];
#pragma unroll
    for (u32& at : taken) {
      at = ring.at;
      stages.filled[at].wait(ring.parity);
      ring.advance();
    }
    auto term = [&](int step, int x_part, int w_part, bool add) {
      multiply(run, stages, taken[step], warpgroup, x_part, w_part, add);
      multiply(run, stages, taken[step], warpgroup, x_part + 1, w_part + 1, true);
    };

    // The small terms come first, while there is little to truncate.
    await_turn(warpgroup);
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < RUN; ++step) term(step, LO, HI, step > 0), term(step, HI, LO, true);
#pragma unroll
    for (int step = 0; step < RUN; ++step) term(step, HI, HI, true);
    pass_turn(warpgroup);
    wgmma_commit();
    wgmma_await<0>();

    for (u32 at : taken) stages.release(at);
#pragma unroll
    for (int i = 0; i < SUMS; ++i) sums[i] += landed(run[i]);
  }
}
#else
// sums = the one product of the next stages. Each is queued before the one before it is done.
DEV void multiply_stages(float (&sums)[SUMS], Stages& stages, Ring& ring, int warpgroup, int count) {
  u32 previous = 0;
#pragma unroll 1
  for (int done = 0; done < count; ++done, previous = ring.at, ring.advance()) {
    stages.filled[ring.at].wait(ring.parity);
    wgmma_begin();
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter)
      multiply(sums, stages, ring.at, warpgroup, quarter, quarter, quarter > 0 || done > 0);
    wgmma_commit();
    wgmma_await<1>();
    if (done > 0) stages.release(previous);
  }
  wgmma_await<0>();
  stages.release(previous);
#pragma unroll
  for (float& sum : sums) landed(sum);
}
#endif
