// The sm_90a instructions that the product uses, one thin wrapper each.

DEV u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

DEV void prefetch(const void* address) { asm volatile("prefetch.global.L1 [%0];" ::"l"(address)); }

// Lane 0's value. The compiler then knows that the warp agrees, and keeps what follows from it in uniform registers.
DEV int uniform(int value) { return __shfl_sync(~0u, value, 0); }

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

  DEV void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  // On a new barrier, waiting for parity 1 returns at once.
  DEV void wait(u32 parity) {
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;}"
                 ::"r"(address()), "r"(parity) : "memory");
  }
};

DEV void publish_barriers() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Copies one box of a 2-D array, with zeros past its edges.
DEV void tma_load(void* to, const TensorMap& map, Barrier& landed, int col, int row) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
               ::"r"(shared_address(to)), "l"(&map), "r"(landed.address()), "r"(col), "r"(row) : "memory");
}

template <int COUNT> DEV void grow_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> DEV void shrink_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }

// A wgmma operand in shared memory: K-major lines of 128 bytes with the 128-byte swizzle, 1024 bytes to eight lines.
struct Operand {
  u32 low;

  static DEV Operand at(const void* lines) { return {shared_address(lines) >> 4 | 1 << 16}; }
  DEV Operand skip(u32 count, u32 bytes_each) const { return {low + count * (bytes_each / 16)}; }
  DEV u64 descriptor() const { return low | 64ull << 32 | 1ull << 62; }
};

#define FOUR(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define EIGHT(d, i) FOUR(d, i), FOUR(d, i + 4)

// d (64 x 128) = a (64 x 16) times b (128 x 16) transposed, plus d if `accumulate`. In each warp's 16 rows,
// d[4 * j + 2 * h + i] is row lane / 4 + 8 * h, column 8 * j + lane % 4 * 2 + i.
DEV void wgmma(float (&d)[64], Operand a, Operand b, bool accumulate) {
  asm volatile(
      "{.reg .pred accumulate; setp.ne.b32 accumulate, %66, 0;"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31,"
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47,"
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
      "}, %64, %65, accumulate, 1, 1, 0, 0;}"
      : EIGHT(d, 0), EIGHT(d, 8), EIGHT(d, 16), EIGHT(d, 24), EIGHT(d, 32), EIGHT(d, 40), EIGHT(d, 48), EIGHT(d, 56)
      : "l"(a.descriptor()), "l"(b.descriptor()), "r"(int(accumulate)));
}

DEV void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

DEV void wgmma_finish() {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

// Keeps the compiler from reading an accumulator before the wait above it.
DEV float landed(float& accumulator) {
  asm volatile("" : "+f"(accumulator)::"memory");
  return accumulator;
}

// d (16 x 8) += a (16 x 4) times b (8 x 4) transposed. A lane gives column lane % 4 of a's rows lane / 4 and
// lane / 4 + 8, and of b's row lane / 4. d is laid out as in wgmma.
DEV void mma_float64(double (&d)[4], double a_upper, double a_lower, double b) {
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3]) : "d"(a_upper), "d"(a_lower), "d"(b));
}
