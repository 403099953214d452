// What the passes of short_network.cu share.
#include "network.cuh"
#include "stream_mma.cuh"

constexpr int WARPS = THREADS / 32;
static_assert(STRIP_ROWS == 1 && FEW <= WARPS);

struct Shared {
  float input[3][FEW * MOST_INPUT_PITCH], partials[MOST_PARTIALS];
  Barrier landed[2];
};
static_assert(sizeof(Shared) <= STRIPS_FROM);

DEV Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory); }

// Products take turns with two barriers, and with two places for their sums. A block sends to one again only when it
// has every block's sums of the product between, and those were sent after the earlier ones had been read.
struct Warp {
  Strip strip;
  int cluster_rows;
  u32 products = 0;  // so far

  DEV Barrier& landed() const { return shared().landed[products % 2]; }

  // For the sums of the last product, if there was one.
  DEV void await_strip() const {
    if (ABREAST > 1) shared().landed[(products - 1) % 2].wait((products - 1) / 2 % 2);
  }
};
