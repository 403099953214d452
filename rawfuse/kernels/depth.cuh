// Reads a product's unpacked operands along K. The input's loads are of DEPTH_VECTOR values.

// Four values of a row, from a multiple of four.
DEV Vec<4> input_quad(const Args& args, Index row, Index first) {
  auto fetch = [&](Index k) { return before(source<DEPTH_VECTOR>(args, row, k), args, row, k); };
  auto part = [&](int i) { return within<DEPTH_VECTOR>(args.depth, first + i * DEPTH_VECTOR, fetch); };
  auto parts = by_lane<4 / DEPTH_VECTOR>(part);
  return by_lane<4>([&](int i) { return parts[i / DEPTH_VECTOR][i % DEPTH_VECTOR]; });
}
