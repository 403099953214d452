// With EXCHANGE, a group is held in `parts` chunks, whose blocks trade partial results through global memory.
// The launch is cooperative and chunks are taken in order, so those blocks are all running.
// `board` must start as all ones. Its first entry hands out chunks, and the others are partial results.
#include "tracking.cuh"

// Calls `work` with each chunk of this block's.
template <class Work> DEV void take_chunks(const Args& args, Work work) {
#if EXCHANGE
  for (Index* taken = reinterpret_cast<Index*>(args.board);;) {
    Index chunk = first_of_block(threadIdx.x == 0 ? atomicAdd(taken, 1) + 1 : 0);
    if (chunk >= args.chunks) return;
    work(chunk);
  }
#else
  work(blockIdx.x);
#endif
}

#if EXCHANGE
constexpr int ENTRY_WORDS = sizeof(REDUCTION) / 8;
static_assert(sizeof(REDUCTION) == PARTIAL_BYTES && ENTRY_WORDS % 2 == 0);

DEV u64* entry_of(const Args& args, Index group, Index part) {
  return reinterpret_cast<u64*>(args.board) + ENTRY_WORDS * (1 + size_t(group) * args.parts.value + part);
}

// No posted word is all ones, so each is its own flag and needs no fence. Such a word is NaN, and stays NaN.
DEV void post(const Args& args, REDUCTION partial, Index group, Index part) {
  u64 words[ENTRY_WORDS];
  memcpy(words, &partial, sizeof partial);
#pragma unroll
  for (int i = 0; i < ENTRY_WORDS; i += 2)
    asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"(entry_of(args, group, part) + i),
                 "l"(least(words[i], ~1ull)), "l"(least(words[i + 1], ~1ull)) : "memory");
}

// The merge of every part of a group, by a team of SIZE threads, once they are all posted.
template <int SIZE> DEV REDUCTION collect(const Args& args, Index group, bool live) {
  REDUCTION total = REDUCTION::none();
  for (Index part = threadIdx.x % SIZE; live && part < args.parts.value; part += SIZE) {
    u64 words[ENTRY_WORDS];
    for (bool posted = false; !posted;) {
      posted = true;
#pragma unroll
      for (int i = 0; i < ENTRY_WORDS; i += 2) {
        asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                     : "=l"(words[i]), "=l"(words[i + 1]) : "l"(entry_of(args, group, part) + i) : "memory");
        posted &= (words[i] != ~0ull) & (words[i + 1] != ~0ull);
      }
    }
    REDUCTION partial;
    memcpy(&partial, words, sizeof partial);
    total = REDUCTION::merge(total, partial);
  }
  return Team<SIZE>::merge(total);
}
#endif
