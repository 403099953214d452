// How the blocks that hold the `parts` of a group agree on its Normaliser, through a `board` in global memory.
// The board must start as all ones. It has a counter, each group's Normaliser, and each part's partial results.
#include "tracking.cuh"

// An entry as words. No posted word is all ones, so each is its own flag and needs no fence.
template <class T> struct Entry {
  static constexpr int WORDS = sizeof(T) / 8;
  Vec<WORDS, u64> words;

  // A word of all ones is NaN, and stays NaN.
  static DEV void post(T* entry, T value) {
    auto words = each([](u64 word) { return least(word, ~1ull); }, __builtin_bit_cast(Vec<WORDS, u64>, value));
    volatile u64* at = reinterpret_cast<u64*>(entry);
    if constexpr (WORDS == 1) *at = words[0];
#pragma unroll
    for (int i = 0; i + 1 < WORDS; i += 2)
      asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"(at + i), "l"(words[i]), "l"(words[i + 1]));
  }

  DEV void peek(const T* entry) {
    const volatile u64* at = reinterpret_cast<const u64*>(entry);
    if constexpr (WORDS == 1) words[0] = *at;
#pragma unroll
    for (int i = 0; i + 1 < WORDS; i += 2)
      asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];" : "=l"(words[i]), "=l"(words[i + 1]) : "l"(at + i));
  }

  DEV void forget() { words[0] = ~0ull; }

  // What was last seen, or if that was incomplete, the entry once it is posted.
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
  using Partial = REDUCTION::OnChip;
  static_assert(sizeof(Partial) == PARTIAL_BYTES);
  static constexpr int TEAMS = THREADS / BOARD_TEAM, AT_ONCE = 2;
  const Args& args;

  // The next chunk that no block has taken; each starts with that of its own number. Only the first thread gets it.
  DEV Index take() const {
    return threadIdx.x == 0 ? gridDim.x + atomicAdd(reinterpret_cast<Index*>(args.board), 1) + 1 : 0;
  }

  DEV Normaliser* normaliser(Index group) const { return reinterpret_cast<Normaliser*>(args.board) + 1 + group; }

  // A chunk's partial results are neighbours, so that it posts whole cache lines.
  template <class Chunk> DEV Partial* partial(const Chunk& chunk, Index group, Index part) const {
    size_t first = size_t(chunk.first_group) * args.parts.value;
    return reinterpret_cast<Partial*>(normaliser(args.groups)) + (first + part * chunk.groups + group);
  }

  template <class Chunk> DEV void post(const Chunk& chunk, Index group, Partial value) const {
    Entry<Partial>::post(partial(chunk, group, chunk.part), value);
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
      Index group = done + threadIdx.x / BOARD_TEAM;
      REDUCTION total = REDUCTION::none();
      for (Index part = member; group < chunk.groups && part < parts; part += AT_ONCE * BOARD_TEAM) {
        auto entry = [&](int i) { return partial(chunk, group, least(part + i * BOARD_TEAM, parts - 1)); };
        Entry<Partial> seen[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) seen[i].peek(entry(i));
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i)
          if (part + i * BOARD_TEAM < parts) total = REDUCTION::merge(total, seen[i].await(entry(i)));
      }
      total = Team<BOARD_TEAM>::merge(total);
      if (group >= chunk.groups || member != 0) continue;
      Entry<Normaliser>::post(normaliser(chunk.first_group + group), total.normaliser(args.eps));
      track(args, total, chunk.first_group + group);
    }
  }
};
