// Dropout's random bits: a keyed hash of each value's position. layers/dropout.py computes the same ones.

// SplitMix64's output function.
DEV u64 scramble(u64 value) {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

// 31 of them.
DEV u32 random_bits(u64 key, u64 position) {
  u32 bits = (u32(position) + u32(key)) * 0x9e3779b1;
  bits = (bits ^ bits >> 16 ^ u32(position >> 32) ^ u32(key >> 32)) * 0x85ebca6b;
  return (bits ^ bits >> 13) * 0xc2b2ae35 >> 1;
}
