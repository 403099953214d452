// factors[k] = the largest power of two in column k of the weights, each taken relative to its own row's largest.
// One block a row. `factors` must start as 0. The atomics only take maxima, so their order does not matter.
#include "split.cuh"
#include "team.cuh"

// A factor this close to 1 would hardly help, and a network skips them where all are 1.
constexpr int NEAR_THE_TOP = 2;

extern "C" __global__ void __launch_bounds__(THREADS) balance(const __grid_constant__ Args args) {
  follow_earlier_kernels();
  auto row = args.weight + size_t(blockIdx.x) * args.pitch;
  int* factors = reinterpret_cast<int*>(args.factors);

  int top = 0;
  for (Index k = threadIdx.x; k < args.depth; k += THREADS) top = max(top, exponent_field(value_at(row, k)));
  top = Team<THREADS>::reduce(top, [](int a, int b) { return max(a, b); });

  for (Index k = threadIdx.x; k < args.depth; k += THREADS) {
    int field = exponent_field(value_at(row, k));
    int factor = __float_as_int(power_of_two(field + NEAR_THE_TOP < top ? max(field - top, -126) : 0));
    // Factors only grow, so a stale read costs a needless atomic at worst.
    if (field != 0 && factor > __ldcg(factors + k)) atomicMax(factors + k, factor);
  }
}
