// Packs before(source), of `rows` by `depth`, as split.cuh describes. SHIFT_SIGN is 1 for an input and -1 for weights.
// A TEAM of threads takes a row, QUADS times four values a thread at once. A row that FITS that is read only once.
#include "depth.cuh"
#include "split.cuh"
#include "team.cuh"

using Members = Team<TEAM>;
using Halves = Packed<4, Half>;
constexpr int STEP = TEAM * 4;
static_assert(TEAM <= 32 || TEAM == THREADS);

// Rounds four values to halves, and leaves in `v` what that lost.
DEV Halves take_halves(Vec<4>& v) {
  Halves halves = Halves::of(v);
  v = each([](float value, float rounded) { return value - rounded; }, v, halves.unpack());
  return halves;
}

// value * 2^by. A result that would underflow stays tiny and non-zero, so that it counts as lost.
DEV float shifted(float value, int by) {
  int field = max(exponent_field(value) + by, 1);
  return value == 0 ? 0.f : __int_as_float((__float_as_int(value) & 0x807fffff) | field << 23);
}

// What the guard must assume lost of v, when hi + lo misses it by `miss`. Tensor cores align a subnormal half as if
// it were 2^-14, so even an exact one may lose 2^-33 there.
DEV float loss_of(float v, float miss) {
  if (v != 0 && fabsf(v) < 0x1p-14f) return fmaxf(fabsf(miss), 0x1p-33f);
  return fabsf(miss) <= SPLIT_ERROR * fabsf(v) ? 0.f : fabsf(miss);
}

extern "C" __global__ void __launch_bounds__(THREADS) pack(const __grid_constant__ Args args) {
  follow_earlier_kernels();
  // From the last row up: L2 still has the end of what the kernel before wrote, and the product starts at the top.
  Index team = Index(gridDim.x - 1 - blockIdx.x) * (THREADS / TEAM) + threadIdx.x / TEAM;
  Index row = least(team, args.rows - 1);
  Index own = threadIdx.x % TEAM * 4, padded = ceil_div<Index>(args.depth, BLOCK_DEPTH) * BLOCK_DEPTH;

  Vec<4> held[QUADS];
  auto fetch = [&](Index first) {
#pragma unroll
    for (int i = 0; i < QUADS; ++i) held[i] = input_quad(args, row, first + i * STEP);
  };
  // Hands each held value of one quad to `use`, with its column's shift. A value under a dead column counts as zero.
  auto with_shifts = [&](Vec<4> quad, Index k, auto use) {
    int4 packed = __ldg(reinterpret_cast<const int4*>(args.shifts) + least(k, padded - 4) / 4);
    int shifts[4] = {packed.x, packed.y, packed.z, packed.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) quad[i] = use(shifts[i] == DEAD ? 0.f : quad[i], SHIFT_SIGN * shifts[i]);
    return quad;
  };

  int top = DEAD;
  float loss = 0;
  for (Index first = own; first < (FITS ? own + 1 : padded); first += QUADS * STEP) {
    fetch(first);
#pragma unroll
    for (int i = 0; i < QUADS; ++i) {
#pragma unroll
      for (float value : held[i].lanes) loss = fmaf(value, 0.f, loss);  // NaN unless the value is finite
      with_shifts(held[i], first + i * STEP, [&](float value, int shift) {
        if (value != 0) top = max(top, exponent_field(value) + shift);
        return value;
      });
    }
  }
  top = Members::reduce(top, [](int a, int b) { return max(a, b); });
  int exponent = top == DEAD ? 0 : top - 126 - TOP_EXPONENT;

  Halves* packed = reinterpret_cast<Halves*>(args.packed) + size_t(row) * (padded / 4 * HALVES);
  for (Index first = own; first < (FITS ? own + 1 : padded); first += QUADS * STEP) {
    if (!FITS) fetch(first);
#pragma unroll
    for (int i = 0; i < QUADS; ++i) {
      Index k = first + i * STEP;
      Vec<4> v = with_shifts(held[i], k, [&](float value, int shift) { return shifted(value, shift - exponent); });
      Vec<4> miss = v;
      Halves hi = take_halves(miss), lo = LOW_PARTS ? take_halves(miss) : hi;
#pragma unroll
      for (int lane = 0; lane < 4; ++lane) loss += loss_of(v[lane], miss[lane]);
      if (team == row && k < padded) {
        Halves* line = packed + k / BLOCK_DEPTH * 16 + k % BLOCK_DEPTH / 4;
        line[0] = hi;
        if (LOW_PARTS) line[8] = lo;
      }
    }
  }
  loss = Members::sum(loss);
  float safe_above = top == DEAD && loss == 0 ? -INFINITE : loss * ((1 << TOP_EXPONENT) / GUARD_TOLERANCE);
  if (team == row && own == 0) reinterpret_cast<RowScale*>(args.scales)[row] = {exponent, safe_above};
}
