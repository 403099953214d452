"""Results worked out by hand, as (model, input, result). Both the reference and the kernels must give them."""

import math

import numpy as np

import rawfuse as rf
from rawfuse import BatchNorm, Bias, Divide, GroupNorm, Hardtanh, Min, Mish, Residual, Sequential, SiLU
from tests.models import linear, with_state

INF, NAN = math.inf, math.nan
FOUR = [-1.341635, -0.447212, 0.447212, 1.341635]  # (-1.5, -0.5, 0.5, 1.5) / sqrt(1.25 + 1e-5)


def fused(layer):
    """`layer` in the tail of a product that passes four features through."""
    return Sequential(linear(np.eye(4)), layer)


def running(mean, variance):
    return with_state(BatchNorm(len(mean), eps=0.0), running_mean=mean, running_var=variance).eval()


KNOWN = {
    "linear": (lambda: linear([[1, 2], [3, 4], [0, -1]], [10, 20, 30]), [[1, 1], [2, 0]], [[13, 27, 29], [12, 26, 30]]),
    "linear of no features": (lambda: linear(np.zeros((3, 0)), [1, 2, 3]), [[], []], [[1, 2, 3], [1, 2, 3]]),
    "wide row": (
        lambda: linear(np.eye(2)),
        [[1e20, 1], [1e30, 1e-15], [2**38, 1]],
        [[1e20, 1], [1e30, 1e-15], [2**38, 1]],
    ),
    "wide column": (lambda: linear([[1e20], [1e-20]]), [[3]], [[3e20, 3e-20]]),
    "large input": (lambda: linear([[1]]), [[2e34]], [[2e34]]),
    "large weight": (lambda: linear([[1e38]]), [[1e-10]], [[1e28]]),
    "overflowing product": (lambda: linear([[1e30], [-1e30]]), [[1e30]], [[INF, -INF]]),
    "infinite input": (
        lambda: linear([[1, 1], [-1, 1], [0, 1]]),
        [[INF, 1], [NAN, 1], [2, 1]],
        [[INF, -INF, NAN], [NAN, NAN, NAN], [3, -1, 1]],
    ),
    "infinite weight": (lambda: linear([[INF, 1], [1, 1]]), [[1, 1], [0, 1]], [[INF, 2], [NAN, 1]]),
    "NaN under dead weights": (lambda: linear([[0, 1]]), [[NAN, 1], [1e30, 1]], [[NAN], [1]]),
    "bias grows the result": (lambda: with_state(Bias((2, 1)), bias=[[10], [20]]), [1, 2], [[11, 12], [21, 22]]),
    "divide": (lambda: Divide(4), [1, -6, INF], [0.25, -1.5, INF]),
    "divide by zero": (lambda: Divide(0), [1, -1, 0], [INF, -INF, NAN]),
    "silu": (SiLU, [0, math.log(3), -20], [0, 0.75 * math.log(3), -4.122307e-8]),
    "silu at the ends": (SiLU, [100, 1e30, INF, -1e30, -INF, NAN], [100, 1e30, INF, 0, 0, NAN]),
    "mish": (Mish, [0, math.log(2), -20], [0, 0.8 * math.log(2), -4.122307e-8]),  # tanh(log 3) = 0.8
    "mish at the ends": (Mish, [100, 1e30, INF, -1e30, -INF, NAN], [100, 1e30, INF, 0, 0, NAN]),
    "hardtanh": (Hardtanh, [-3, 0.5, INF, NAN], [-1, 0.5, 1, NAN]),
    "hardtanh with bounds": (lambda: Hardtanh(0, 6), [-3, 5, 7], [0, 5, 6]),
    "min": (lambda: Min(1), [[3, 1, 2], [1, NAN, 0], [INF, INF, INF]], [1, NAN, INF]),
    "min keeping axes": (lambda: Min(0, keepdims=True), [[3, 1], [2, 5]], [[2, 1]]),
    "fused min of NaN": (lambda: fused(Min(1)), [[4, 3, 2, 5], [1, NAN, 0, 0]], [2, NAN]),
    "groups": (
        lambda: with_state(GroupNorm(2, 4, eps=0.0), weight=[1, 2, 3, 4], bias=[0, 0, 10, 10]),
        [[0, 2, 9, 5]],
        [[-1, 2, 13, 6]],
    ),
    "groups with a later axis": (lambda: GroupNorm(1, 2), [[[1, 2], [3, 4]]], [[FOUR[:2], FOUR[2:]]]),
    "large mean": (lambda: GroupNorm(1, 4), [[10000, 10001, 10002, 10003]], [FOUR]),
    "fused large mean": (lambda: fused(GroupNorm(1, 4)), [[10000, 10001, 10002, 10003]], [FOUR]),
    "constant group": (lambda: GroupNorm(1, 3), [[11.1] * 3, [10000.1] * 3, [3e38] * 3], np.zeros((3, 3))),
    "overflowing variance": (lambda: GroupNorm(1, 4), [[1e30, -1e30] * 2, [1, 2, 3, 4]], [[1, -1] * 2, FOUR]),
    "fused overflowing variance": (lambda: fused(GroupNorm(1, 4)), [[1e30, -1e30] * 2], [[1, -1] * 2]),
    "infinite group": (lambda: GroupNorm(2, 4, eps=0.0), [[1, INF, 1, 3]], [[NAN, NAN, -1, 1]]),
    "batch": (lambda: BatchNorm(1), [[10000], [10001], [10002], [10003]], np.reshape(FOUR, (4, 1))),
    "extreme batch": (lambda: BatchNorm(2), [[3e38, 10000.1], [-3e38, 10000.1]], [[1, 0], [-1, 0]]),
    "fused extreme batch": (
        lambda: fused(BatchNorm(4, affine=False)),
        [[1e30, 10000.1, 0, 0], [-1e30, 10000.1, 0, 0]],
        [[1, 0, 0, 0], [-1, 0, 0, 0]],
    ),
    "running statistics": (lambda: running([1, 10], [4, 25]), [[5, 0]], [[2, -2]]),
    "residual": (lambda: Residual(Divide(2), Hardtanh()), [1, 8], [1.5, 9]),
    "gated": (lambda: rf.Gated(Divide(2), Hardtanh()), [0.5, 8], [0.125, 4]),
    "gated broadcasts": (lambda: rf.Gated(Min(1, keepdims=True), Sequential()), [[1, 8], [-2, 3]], [[1, 8], [4, -6]]),
    "residual of nothing": (Residual, [1, 8], [2, 16]),
    "residual broadcasts": (lambda: Residual(Min(1, keepdims=True)), [[1, 8], [-2, 3]], [[2, 9], [-4, 1]]),
    "identity": (Sequential, [1, NAN], [1, NAN]),
    "constants": (lambda: Sequential(rf.Add(1), rf.Multiply(3), rf.Subtract(2), rf.Identity()), [0, 2], [1, 7]),
    "clamp": (lambda: rf.Clamp(max=2), [-INF, 1, 3, NAN], [-INF, 1, 2, NAN]),
    "scale": (lambda: with_state(rf.Scale((2, 1)), weight=[[10], [-1]]), [1, 2], [[10, 20], [-1, -2]]),
    "relu": (rf.ReLU, [-2, 3, -INF, NAN], [0, 3, 0, NAN]),
    "leaky relu": (rf.LeakyReLU, [-2, 3, NAN], [-0.02, 3, NAN]),
    "prelu": (lambda: with_state(rf.PReLU(2), weight=[2, 3]), [[[-1, 1], [-1, -2]]], [[[-2, 1], [-3, -6]]]),
    "prelu of a scalar": (rf.PReLU, -8, -2),
    "elu": (lambda: rf.ELU(2), [1, -math.log(2), -1e-10, -INF, INF], [1, -1, -2e-10, -2, INF]),
    "celu": (lambda: rf.CELU(2), [1, -math.log(4), -INF], [1, -1, -2]),
    "selu": (rf.SELU, [1, -INF], [1.050701, -1.758099]),
    "gelu": (rf.GELU, [1, -1, 100, 1e30, INF, -INF, NAN], [0.8413447, -0.1586553, 100, 1e30, INF, 0, NAN]),
    "gelu by tanh": (lambda: rf.GELU("tanh"), [1, 100, 1e30, INF, -INF, NAN], [0.841192, 100, 1e30, INF, 0, NAN]),
    "sigmoid": (rf.Sigmoid, [0, math.log(3), -INF, INF, NAN], [0.5, 0.75, 0, 1, NAN]),
    "tanh": (rf.Tanh, [math.log(3), 1e-10, -INF], [0.8, 1e-10, -1]),
    "hardsigmoid": (rf.Hardsigmoid, [-4, 1.5, INF, NAN], [0, 0.75, 1, NAN]),
    "hardswish": (rf.Hardswish, [-INF, 1.5, INF, NAN], [0, 1.125, INF, NAN]),
    "softplus": (rf.Softplus, [0, -20, 100, 1e30, INF, -INF], [math.log(2), 2.061154e-9, 100, 1e30, INF, 0]),
    "softplus past its threshold": (lambda: rf.Softplus(2, 1), [0, 1], [math.log(2) / 2, 1]),
    "softsign": (rf.Softsign, [3, -1, 3e38, -INF, NAN], [0.75, -0.5, 1, -1, NAN]),
    "layer norm": (lambda: rf.LayerNorm((2, 2)), [[10000, 10001], [10002, 10003]], [FOUR[:2], FOUR[2:]]),
    "root mean square": (
        lambda: rf.RMSNorm(2, eps=0.0),
        [[1, 7], [1e30, -7e30], [NAN, 1], [INF, 1]],
        [[0.2, 1.4], [0.2, -1.4], [NAN, NAN], [NAN, 0]],
    ),
    "instances": (lambda: rf.InstanceNorm(2), [[[1, 2, 3, 4], [5, 5, 5, 5]]], [[FOUR, [0, 0, 0, 0]]]),
    "max": (lambda: rf.Max(1), [[3, 5], [1, NAN], [-INF, -INF]], [5, NAN, -INF]),
    "sum": (lambda: rf.Sum(1), [[1, 2, 3], [3e38, 3e38, -3e38], [INF, -INF, 0]], [6, 3e38, NAN]),
    "mean": (lambda: rf.Mean(None), [[3e38, 3e38], [1e38, 1e38]], 2e38),
    "sum of nothing": (lambda: rf.Sum(1), [[], []], [0, 0]),
    "mean of nothing": (lambda: rf.Mean(1), [[]], [NAN]),
    "log sum exp": (lambda: rf.LogSumExp(1), [[1e3, 1e3], [-INF, -INF], [INF, 0]], [1e3 + math.log(2), -INF, INF]),
    "log sum exp of nothing": (lambda: rf.LogSumExp(0), [], -INF),
    "arg min": (lambda: rf.ArgMin(1), [[1, NAN, 0, NAN], [2, 1, 1, 3], [INF] * 4], [1, 1, 0]),
    "arg max of all": (lambda: rf.ArgMax(None), [[1, 2], [5, 5]], 2),
    "fused arg max": (lambda: fused(rf.ArgMax(1)), [[1, 7, 7, 0], [-4, -3, -2, -1]], [1, 3]),
    "softmax": (
        rf.Softmax,
        [[0, math.log(3)], [1e4, 1e4], [-INF, 0], [-INF, -INF], [INF, 0]],
        [[0.25, 0.75], [0.5, 0.5], [0, 1], [NAN, NAN], [NAN, NAN]],
    ),
    "log softmax": (lambda: rf.LogSoftmax(0), [[0, 5], [-200, 5]], [[0, -math.log(2)], [-200, -math.log(2)]]),
    "max pool": (lambda: rf.MaxPool1d(2), [[1, 4, NAN, 2, 9]], [[4, NAN]]),
    "average pool": (lambda: rf.AvgPool1d(3), [1, 2, 6, 0, 0, 3, 50], [3, 1]),
    "flatten": (rf.Flatten, [[[1, 2], [3, 4]]], [[1, 2, 3, 4]]),
    "dropout in eval": (lambda: rf.Dropout().eval(), [1, 2], [1, 2]),
    "dropout of everything": (lambda: rf.Dropout(1), [1, 2], [0, 0]),
}
