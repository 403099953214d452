// What the passes of tall_network.cu share.
#include "network.cuh"
#include "split.cuh"

// A stage has LINES lines of 128 bytes, from each of up to 64 rows of one Linear's weights.
constexpr int LINES = 2;

// A thread has values of two rows of a product, or with half a strip of only one.
constexpr int OWN_ROWS = STRIP_ROWS / 8;

struct Stages {
  char weight[STAGES][LINES][64][128];
  Barrier filled[STAGES], drained[STAGES];
};
static_assert(sizeof(Stages) <= STRIPS_FROM);

DEV Stages& stages() { return *reinterpret_cast<Stages*>(shared_memory); }

using Ring = RingOf<STAGES>;

struct Warp {
  Strip strip;
  Ring ring;

  // Before a pass writes to the strip, which pass_store.cuh may still be sending off.
  DEV void await_strip() const {
    if (BULK_STORES) await_bulk_reads(), __syncwarp();
  }
};

// Only a product has weights.
template <class Args> DEV void copy_weights(const Args&, Ring&) {}
