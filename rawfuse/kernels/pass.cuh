// Where a pass reads and writes a warp's rows. A source that has a SOURCE_PITCH lies whole in the strip, and so does a
// result that is ON_CHIP. Their arguments are then offsets. Any other result is dense.

struct Ports {
  const Args& args;
  const Strip& strip;
#if SOURCE_PITCH
  float* from = kept(strip.values + args.source);
#endif
#if ON_CHIP
  float* to = kept(strip.values + args.result);
#else
  decltype(Args::result) to = args.result + size_t(strip.row) * RESULT_PITCH;
#endif

  // `r` counts in the strip, and `row` is the same row of the input, or a valid one.
  template <int V> DEV Vec<V> read(int r, Index row, Column col) const {
#if SOURCE_PITCH
    return vector_at<V>(settled_on_chip(from + (r * SOURCE_PITCH + col.first)) + col.ahead);
#else
    return source<V>(args, row, col);
#endif
  }

  // A result may replace an operand, which lanes that have no value of their own also read.
  static DEV void order_operands() {
    if (OPERANDS_ON_CHIP) __syncwarp();
  }

  DEV auto result_at(int r, int col) const {
#if ON_CHIP
    return settled_on_chip(to + (r * RESULT_PITCH + col));
#else
    return to + (r * RESULT_PITCH + col);
#endif
  }
};
