// How the blocks that hold the `parts` of a group agree on its Normaliser, through a `board` in global memory.
// The board must start as all ones. It has a counter, then each group's Normaliser, then each part's partial result.
#include "tracking.cuh"

// No posted word is all ones, so each is its own flag and needs no fence. Such a word is NaN, and stays NaN.
template <class T> DEV void post(T* entry, T value) {
  u64 words[sizeof(T) / 8];
  memcpy(words, &value, sizeof value);
#pragma unroll
  for (int i = 0; i < sizeof(T) / 8; i += 2)
    asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};"
                 ::"l"(reinterpret_cast<u64*>(entry) + i), "l"(least(words[i], ~1ull)), "l"(least(words[i + 1], ~1ull)));
}

template <class T> DEV T await(const T* entry) {
  static_assert(sizeof(T) % 16 == 0);
  u64 words[sizeof(T) / 8];
  for (bool posted = false; !posted;) {
    posted = true;
#pragma unroll
    for (int i = 0; i < sizeof(T) / 8; i += 2) {
      asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                   : "=l"(words[i]), "=l"(words[i + 1]) : "l"(reinterpret_cast<const u64*>(entry) + i));
      posted &= (words[i] != ~0ull) & (words[i + 1] != ~0ull);
    }
  }
  T value;
  memcpy(&value, words, sizeof value);
  return value;
}

struct Board {
  static_assert(sizeof(REDUCTION) <= PARTIAL_BYTES);
  const Args& args;

  // The number of the next chunk that no block has taken. Only the block's first thread gets it.
  DEV Index take() const { return threadIdx.x == 0 ? atomicAdd(reinterpret_cast<Index*>(args.board), 1) + 1 : 0; }

  DEV Normaliser* normaliser(Index group) const { return reinterpret_cast<Normaliser*>(args.board) + 1 + group; }

  DEV REDUCTION* partial(Index group, Index part) const {
    return reinterpret_cast<REDUCTION*>(normaliser(args.groups)) + (size_t(group) * args.parts.value + part);
  }

  // Merges the partial results of some groups that have the same parts, and posts their Normalisers. The blocks with
  // the last parts do it, since they have least to wait for, with a team of BOARD_TEAM threads for each group.
  DEV void settle(Index first_group, Index groups, Index part) const {
    constexpr int TEAMS = THREADS / BOARD_TEAM, TOGETHER = BOARD_TEAM < 32 ? 32 : BOARD_TEAM;
    Index member = threadIdx.x % BOARD_TEAM, neighbour = threadIdx.x % TOGETHER / BOARD_TEAM;
    Index done = (args.parts.value - 1 - part) * TEAMS + threadIdx.x / BOARD_TEAM - neighbour;
    for (; done < groups; done += args.parts.value * TEAMS) {
      Index group = first_group + done + neighbour;
      bool live = done + neighbour < groups;
      REDUCTION total = REDUCTION::none();
      for (Index other = member; live && other < args.parts.value; other += BOARD_TEAM)
        total = REDUCTION::merge(total, await(partial(group, other)));
      total = Team<BOARD_TEAM>::merge(total);
      if (live && member == 0) post(normaliser(group), total.normaliser(args.eps)), track(args, total, group);
    }
  }
};
