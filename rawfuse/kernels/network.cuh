// What both kernels of a network share. Every layer there works within a row, so each warp takes STRIP_ROWS rows
// through all the passes, and keeps what lies between them in its strip of shared memory.
//
// A pass is a header pass_*.cuh, pasted into a namespace of its own with its constants and generated functions. It
// defines run(args, warp). Its `source` and `result_at` are in the strip, or in global memory.
#include "hopper.cuh"
#include "statistics.cuh"

// Which pass comes next.
struct alignas(8) Turn { Index kind, at; };

// The rows that a warp has, from a multiple of STRIP_ROWS. Their count may be 0.
struct Strip {
  Index row;
  int rows;

  static DEV Strip within(Index row, Index end) { return {row, int(row < end ? least<Index>(end - row, STRIP_ROWS) : 0)}; }
};

// The strips come after STRIPS_FROM bytes of the kernel's own.
extern __shared__ __align__(1024) char shared_memory[];

DEV float* strip_of(u32 warp) { return reinterpret_cast<float*>(shared_memory + STRIPS_FROM) + warp * STRIP_VALUES; }

template <int PITCH> DEV float* on_chip(u32 offset, u32 row, u32 col, u32 warp = threadIdx.x / 32) {
  return strip_of(warp) + offset + row % STRIP_ROWS * PITCH + col;
}

template <int V> DEV Vec<V>& vector_at(float* at) { return *reinterpret_cast<Vec<V>*>(at); }

// One output from the original operands, by one thread, for where a split will not do. Both rows are padded with zeros
// to whole vectors.
template <class Weight> DEV float unsplit_sum(float* x, const Weight* w, int depth) {
  constexpr int RUN = 64;
  float total = 0;
#pragma unroll 1
  for (int done = 0; done < depth; done += RUN) {
    Vec<4> sums = {};
#pragma unroll 2
    for (int k = done; k < least(done + RUN, depth); k += 4)
      sums = each([](float sum, float x, float w) { return fmaf(x, w, sum); }, sums, vector_at<4>(x + k), load<4>(w + k));
    total += sums[0] + sums[1] + (sums[2] + sums[3]);
  }
  return total;
}
