// How the blocks that hold the `parts` of a group agree on its Normaliser, through a `board` in global memory.
// The board must start as all ones. It has a counter, then each group's Normaliser, then each part's partial result.
#include "tracking.cuh"

// No posted word is all ones, so each is its own flag and needs no fence. Such a word is NaN, and stays NaN.
template <class T> DEV void post(T* entry, T value) {
  auto words = __builtin_bit_cast(Vec<sizeof(T) / 8, u64>, value);
#pragma unroll
  for (int i = 0; i < sizeof(T) / 8; i += 2)
    asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};"
                 ::"l"(reinterpret_cast<u64*>(entry) + i), "l"(least(words[i], ~1ull)), "l"(least(words[i + 1], ~1ull)));
}

// What was last seen of an entry.
template <class T> struct Entry {
  static_assert(sizeof(T) % 16 == 0);
  Vec<sizeof(T) / 8, u64> words;

  DEV void forget() { words[0] = ~0ull; }

  DEV void peek(const T* entry) {
#pragma unroll
    for (int i = 0; i < sizeof(T) / 8; i += 2)
      asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                   : "=l"(words[i]), "=l"(words[i + 1]) : "l"(reinterpret_cast<const u64*>(entry) + i));
  }

  DEV T await(const T* entry) {
    for (;; peek(entry)) {
      bool posted = true;
#pragma unroll
      for (u64 word : words.lanes) posted &= word != ~0ull;
      if (posted) return __builtin_bit_cast(T, words);
    }
  }
};

struct Board {
  static_assert(sizeof(REDUCTION) <= PARTIAL_BYTES);
  static constexpr int TEAMS = THREADS / BOARD_TEAM, AT_ONCE = BOARD_AT_ONCE;
  const Args& args;

  // The number of the next chunk that no block has taken. Only the block's first thread gets it.
  DEV Index take() const { return threadIdx.x == 0 ? atomicAdd(reinterpret_cast<Index*>(args.board), 1) + 1 : 0; }

  DEV Normaliser* normaliser(Index group) const { return reinterpret_cast<Normaliser*>(args.board) + 1 + group; }

  DEV REDUCTION* partial(Index group, Index part) const {
    return reinterpret_cast<REDUCTION*>(normaliser(args.groups)) + (size_t(group) * args.parts.value + part);
  }

  // The blocks with the last parts of some groups publish their Normalisers, since they have least to wait for.
  // Each takes TEAMS groups, and more if there are too few parts.
  template <class Chunk> DEV Index first_to_publish(const Chunk& chunk) const {
    return (args.parts.value - 1 - chunk.part) * TEAMS;
  }

  template <class Chunk> DEV bool publishes(const Chunk& chunk) const { return first_to_publish(chunk) < chunk.groups; }

  template <class Chunk> DEV void publish(const Chunk& chunk) const {
    Index parts = args.parts.value, member = threadIdx.x % BOARD_TEAM;
    for (Index done = first_to_publish(chunk); done < chunk.groups; done += parts * TEAMS) {
      Index own = done + threadIdx.x / BOARD_TEAM, group = chunk.first_group + own;
      REDUCTION total = REDUCTION::none();
      for (Index part = member; own < chunk.groups && part < parts; part += AT_ONCE * BOARD_TEAM) {
        auto entry = [&](int i) { return partial(group, least(part + i * BOARD_TEAM, parts - 1)); };
        Entry<REDUCTION> seen[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) seen[i].peek(entry(i));
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i)
          if (part + i * BOARD_TEAM < parts) total = REDUCTION::merge(total, seen[i].await(entry(i)));
      }
      total = Team<BOARD_TEAM>::merge(total);
      if (own < chunk.groups && member == 0) post(normaliser(group), total.normaliser(args.eps)), track(args, total, group);
    }
  }
};
