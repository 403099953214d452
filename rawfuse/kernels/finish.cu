// Merges the partial results that reduce.cu or a product's tail left, `length` of them for each output, with a TEAM of
// threads. They lie as [chunk][output][part], with `parts` parts.
#include "ending.cuh"

constexpr int TEAMS = THREADS / TEAM;

extern "C" __global__ void __launch_bounds__(THREADS) finish(const __grid_constant__ Args args) {
  follow_earlier_kernels();
  Index member = threadIdx.x / TEAMS, output = Index(blockIdx.x) * TEAMS + threadIdx.x % TEAMS;
  const REDUCTION* partials = reinterpret_cast<const REDUCTION*>(args.partials);
  REDUCTION result = REDUCTION::none();
  if (output < args.outputs) {
#pragma unroll 4
    for (Index at = member; at < args.length; at += TEAM) {
      size_t line = size_t(at / args.parts) * args.outputs + output;
      result = REDUCTION::merge(result, partials[line * args.parts.value + at % args.parts]);
    }
  }
  result = Team<TEAM, TEAMS>::merge(result);
  if (output < args.outputs && member == 0) deliver(args, splat<1>(result), 0, output);
}
