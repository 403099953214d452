// A pass of short_network.cu: before(source) @ weight.T, from DEPTH values a row to COLS, as stream_mma.cuh multiplies.
// A block computes SHARE of the columns for all the cluster's rows, and sends them to `result` in every block. Each of
// its warps takes 16 columns at a time, and DEEP warps share those along K.
#include "pass.cuh"

constexpr int STEP = Sums::LANES_DEEP * VECTOR, STEPS = ceil_div(DEPTH, STEP), TASKS = ceil_div(SHARE, EACH) * DEEP;
constexpr int BATCHES = ceil_div(STEPS, DEEP * BATCH);
static_assert(STEPS * STEP <= INPUT_PITCH && DEEP * FEW * PARTIAL_PITCH <= MOST_PARTIALS && SHARE % 4 == 0);

enum Plane { WHOLE, HIGH, LOW };

DEV float* input(Plane plane, int r, int k) { return shared().input[plane] + r * INPUT_PITCH + k; }
DEV float* partial(int slice, int r, int c) { return shared().partials + (slice * FEW + r) * PARTIAL_PITCH + c; }

DEV auto weights_of(const Args& args, int c) {
  return args.weight + least<int>(blockIdx.x % ABREAST * SHARE + c, COLS - 1) * WEIGHT_PITCH;
}

// One warp's columns, with a BATCH of their weights on the way.
struct Task {
  int steps, lane, c, slice;
  const OPERAND* rows[2];
  Packed<VECTOR, OPERAND> weights[BATCH][2];

  static DEV int ahead(int step) { return step * DEEP * STEP; }
  DEV int first() const { return slice * STEP + lane % Sums::LANES_DEEP * VECTOR; }

  DEV void start(const Args& args, int number) {
    c = number / DEEP * EACH, slice = number % DEEP;
#pragma unroll
    for (int i = 0; i < 2; ++i) rows[i] = settled(weights_of(args, c + lane / 4 + 8 * i) + first());
#pragma unroll
    for (int i = 0; i < BATCH; ++i) load(i, i);
  }

  DEV void load(int place, int step) {
    bool exists = WEIGHT_PITCH % ahead(BATCH) == 0 || first() + ahead(step) < WEIGHT_PITCH;
#pragma unroll
    for (int i = 0; i < 2; ++i)
      weights[place][i] = exists ? load_packed<VECTOR>(rows[i] + ahead(step)) : Packed<VECTOR, OPERAND>{};
  }

  DEV void add(Sums& sums, int place, int step) const {
    // With no branch that it must keep, the compiler would read every step's input at once, and spill weights.
    if ((STEPS % (DEEP * BATCH) || place == 2) && step * DEEP + slice >= steps) return;
    Vec<VECTOR> many[1][2] = {{weights[place][0].unpack(), weights[place][1].unpack()}};
    Vec<VECTOR, Parts> few[1][Sums::ACROSS];
#pragma unroll
    for (int i = 0; i < Sums::ACROSS; ++i) {
      auto part = [&](Plane plane) { return vector_at<VECTOR>(input(plane, 8 * i + lane / 4, first() + ahead(step))); };
      few[0][i] = each([](float high, float low) { return Parts{high, low}; }, part(HIGH), part(LOW));
    }
    sums.multiply(many, few);
  }

  DEV void finish() {
    Sums sums = {};
    int done = 0;
#pragma unroll 1
    for (; done < (BATCHES - 1) * BATCH; done += BATCH)
#pragma unroll
      for (int i = 0; i < BATCH; ++i) add(sums, i, done + i), load(i, done + BATCH + i);
#pragma unroll
    for (int i = 0; i < BATCH; ++i) add(sums, i, done + i);
    sums.visit([&](int many, int r, float sum) { *partial(slice, r, c + many) = sum; });
  }
};

// Splits a warp's row once for all warps, with zeros after it.
DEV void publish_input(const Args& args, const Strip& strip, u32 thread) {
  constexpr int V = DEPTH_VECTOR, VECTORS = ceil_div(STEPS * STEP, 32 * V);
  auto k = [&](int i) { return int(32 * i + thread % 32) * V; };
  Ports ports = {args, strip};
  auto fetch = [&](Index k) { return before(ports.read<V>(0, strip.row, k), args, strip.row, k); };
  auto x = by_lane<VECTORS>([&](int i) { return within<V>(DEPTH, k(i), fetch); });
#pragma unroll
  for (int i = 0; i < VECTORS; ++i) {
    if (k(i) >= STEPS * STEP) break;
    vector_at<V>(input(WHOLE, thread / 32, k(i))) = x[i];
    vector_at<V>(input(HIGH, thread / 32, k(i))) = each([](float x) { return parts_of<true>(x).high; }, x[i]);
    vector_at<V>(input(LOW, thread / 32, k(i))) = each([](float x) { return parts_of<true>(x).low; }, x[i]);
  }
}

DEV void send_sums(const Args& args, const Warp& warp, u32 thread) {
#pragma unroll 1
  for (u32 at = thread; at < warp.cluster_rows * (SHARE / 4); at += THREADS) {
    int r = at / (SHARE / 4), c = at % (SHARE / 4) * 4;
    Vec<4> sums = vector_at<4>(partial(0, r, c));
#pragma unroll
    for (int slice = 1; slice < DEEP; ++slice)
      sums = each([](float a, float b) { return a + b; }, sums, vector_at<4>(partial(slice, r, c)));
    // Splitting turns infinity, and values from 2^104, into NaN.
    if (!isfinite(sums[0] + sums[1] + (sums[2] + sums[3]))) {
#pragma unroll 1
      for (int i = c; i < c + 4; ++i) *partial(0, r, i) = unsplit_sum(input(WHOLE, r, 0), weights_of(args, i), DEPTH);
      sums = vector_at<4>(partial(0, r, c));
    }
    float* place = strip_of(r) + args.result + blockIdx.x % ABREAST * SHARE + c;
    if (ABREAST == 1) vector_at<4>(place) = sums;
#pragma unroll
    for (int i = 0; i < ABREAST && ABREAST > 1; ++i) send((blockIdx.x + i) % ABREAST, place, sums, warp.landed());
  }
}

DEV void run(const Args& args, Warp& warp) {
  u32 thread = afresh(threadIdx.x);
  int number = WARPS - 1 - uniform(thread / 32);  // the last warps are the least likely to have a row to do first
  Task task = {int(args.steps), int(thread % 32)};
  if (number < TASKS) task.start(args, number);
  if (ABREAST > 1 && warp.products > 0) __syncthreads();  // the last product's repairs have read its input
  if (warp.strip.rows) publish_input(args, warp.strip, thread);
  __syncthreads();
  if (ABREAST > 1 && thread == 0) warp.landed().arrive_expecting(warp.cluster_rows * ABREAST * SHARE * 4);
#pragma unroll 1
  while (number < TASKS) {
    task.finish();
    if (TASKS <= WARPS || (number += WARPS) >= TASKS) break;
    task.start(args, number);
  }
  __syncthreads();
  if (ABREAST > 1 && warp.products == 0) await_cluster();
  send_sums(args, warp, thread);
  if (ABREAST == 1) __syncthreads();
  ++warp.products;
}
