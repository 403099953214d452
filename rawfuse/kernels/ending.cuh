// What becomes of the results of V neighbouring outputs, from `output` on.
//   TO_PARTIALS      they cover one chunk of their groups, and are left as [chunk][output] for finish.cu
//   TO_NORMALISERS   they are statistics, and a later kernel normalises by them
//   otherwise        result = after(value), where each group had `group_size` values
#include "tracking.cuh"

static_assert(sizeof(REDUCTION) <= PARTIAL_BYTES);

template <int V, class Result> DEV void deliver(const Args& args, Vec<V, Result> results, Index chunk, Index output) {
#if TO_PARTIALS
  REDUCTION* partials = reinterpret_cast<REDUCTION*>(args.partials) + (size_t(chunk) * args.outputs + output);
#pragma unroll
  for (int i = 0; i < V; ++i) partials[i] = results[i];
#elif TO_NORMALISERS
#pragma unroll
  for (int i = 0; i < V; ++i, ++output) {
    Normaliser normaliser = results[i].normaliser(args.eps);
    args.scale[output] = normaliser.scale, args.centre[output] = normaliser.centre;
    args.gain[output] = normaliser.gain, args.offset[output] = normaliser.offset;
    track(args, results[i], output);
  }
#else
  auto values = each([&](Result result) { return result.value(args.group_size); }, results);
  store(args.result + output, after(values, args, 0, output));
#endif
}
