// The main loop for operands that are 16-bit already. A Multiplier lasts for one task, and
//   multiply(sums, count)   sets a warpgroup's sums to the product of the next `count` stages.

struct Multiplier {
  Stages& stages;
  Ring& ring;
  int warpgroup;

#if LOW_PARTS
  // lo * hi + hi * lo + hi * hi. Tensor cores truncate as they accumulate, so they only sum RUN stages at a time.
  DEV void multiply(float (&sums)[SUMS], int count) {
    float run[SUMS];
#pragma unroll
    for (float& sum : sums) sum = 0;
#pragma unroll 1
    for (; count > 0; count -= RUN) {
      // All waiting comes first. While the tail competes for issue slots, a wait between products idles the cores.
      u32 taken[RUN];
#pragma unroll
      for (u32& at : taken) {
        at = ring.at;
        stages.filled[at].wait(ring.parity);
        ring.advance();
      }
      auto term = [&](u32 at, int x_part, int w_part, bool add) {
#pragma unroll
        for (int i = 0; i < 2; ++i)
          wgmma(run, stages.input(at, warpgroup, x_part + i), stages.weight(at, w_part + i), add || i > 0);
      };

      // The small terms come first, while there is little to truncate.
      await_turn(warpgroup);
      wgmma_begin();
#pragma unroll
      for (int step = 0; step < RUN; ++step) term(taken[step], LO, HI, step > 0), term(taken[step], HI, LO, true);
#pragma unroll
      for (u32 at : taken) term(at, HI, HI, true);
      pass_turn(warpgroup);
      wgmma_commit();
      wgmma_await<0>();

      for (u32 at : taken) stages.release(at);
#pragma unroll
      for (int i = 0; i < SUMS; ++i) sums[i] += landed(run[i]);
    }
  }
#else
  // One product. Each stage is queued before the one before it is done.
  DEV void multiply(float (&sums)[SUMS], int count) {
    u32 previous = 0;
#pragma unroll 1
    for (int done = 0; done < count; ++done, previous = ring.at, ring.advance()) {
      stages.filled[ring.at].wait(ring.parity);
      wgmma_begin();
#pragma unroll
      for (int i = 0; i < 4; ++i)
        wgmma(sums, stages.input(ring.at, warpgroup, i), stages.weight(ring.at, i), i > 0 || done > 0);
      wgmma_commit();
      wgmma_await<1>();
      if (done > 0) stages.release(previous);
    }
    wgmma_await<0>();
    stages.release(previous);
#pragma unroll
    for (float& sum : sums) landed(sum);
  }
#endif
};
