// A pass of short_network.cu: before(source) @ weight.T, from DEPTH values a row to COLS, on unpacked weights.
// A block computes SHARE of the columns for all the cluster's rows, and sends them to `result` in every block. Each of
// its warps takes 16 columns at a time, and DEEP warps share those along K.

constexpr int STEP = Sums::LANES_DEEP * VECTOR, STEPS = ceil_div(DEPTH, STEP), STEPS_EACH = ceil_div(STEPS, DEEP);
constexpr int TILES = ceil_div(SHARE, EACH), BATCHES = ceil_div(STEPS_EACH, BATCH);
constexpr int WEIGHT_PITCH = ceil_div(DEPTH, VECTOR) * VECTOR;
static_assert(STEPS * STEP <= INPUT_PITCH && DEEP * FEW * PARTIAL_PITCH <= MOST_PARTIALS && SHARE % 4 == 0);

DEV auto weights_of(const Args& args, int c) {
  return args.weight + least<int>(blockIdx.x % ABREAST * SHARE + c, COLS - 1) * WEIGHT_PITCH;
}

// One warp's columns and steps of K.
struct Task {
  int number;

  DEV bool exists() const { return number < TILES * DEEP; }
  DEV int c() const { return number / DEEP * EACH; }
  DEV int slice() const { return number % DEEP; }
  DEV int k(int step) const { return (step * DEEP + slice()) * STEP + threadIdx.x % Sums::LANES_DEEP * VECTOR; }
  DEV bool has(int step) const { return STEPS % (DEEP * BATCH) == 0 || step * DEEP + slice() < STEPS; }
};

struct Batch {
  Packed<VECTOR, OPERAND> weights[BATCH][2];

  // Past a row's end it reads the row's last vector again.
  DEV void load(const Args& args, Task task, int done) {
#pragma unroll
    for (int i = 0; i < 2 * BATCH; ++i) {
      int k = task.k(done + i / 2);
      if (WEIGHT_PITCH % (DEEP * BATCH * STEP)) k = least(k, WEIGHT_PITCH - VECTOR);
      weights[i / 2][i % 2] = load_packed<VECTOR>(weights_of(args, task.c() + threadIdx.x % 32 / 4 + i % 2 * 8) + k);
    }
  }

  DEV void add_to(Sums& sums, Task task, int done) const {
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      if (!task.has(done + i)) break;
      Vec<VECTOR> many[1][2] = {{weights[i][0].unpack(), weights[i][1].unpack()}}, few[1][Sums::ACROSS];
#pragma unroll
      for (int j = 0; j < Sums::ACROSS; ++j)
        few[0][j] = vector_at<VECTOR>(shared().input + (8 * j + threadIdx.x % 32 / 4) * INPUT_PITCH + task.k(done + i));
      sums.multiply(many, few);
    }
  }
};

// Puts a warp's rows where all can read them, with zeros after.
DEV void publish_input(const Args& args, Strip strip) {
  constexpr int V = DEPTH_VECTOR, VECTORS = ceil_div(STEPS * STEP, 32 * V);
#pragma unroll 1
  for (int r = 0; r < strip.rows; ++r) {
    auto k = [](int i) { return int(32 * i + threadIdx.x % 32) * V; };
    auto fetch = [&](Index k) { return before(source<V>(args, strip.row + r, k), args, strip.row + r, k); };
    auto x = by_lane<VECTORS>([&](int i) { return within<V>(DEPTH, k(i), fetch); });
    float* row = shared().input + (threadIdx.x / 32 * STRIP_ROWS + r) * INPUT_PITCH;
#pragma unroll
    for (int i = 0; i < VECTORS; ++i)
      if (k(i) < STEPS * STEP) vector_at<V>(row + k(i)) = x[i];
  }
}

DEV float* partial(int slice, int r, int c) { return shared().partials + (slice * FEW + r) * PARTIAL_PITCH + c; }

DEV void send_sums(const Args& args, const Warp& warp) {
#pragma unroll 1
  for (int at = threadIdx.x; at < warp.cluster_rows * (SHARE / 4); at += THREADS) {
    int r = at / (SHARE / 4), c = at % (SHARE / 4) * 4;
    Vec<4> sums = vector_at<4>(partial(0, r, c));
#pragma unroll
    for (int slice = 1; slice < DEEP; ++slice)
      sums = each([](float a, float b) { return a + b; }, sums, vector_at<4>(partial(slice, r, c)));
    // Splitting turns infinity, and values from 2^104, into NaN.
    if (!isfinite(sums[0] + sums[1] + (sums[2] + sums[3]))) {
#pragma unroll 1
      for (int i = c; i < c + 4; ++i)
        *partial(0, r, i) = unsplit_sum(shared().input + r * INPUT_PITCH, weights_of(args, i), DEPTH);
      sums = vector_at<4>(partial(0, r, c));
    }
    float* place = on_chip<RESULT_PITCH>(args.result, r, blockIdx.x % ABREAST * SHARE + c, r / STRIP_ROWS);
    if (ABREAST == 1) vector_at<4>(place) = sums;
#pragma unroll
    for (int i = 0; i < ABREAST && ABREAST > 1; ++i) send((blockIdx.x + i) % ABREAST, place, sums, warp.landed());
  }
}

DEV void run(const Args& args, Warp& warp) {
  // Warps that have no rows start first, so they get the first tasks.
  Task task = {WARPS - 1 - int(threadIdx.x / 32)};
  Batch batch;
  if (task.exists()) batch.load(args, task, 0);
  publish_input(args, warp.strip);
  __syncthreads();
  if (ABREAST > 1 && threadIdx.x == 0) warp.landed().arrive_expecting(warp.cluster_rows * ABREAST * SHARE * 4);

#pragma unroll 1
  while (task.exists()) {
    Sums sums = {};
#pragma unroll 1
    for (int done = 0; done < BATCHES * BATCH; done += BATCH) {
      if (done > 0) batch.load(args, task, done);
      batch.add_to(sums, task, done);
    }
    Task next = {task.number + WARPS};
    if (TILES * DEEP > WARPS && next.exists()) batch.load(args, next, 0);
    sums.visit([&](int c, int r, float sum) { *partial(task.slice(), r, task.c() + c) = sum; });
    task = next;
  }
  __syncthreads();
  if (ABREAST > 1 && warp.products == 0) await_cluster();
  send_sums(args, warp);
  if (ABREAST == 1) __syncthreads();
  ++warp.products;
}
