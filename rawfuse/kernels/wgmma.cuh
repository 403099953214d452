// The instruction that plan/schedule/hopper.py spells out as WGMMA, for SUMS sums a thread.

constexpr int HI = 0, LO = 2;  // the quarters of a line where packed parts start

// sums (64 x 2 SUMS) = x (64 x 16) times w (2 SUMS x 16) transposed, plus sums if `add`.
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
