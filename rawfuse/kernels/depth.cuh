// Reads a product's unpacked operands along K, DEPTH_VECTOR values at a time.

using DepthVector = Vec<DEPTH_VECTOR>;

// `fetch` at k, or zeros past the end. Clamping, unlike a branch, lets loads overlap.
template <class Fetch> DEV DepthVector within_depth(const Args& args, Index k, Fetch fetch) {
  DepthVector v = fetch(least<Index>(k, args.depth - DEPTH_VECTOR));
  return each([&](float value) { return k < args.depth ? value : 0.f; }, v);
}

DEV DepthVector input_at(const Args& args, Index row, Index k) {
  return within_depth(args, k, [&](Index k) { return before(source<DEPTH_VECTOR>(args, row, k), args, row, k); });
}
