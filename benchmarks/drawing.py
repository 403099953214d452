"""Draws a shape, and a layer for it that is bound by memory."""

import math

import numpy as np

import rawfuse as rf


def draw_shape(generator, values):
    """About `values` values, in up to five axes whose sizes are as often odd as round."""
    shares = generator.dirichlet(np.ones(generator.integers(2, 6)))
    sizes = [max(round(values**share), 1) for share in shares]
    return tuple(-(-size // 8) * 8 if size > 5 and generator.random() < 0.4 else size for size in sizes)


def draw_core(generator, shape):
    def pick(*choices):
        return choices[generator.integers(len(choices))]

    axis = int(generator.integers(len(shape)))
    axes = pick(axis, axis, tuple(at for at in range(len(shape)) if generator.random() < 0.5))
    last = shape[generator.integers(1, len(shape)) :]
    choices = [
        rf.GroupNorm(pick(*(count for count in range(1, 65) if shape[1] % count == 0)), shape[1], eps=1e-2),
        pick(rf.LayerNorm, rf.RMSNorm)(last, eps=1e-2),
        pick(rf.Softmax, rf.LogSoftmax)(axes),
        pick(rf.Min, rf.Max, rf.Mean, rf.LogSumExp)(axes, keepdims=pick(False, True)),
        pick(rf.ArgMin, rf.ArgMax)(pick(axis, axis, None)),
        pick(rf.MaxPool1d, rf.AvgPool1d)(min(pick(2, 3, 4, 7, 16, 100), shape[-1])),
        rf.BatchNorm(shape[1], eps=1e-2).train(math.prod(shape) > shape[1]),
        rf.InstanceNorm(shape[1], 1e-2, affine=True, track_running_stats=True).train(math.prod(shape[2:]) > 1),
        rf.Flatten(axis),
    ]
    return pick(*choices)
