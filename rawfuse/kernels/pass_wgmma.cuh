// A pass of tall_network.cu: after(before(source) @ weight.T), from DEPTH values a row to COLS. They
// start at FIRST, which is 0 unless the pass is a slice of a product.
// A warp first turns its rows into halves in registers, so the result may overwrite them. It then takes the columns a
// CHUNK at a time. Each thread has neighbouring rows, which keeps a strip's banks apart.

constexpr int SUMS = CHUNK / 2, STEPS = ceil_div(DEPTH, 16);  // of wgmma
constexpr int LINE_STEPS = LOW_PARTS ? 2 : 4, STAGE_STEPS = LINES * LINE_STEPS;
static_assert(CHUNK_STAGES == ceil_div(STEPS, STAGE_STEPS));
constexpr bool SMALL_APART = LOW_PARTS && STEPS <= 2;
#include "pass.cuh"
#include "wgmma.cuh"

// A thread's share of its warp's rows: in each eight columns, two from `own`.
struct Share {
  const Args& args;
  const Strip& strip;
  int lane, own;
  Ports ports = {args, strip};

  DEV int r(int half) const { return lane / 4 * OWN_ROWS + half; }
  DEV bool has(int half) const { return half < OWN_ROWS && r(half) < strip.rows; }
  DEV Index row(int half) const { return least<Index>(strip.row + r(half), args.rows - 1); }

  // With zeros past the end. If `inside`, there are none.
  DEV Vec<2> input(int half, int first, bool inside) const {
    constexpr int V = DEPTH_VECTOR;
    if (half >= OWN_ROWS) return {};
    auto fetch = [&](Column k) {
      k.first += FIRST;
      return before(ports.read<V>(r(half), row(half), k), args, row(half), k);
    };
    auto parts = by_lane<2 / V>([&](int i) {
      return inside ? fetch(Column(own, first + i)) : within<V>(DEPTH, own + first + i, fetch);
    });
    return by_lane<2>([&](int i) { return parts[i / V][i % V]; });
  }
};

// The columns from `start`, of which those before `done` were in the chunk before too. Sum i is in row i / 2 % 2.
struct Chunk {
  static constexpr int OVERLAP = COLS < CHUNK ? 0 : (CHUNK - COLS % CHUNK) % CHUNK;  // of the last two
  int start, done, own;

  static DEV int start_after(int done) { return OVERLAP ? least(done, COLS - CHUNK) : done; }
  static DEV int first(int i) { return i / 4 * 8; }

  DEV int wanted_col(int i) const { return start + own + first(i) + i % 2; }
  DEV bool is_inside(int i) const { return first(i) + 8 <= COLS || wanted_col(i) < COLS; }
  DEV bool is_new(int i) const { return first(i) >= OVERLAP || wanted_col(i) >= done; }

  // A valid one.
  DEV Column col(int i) const {
    if (first(i) + 8 <= COLS) return Column(start + own, first(i) + i % 2);
    return least(wanted_col(i), COLS % 2 ? COLS - 1 : COLS - 2 + i % 2);
  }
};

DEV void copy_weights(const Args& args, Ring& ring) {
  constexpr int ALL_LINES = ceil_div(STEPS, LINE_STEPS);
#pragma unroll 1
  for (int done = 0; done < COLS; done += CHUNK)
#pragma unroll 1
    for (int first = 0; first < ALL_LINES; first += LINES, ring.advance()) {
      int lines = least(ALL_LINES - first, LINES), start = Chunk::start_after(done), half = HALVES * FIRST + 64 * first;
      Barrier& filled = stages().filled[ring.at];
      stages().drained[ring.at].wait(ring.parity ^ 1);
      filled.arrive_expecting(lines * CHUNK * 128);
#pragma unroll 1
      for (int line = 0; line < lines; ++line)
        tma_load<1>(stages().weight[ring.at][line], args.weight_map, filled, half + 64 * line, start);
    }
}

#if SCALED
#include "pass_guard.cuh"
#endif

struct Input {
  Vec<4, u32> hi[STEPS], lo[STEPS];

  // `scale` is given both rows' pairs, and may change them.
  template <class Scale> DEV void read(const Share& share, Scale scale) {
    Vec<2> x[2][2 * STEPS];
#pragma unroll
    for (int i = 0; i < 4 * STEPS; ++i) {
      int first = i / 2 * 8;
      x[i % 2][i / 2] = first < DEPTH ? share.input(i % 2, first, first + 8 <= DEPTH) : Vec<2>{};
    }
    scale(x);
#pragma unroll
    for (int i = 0; i < 4 * STEPS; ++i) {
      Vec<2>& pair = x[i % 2][i / 2];
      hi[i / 4][i % 4] = SCALED ? take_halves(pair).words[0] : Packed<2, OPERAND>::of(pair).words[0];
      lo[i / 4][i % 4] = take_halves(pair).words[0];
    }
  }

  // By the next chunk of weights. Tensor cores truncate as they accumulate, so they only sum RUN_STEPS at a time, small
  // terms first. With SMALL_APART there is one run, and the small terms have sums of their own.
  DEV void multiply(float (&sums)[SUMS], Ring& ring) const {
    constexpr int RUNS = ceil_div(STEPS, RUN_STEPS);
    u32 taken[CHUNK_STAGES];
    float later[SUMS];
    int filled = 0, drained = 0;
    // With registers that are never set or read, the compiler would wait after every wgmma.
    if (COLS < 8)
      for (int i = 0; i < SUMS; ++i) sums[i] = later[i] = 0;
#pragma unroll
    for (int run = 0; run < RUNS; ++run) {
      int begin = run * RUN_STEPS, end = least(begin + RUN_STEPS, STEPS);
#pragma unroll
      for (; filled * STAGE_STEPS < end; ++filled, ring.advance()) {
        taken[filled] = ring.at;
        stages().filled[ring.at].wait(ring.parity);
      }
      auto term = [&](bool is_later, const Vec<4, u32>* x, int step, int part, bool add) {
        Operand line = Operand::at(stages().weight[0][step / LINE_STEPS % LINES]);
        Operand w = line.skip(taken[step / STAGE_STEPS], sizeof(Stages::weight[0])).skip(part + step % LINE_STEPS, 32);
        wgmma(is_later ? later : sums, x[step], w, add);
      };
      wgmma_begin();
#pragma unroll
      for (int step = begin; step < end && LOW_PARTS; ++step)
        term(run > 0 || SMALL_APART, lo, step, HI, step > begin), term(run > 0 || SMALL_APART, hi, step, LO, true);
#pragma unroll
      for (int step = begin; step < end; ++step)
        term(run > 0, hi, step, HI, (LOW_PARTS && !SMALL_APART) || step > begin);
      wgmma_commit();
      if (run == 0 && RUNS > 1) continue;
      wgmma_await<0>();
#pragma unroll
      for (; drained < (end == STEPS ? CHUNK_STAGES : end / STAGE_STEPS); ++drained)
        if (elect_one()) stages().drained[taken[drained]].arrive();
#pragma unroll
      for (int i = 0; i < SUMS; ++i) {
        if (run <= 1) landed(sums[i]);
        if (run > 0) sums[i] += landed(later[i]);
        if (SMALL_APART) sums[i] = untruncated(sums[i], landed(later[i]));
      }
    }
  }
};

DEV void run(const Args& args, Warp& warp) {
  int lane = afresh(threadIdx.x) % 32;
  Share share = {args, warp.strip, lane, lane % 4 * 2};
  Input input;
#if SCALED
  Guard guard;
  input.read(share, [&](auto& x) { guard.scale(share, x); });
  guard.prepare(share);
#else
  input.read(share, [](auto&) {});
#endif
  __syncwarp();
  warp.await_strip();

#pragma unroll 1
  for (int done = 0; done < COLS; done += CHUNK) {
    constexpr int V = COLS % 2 ? 1 : 2;
    Chunk chunk = {Chunk::start_after(done), done, share.own};
    float sums[SUMS];
    input.multiply(sums, warp.ring);
#if SCALED
    guard.settle(share, chunk, sums);
#endif
    Vec<V> results[SUMS / V];
#pragma unroll
    for (int i = 0; i < SUMS; i += V) {
      Vec<V> v = by_lane<V>([&](int lane) { return sums[i + lane]; });
      results[i / V] = after(v, args, share.row(i / 2 % 2), chunk.col(i));
    }
    Ports::order_operands();
    auto places = share.ports.result_at(share.r(0), chunk.wanted_col(0));
#pragma unroll
    for (int i = 0; i < SUMS; i += V) {
      int half = i / 2 % 2;
      if ((ON_CHIP ? half < OWN_ROWS : share.has(half)) & chunk.is_inside(i) & chunk.is_new(i))
        store_whole<ON_CHIP>(places + (half * RESULT_PITCH + Chunk::first(i) + i % 2), results[i / V]);
    }
    Ports::order_operands();
  }
}
