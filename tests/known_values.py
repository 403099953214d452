"""Results worked out by hand, as (model, input, result). Both the reference and the kernels must give them."""

import math

import numpy as np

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
    "residual of nothing": (Residual, [1, 8], [2, 16]),
    "residual broadcasts": (lambda: Residual(Min(1, keepdims=True)), [[1, 8], [-2, 3]], [[2, 9], [-4, 1]]),
    "identity": (Sequential, [1, NAN], [1, NAN]),
}
