// Makes the key of a Dropout's next mask from its `generator`, a seed and a count, and counts it. One thread.
// The count is on the device so that each replay of a graph draws a new mask, and atomic so that each stream does.

extern "C" __global__ void draw(const __grid_constant__ Args args) {
  follow_earlier_kernels();
  u64* generator = reinterpret_cast<u64*>(args.generator);
  *args.key = scramble(scramble(generator[0]) + atomicAdd(generator + 1, 1));
}
