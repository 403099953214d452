// A last pass of tall_network.cu, for rows that are not whole sectors. They lie end to end in the strip, as they do in
// the result, and the copy engine stores them while the warp goes on to its next rows.
#include "pass.cuh"

DEV void run(const Args& args, Warp& warp) {
  int lane = threadIdx.x % 32, values = warp.strip.rows * RESULT_PITCH, whole = values / 4 * 4;
  Ports ports = {args, warp.strip};
  order_before_bulk_stores();
  __syncwarp();
  if (lane == 0 && whole > 0) bulk_store(ports.to, ports.from, 4 * whole);
  if (whole + lane < values) ports.to[whole + lane] = ports.from[whole + lane];
}
