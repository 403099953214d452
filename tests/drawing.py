"""Draws one memory-bound layer between pointwise ones, with a shape, a dtype and a layout in memory."""

import math

import ml_dtypes
import numpy as np

import rawfuse as rf
from tests.models import randomised

DTYPES = [np.float32, np.float32, np.float16, ml_dtypes.bfloat16, np.float64]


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


def draw_model(generator, shape):
    def pointwise(shape):
        broadcast = tuple(size if generator.random() < 0.4 else 1 for size in shape)
        choices = [rf.Bias(broadcast), rf.Scale(broadcast), rf.Tanh(), rf.Dropout(0.2, seed=1)]
        return [layer for layer in choices if generator.random() < 0.25]

    core = draw_core(generator, shape)
    after = [] if core.gives_indices else pointwise(core.output_shape(shape))
    return randomised(rf.Sequential(*pointwise(shape), core, *after))


def draw_view(generator, values, upload):
    """`values` as a view of what `upload` makes of a NumPy array: in any order, misaligned, sliced or flipped."""
    rank, kind = values.ndim, generator.integers(6)
    order = [list(range(rank)), [0, *range(2, rank), 1], generator.permutation(rank).tolist()][generator.integers(3)]
    in_memory, skew = values.transpose(order), int(generator.integers(1, 8))
    if kind == 0:
        view = upload(np.pad(in_memory.ravel(), (skew, 0)))[skew:].reshape(in_memory.shape)
    elif kind == 1:
        view = upload(np.ascontiguousarray(np.pad(in_memory, [(0, 0)] * (rank - 1) + [(skew, 1)])))[..., skew:-1]
    elif kind == 2:
        axis = int(generator.integers(rank))
        view = upload(np.flip(in_memory, axis).copy())[(slice(None),) * axis + (slice(None, None, -1),)]
    else:
        view = upload(in_memory.copy())
    return view.transpose(np.argsort(order).tolist())


def draw_case(seed, upload):
    generator = np.random.default_rng(seed)
    shape = draw_shape(generator, 10 ** generator.uniform(1, 6.2))
    values = generator.standard_normal(shape).astype(DTYPES[generator.integers(len(DTYPES))])
    return draw_model(generator, shape), draw_view(generator, values, upload)
