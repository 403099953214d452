// The CLUSTER blocks of a thread block cluster run together, and can read each other's shared memory. sm_90 and later.

DEV void arrive_at_cluster() { asm volatile("barrier.cluster.arrive.aligned;" ::: "memory"); }
DEV void wait_for_cluster() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// What the block of that rank has where this one has `own`.
template <class T> DEV T of_block(u32 rank, const T& own) {
  const T* theirs;
  asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(&own), "r"(rank));
  return *theirs;
}
