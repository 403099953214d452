// Where a pass reads and writes. A source that has a SOURCE_PITCH lies whole in the strip, and so does a result that is
// ON_CHIP. Their arguments are then offsets. Any other result is dense.

// `r` counts in the strip, and `row` is the same row of the input, or a valid one.
template <int V> DEV Vec<V> source_of(const Args& args, const Strip& strip, int r, Index row, Column col) {
#if SOURCE_PITCH
  return vector_at<V>(settled_on_chip(strip.values + args.source + (r * SOURCE_PITCH + col.first)) + col.ahead);
#else
  return source<V>(args, row, col);
#endif
}

// The result's rows lie RESULT_PITCH apart.
DEV auto result_at(const Args& args, const Strip& strip, int r, int col) {
#if ON_CHIP
  return settled_on_chip(strip.values + args.result + (r * RESULT_PITCH + col));
#else
  return args.result + size_t(strip.row) * RESULT_PITCH + (r * RESULT_PITCH + col);
#endif
}
