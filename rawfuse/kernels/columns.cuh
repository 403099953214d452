// The members (group.cuh) of groups that lie side by side in a tile of TILE_COLS columns, each GROUP_COLS wide.
// MEMBERS threads share each vector of columns. They meet in shared memory, where a CREW of threads merges each group.
// Every thread of the block must take part in each call.
#include "group.cuh"

constexpr int GROUPS = TILE_COLS / GROUP_COLS, CREWS = THREADS / CREW;
static_assert(TILE_COLS % GROUP_COLS == 0 && (CREW <= 32 || CREW == THREADS) && THREADS % 32 == 0);

struct Columns {
  static constexpr int LANES = VECTOR;
  static constexpr bool APART = MEMBERS == 1 && GROUP_COLS == 1;  // no two lanes share a group
  int member;    // MEMBERS or more in a spare thread
  int tile_col;  // of lane 0; negative where a vector hangs over the tile's edge
  int cols;      // of the tile that are inside the array

  DEV bool inside(int lane) const { return member < MEMBERS && u32(tile_col + lane) < cols; }
  DEV int group(int lane) const { return least<u32>(tile_col + lane, cols - 1) / GROUP_COLS; }
  DEV bool leads(int lane) const { return member == 0 && inside(lane) && (tile_col + lane) % GROUP_COLS == 0; }

  // One buffer serves every type. An odd pitch spreads a crew's reads over the banks.
  static constexpr int PITCH = TILE_COLS | 1;
  static DEV Vec<2>* buffer() {
    __shared__ Vec<2> entries[MEMBERS * PITCH + GROUPS];
    return entries;
  }

  template <class T> DEV Vec<VECTOR, T> merge(Vec<VECTOR, T> partials) const {
    if (APART) return partials;
    static_assert(sizeof(T) <= sizeof(Vec<2>));
    T *table = reinterpret_cast<T*>(buffer()), *totals = reinterpret_cast<T*>(buffer() + MEMBERS * PITCH);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i)
      if (inside(i)) table[member * PITCH + tile_col + i] = partials[i];
    __syncthreads();
#pragma unroll 1
    for (int done = threadIdx.x / 32 * 32 / CREW; done < GROUPS; done += CREWS) {
      int group = done + threadIdx.x % 32 / CREW;
      T total = T::none();
#pragma unroll 8
      for (u32 entry = threadIdx.x % CREW; entry < MEMBERS * GROUP_COLS; entry += CREW)
        if (int c = group * GROUP_COLS + entry % GROUP_COLS; c < cols)
          total = T::merge(total, table[entry / GROUP_COLS * PITCH + c]);
      total = Team<CREW>::merge(total);
      if (group < GROUPS && threadIdx.x % CREW == 0) totals[group] = total;
    }
    __syncthreads();
    return by_lane<VECTOR>([&](int i) { return totals[group(i)]; });
  }

  // Call it once for each tile.
  DEV Vec<VECTOR> first(Vec<VECTOR> v) const {
    if constexpr (!APART) {
      __shared__ Real firsts[GROUPS];
#pragma unroll
      for (int i = 0; i < VECTOR; ++i)
        if (leads(i)) firsts[group(i)] = v[i];
      __syncthreads();
      v = by_lane<VECTOR>([&](int i) { return firsts[group(i)]; });
    }
    return v;
  }

  DEV bool any(bool condition) const { return APART ? condition : __syncthreads_or(condition); }
};
