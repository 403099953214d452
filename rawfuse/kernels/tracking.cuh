// What a norm keeps of a group's moments. One thread calls `track` for each group.
//   TRACK_RUNNING   a group is a channel, and moves its running statistics. A negative momentum is the plain average.
//   TRACK_EACH      the mean and the unbiased variance are written, for a later kernel to average.
#include "statistics.cuh"

template <class Measured> DEV void track(const Args& args, Measured measured, Index group) {
#if TRACK_RUNNING || TRACK_EACH
  Moments moments = measured;
  double mean = moments.mean(), unbiased = moments.variance() * moments.count / (moments.count - 1);
#if TRACK_RUNNING
  // Each channel counts batches for itself: one shared count would change while other blocks read it.
  i64 batches = ++args.batches[group];
  double share = args.momentum < 0 ? 1.0 / batches : args.momentum;
  mean = (1 - share) * args.means[group] + share * mean;
  unbiased = (1 - share) * args.variances[group] + share * unbiased;
#endif
  args.means[group] = mean, args.variances[group] = unbiased;
#endif
}
