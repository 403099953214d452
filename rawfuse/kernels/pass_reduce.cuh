// A pass that gives after(REDUCTION(before(source))) for each of a row's GROUPS runs of GROUP values. A TEAM takes one.
#include "pass.cuh"

DEV void run(const Args& args, Warp& warp) {
  constexpr int STEP = TEAM * VECTOR, VECTORS = ceil_div(GROUP, STEP);
  int own = threadIdx.x % TEAM * VECTOR, outputs = warp.strip.rows * GROUPS;
  Ports ports = {args, warp.strip};
  warp.await_strip();
#pragma unroll 1
  for (int done = 0; done < outputs; done += 32 / TEAM) {
    int wanted = done + threadIdx.x % 32 / TEAM, output = least(wanted, outputs - 1);
    int r = output / GROUPS, group = output % GROUPS;
    Index row = warp.strip.row + r;
    Vec<VECTOR> held[VECTORS];
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
      Index col = group * GROUP + least(own + i * STEP, GROUP - VECTOR);
      held[i] = before(ports.read<VECTOR>(r, row, col), args, row, col);
    }
    auto visit = first_of<VECTORS>(held, GROUP % STEP ? ceil_div(GROUP - own, STEP) : VECTORS, own, STEP);
    auto value = REDUCTION::of(group_of(Along<TEAM>{}, visit, held[0], GROUP))[0].value(GROUP);
    auto result = after(splat<1>(value), args, row, group);
    if (wanted == output && own == 0) store(ports.result_at(r, group), result);
  }
}
