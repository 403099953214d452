// What both kernels of a network share. Every layer there works within a row, so each warp takes STRIP_ROWS rows
// through all the passes, and keeps what lies between them in its strip of shared memory.
//
// A pass is a header pass_*.cuh, pasted into a namespace of its own with its constants and generated functions. It
// defines run(args, warp). Generated code calls it through with_part.
#include "hopper.cuh"
#include "statistics.cuh"

// Which pass comes next.
struct alignas(8) Turn { Index kind, at; };

// The strips come after STRIPS_FROM bytes of the kernel's own.
extern __shared__ __align__(1024) char shared_memory[];

DEV float* strip_of(u32 warp) { return reinterpret_cast<float*>(shared_memory + STRIPS_FROM) + warp * STRIP_VALUES; }

// Of an address that the whole warp has. The shuffle keeps the compiler from working it out again at each use.
DEV float* kept(float* at) { return static_cast<float*>(__cvta_shared_to_generic(u32(uniform(shared_address(at))))); }

// The rows that a warp has, from a multiple of STRIP_ROWS. Their count may be 0.
struct Strip {
  float* values = kept(strip_of(threadIdx.x / 32));
  Index row;
  int rows;

  static DEV int count(Index row, Index end) { return row < end ? least<Index>(end - row, STRIP_ROWS) : 0; }
  DEV void take(Index first, Index end) { row = first, rows = count(first, end); }
};

// For generated code.
template <int PITCH> DEV float* on_chip(u32 offset, u32 row) {
  return strip_of(threadIdx.x / 32) + offset + row % STRIP_ROWS * PITCH;
}

// As memory.cuh's `store`, which the compiler breaks into single words in these kernels.
template <bool ON_CHIP, class T, int V, class From> DEV void store_whole(T* at, Vec<V, From> v) {
#define STORE(width, list, ...)                                                                                      \
  if (ON_CHIP) asm volatile("st.shared" width " [%0], " list ";" ::"r"(shared_address(at)), __VA_ARGS__ : "memory"); \
  else asm volatile("st.global" width " [%0], " list ";" ::"l"(at), __VA_ARGS__ : "memory")
  auto w = Packed<V, T>::of(v).words;
  if constexpr (V * sizeof(T) == 16) STORE(".v4.u32", "{%1, %2, %3, %4}", "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
  else if constexpr (V * sizeof(T) == 8) STORE(".v2.u32", "{%1, %2}", "r"(w[0]), "r"(w[1]));
  else store(at, v);
}

// As memory.cuh's `settled`.
DEV float* settled_on_chip(float* at) {
  u32 address = shared_address(at);
  asm("" : "+r"(address));
  return static_cast<float*>(__cvta_shared_to_generic(address));
}

template <int V> DEV Vec<V>& vector_at(float* at) { return *reinterpret_cast<Vec<V>*>(at); }

// One output from the original operands, by one thread, for where a split will not do. Both rows are padded with zeros
// to whole vectors.
template <class Weight> DEV float unsplit_sum(float* x, const Weight* w, int depth) {
  constexpr int RUN = 64;
  auto add_product = [](float sum, float x, float w) { return fmaf(x, w, sum); };
  float total = 0;
#pragma unroll 1
  for (int done = 0; done < depth; done += RUN) {
    Vec<4> sums = {};
#pragma unroll 2
    for (int k = done; k < least(done + RUN, depth); k += 4)
      sums = each(add_product, sums, vector_at<4>(x + k), load<4>(w + k));
    total += sums[0] + sums[1] + (sums[2] + sums[3]);
  }
  return total;
}
