// The sm_90a instructions that the product uses, one thin wrapper each.

DEV u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

DEV void prefetch(const void* address) { asm volatile("prefetch.global.L1 [%0];" ::"l"(address)); }

// Lane 0's value. The compiler then knows that the warp agrees, and keeps what follows from it in uniform registers.
DEV int uniform(int value) { return __shfl_sync(~0u, value, 0); }

// The larger of two sizes, with either sign, or NaN.
DEV float larger_size(float a, float b) {
  asm("max.NaN.xorsign.abs.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

DEV bool elect_one() {
  int elected;
  asm volatile("{.reg .pred one; elect.sync _|one, ~0; selp.b32 %0, 1, 0, one;}" : "=r"(elected));
  return elected;
}

// Completes a phase when `count` threads have arrived and all expected bytes have landed.
struct Barrier {
  u64 state;

  DEV u32 address() const { return shared_address(this); }

  DEV void init(int count) { asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(count)); }

  DEV void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }

  // At the same barrier in a block of the cluster.
  DEV void arrive_in(u32 block) {
    asm volatile("{.reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [there];}" ::"r"(address()), "r"(block) : "memory");
  }

  DEV void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  // On a new barrier, waiting for parity 1 returns at once.
  DEV void wait(u32 parity) {
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;}"
                 ::"r"(address()), "r"(parity) : "memory");
  }
};

// A role's place in a ring of SIZE stages.
template <int SIZE> struct RingOf {
  u32 at = 0, parity = 0;

  DEV void advance() {
    if (++at == SIZE) at = 0, parity ^= 1;
  }
};

DEV void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

// The two halves of a barrier, which orders only what publish_barriers has published.
DEV void reach_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEV void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Stores to the same place in a block of the cluster, and counts the bytes at the same barrier there.
DEV void send(u32 block, float* to, Vec<4> v, Barrier& landed) {
  asm volatile("{.reg .b32 to, landed; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 landed, %1, %2;"
               "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, %6}, [landed];}"
               ::"r"(shared_address(to)), "r"(landed.address()), "r"(block), "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3])
               : "memory");
}

DEV void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Copies one box of a 2-D array, with zeros past its edges, to this block alone or to all the BLOCKS of its cluster.
template <int BLOCKS> DEV void tma_load(void* to, const TensorMap& map, Barrier& landed, int col, int row) {
#define TMA_LOAD(modifier, operand)                                                                          \
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes" modifier        \
               " [%0], [%1, {%3, %4}], [%2]" operand ";" ::"r"(shared_address(to)), "l"(&map),               \
               "r"(landed.address()), "r"(col), "r"(row), "h"(u16((1 << BLOCKS) - 1)) : "memory")
  if constexpr (BLOCKS == 1) TMA_LOAD("", "");
  else TMA_LOAD(".multicast::cluster", ", %5");
}

DEV void bulk_load(void* to, const void* from, int bytes, Barrier& landed) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(landed.address()) : "memory");
}

DEV void bulk_prefetch(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

// Of what this thread can see in shared memory.
DEV void bulk_store(void* to, const void* from, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;"
               ::"l"(to), "r"(shared_address(from)), "r"(bytes) : "memory");
}
DEV void order_before_bulk_stores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEV void await_bulk_reads() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

template <int COUNT> DEV void grow_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> DEV void shrink_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }

// A wgmma operand in shared memory: K-major lines of 128 bytes with the 128-byte swizzle, 1024 bytes to eight lines.
struct Operand {
  u32 low;

  static DEV Operand at(const void* lines) { return {shared_address(lines) >> 4 | 1 << 16}; }
  DEV Operand skip(u32 count, u32 bytes_each) const { return {low + count * (bytes_each / 16)}; }
  DEV u64 descriptor() const { return low | 64ull << 32 | 1ull << 62; }
};

DEV void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEV void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Until all but the last PENDING commits are done.
template <int PENDING> DEV void wgmma_await() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from reading an accumulator before the wait above it.
DEV float landed(float& accumulator) {
  asm volatile("" : "+f"(accumulator)::"memory");
  return accumulator;
}

// d (16 x 8) += a (16 x 4) times b (8 x 4) transposed. A lane gives column lane % 4 of a's rows lane / 4 and
// lane / 4 + 8, and of b's row lane / 4. d is laid out as in stages.cuh.
DEV void mma_float64(double (&d)[4], double a_upper, double a_lower, double b) {
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3]) : "d"(a_upper), "d"(a_lower), "d"(b));
}
