"""Models and input shapes that between them reach every kernel and variant. Compiled in CI and run on the GPU."""

import numpy as np

import rawfuse as rf
from rawfuse import BatchNorm, Bias, Divide, Gated, GroupNorm, Hardtanh, Linear, Min, Mish, Residual, SiLU
from rawfuse.plan.elements import Element
from rawfuse.plan.memory import Port, Tensor

PRODUCTS = {
    "one tile": ((128, 64), lambda: [Linear(64, 128)]),
    "one of everything": ((1, 1), lambda: [Linear(1, 1)]),
    "one vector": ((77,), lambda: [Linear(77, 50), Min(0)]),
    "no bias": ((300, 1000), lambda: [Linear(1000, 260, bias=False)]),
    "odd sizes": ((131, 333), lambda: [Linear(333, 257), SiLU()]),
    "three levels of sums": ((1100, 4202), lambda: [Linear(4202, 1030), Mish()]),
    "slices of K": ((70, 9002), lambda: [SiLU(), Linear(9002, 130), GroupNorm(5, 130), Min(1)]),
    "slices of K, then moments": ((150, 2500), lambda: [Linear(2500, 200, bias=False), BatchNorm(200)]),
    "several tiles a block": ((4500, 96), lambda: [Linear(96, 1100), Hardtanh(), Divide(3.0)]),
    "sequence": ((5, 37, 40), lambda: [Linear(40, 72), Bias((37, 1)), Bias((5, 1, 72))]),
    "pointwise first": ((200, 300), lambda: [SiLU(), Bias(300), Linear(300, 200)]),
    "grown first": ((50, 1), lambda: [Bias((3, 1, 48)), Linear(48, 20)]),
    "groups of 64": ((300, 128), lambda: [Linear(128, 320), SiLU(), Bias(320), GroupNorm(5, 320)]),
    "groups of 30": ((301, 153), lambda: [Linear(153, 2010), Mish(), GroupNorm(67, 2010), Mish()]),
    "groups of 7": ((100, 50), lambda: [Linear(50, 357), GroupNorm(51, 357, affine=False)]),
    "groups of 1": ((9, 50), lambda: [Linear(50, 140), GroupNorm(140, 140)]),
    "groups of 128": ((140, 64), lambda: [Linear(64, 384), GroupNorm(3, 384)]),
    "groups of 127": ((140, 64), lambda: [Linear(64, 381), GroupNorm(3, 381)]),
    "groups wider than a tile": ((140, 64), lambda: [Linear(64, 1024), GroupNorm(2, 1024), Hardtanh(-2.0, 2.0)]),
    "groups across rows": ((6, 10, 30), lambda: [Linear(30, 44), GroupNorm(2, 10)]),
    "row minimum": ((260, 80), lambda: [Linear(80, 515), Min(1), Mish()]),
    "column minimum": ((3, 100, 80), lambda: [Linear(80, 200), Min((0, 1), keepdims=True), Bias(200)]),
    "middle minimum": ((3, 100, 80), lambda: [Linear(80, 200), Min(1)]),
    "grown minimum": (
        (130, 64),
        lambda: [Linear(64, 272), GroupNorm(17, 272), Min(1, keepdims=True), Bias((1, 9, 1, 1))],
    ),
    "batch moments": ((333, 70), lambda: [Linear(70, 262), BatchNorm(262), Bias(1), Divide(1.5), SiLU()]),
    "group then batch": ((150, 70), lambda: [Linear(70, 180), GroupNorm(9, 180), BatchNorm(180), Linear(180, 9)]),
    "batch norms either side": ((300, 128), lambda: [BatchNorm(128), SiLU(), Linear(128, 128), BatchNorm(128)]),
    "running statistics": ((150, 70), lambda: [Linear(70, 180), BatchNorm(180).eval(), SiLU()]),
    "skip in registers": ((150, 70), lambda: [Linear(70, 180), Residual(SiLU(), Residual(Divide(2.0)))]),
    "skip round two": ((150, 72), lambda: [Residual(Linear(72, 288), Mish(), Linear(288, 72)), GroupNorm(1, 72)]),
    "no features": ((4, 0), lambda: [Linear(0, 3), SiLU()]),
    "softmax in a tile": ((200, 64), lambda: [Linear(64, 100), rf.Dropout(0.2, seed=1), rf.Softmax()]),
    "root mean square in a tile": ((3, 50, 64), lambda: [Linear(64, 48), rf.RMSNorm(48), rf.GELU()]),
    "softmax down columns": ((150, 40), lambda: [Linear(40, 70), rf.LogSoftmax(0)]),
    "row sums": ((140, 40), lambda: [Linear(40, 300), rf.LogSumExp(1)]),
    "best of each row": ((140, 40), lambda: [Linear(40, 301), rf.ArgMax(-1)]),
    "best of each column": ((300, 40), lambda: [Linear(40, 130), rf.ArgMin(0)]),
    "pooled": ((40, 64), lambda: [Linear(64, 203), rf.MaxPool1d(2), rf.Mean(1)]),
    "flattened twice": ((20, 6, 8), lambda: [rf.Flatten(), Linear(48, 30), rf.Flatten(0), Bias(600)]),
    "one row": ((1, 5000), lambda: [SiLU(), Linear(5000, 1111), rf.GELU()]),
    "three odd rows": ((3, 4099), lambda: [Linear(4099, 2200), rf.LayerNorm(2200)]),
    "sixteen rows": ((2, 8, 9000), lambda: [Linear(9000, 96), rf.RMSNorm(96)]),
    "few rows in slices": ((7, 70_001), lambda: [Linear(70_001, 20), rf.ReLU()]),
    "few columns": ((1001, 515), lambda: [Bias(515), Linear(515, 10), rf.Softmax()]),
    "long rows that tiles share": ((140, 4300), lambda: [SiLU(), Linear(4300, 600)]),
    "narrow softmax": ((3, 3000, 2), lambda: [Linear(2, 3), Bias((1, 1, 1, 3)), rf.Softmax(), Mish(), rf.Max(-1)]),
    "narrow groups": ((9001, 20), lambda: [Linear(20, 36), GroupNorm(3, 36), rf.AvgPool1d(5), BatchNorm(7), SiLU()]),
    "narrow and deep": ((8200, 130), lambda: [Linear(130, 7), rf.LayerNorm(7), Bias((1, 1, 7))]),
    "shallow": ((70_001, 3), lambda: [SiLU(), Linear(3, 3), Mish()]),
    "shallow and wide": ((5, 461, 16), lambda: [Linear(16, 744), Bias((461, 1)), rf.Dropout(0.2, seed=1)]),
    "shallow and odd": ((3001, 6), lambda: [Bias(6), Linear(6, 301, bias=False)]),
    "shallow pairs": ((777, 13), lambda: [Linear(13, 34), rf.PReLU(34), Linear(34, 2), Linear(2, 2000)]),
    "tall and narrow": ((4300, 515), lambda: [Linear(515, 50), SiLU()]),
    "deep and narrow": ((60, 30_001), lambda: [Linear(30_001, 40), rf.LayerNorm(40)]),
    "pooled and stored": ((150, 64), lambda: [Linear(64, 263), Mish(), rf.AvgPool1d(3), Bias(87), Bias((150, 1))]),
    "pooled groups": ((140, 40), lambda: [Linear(40, 360), GroupNorm(30, 360), rf.MaxPool1d(8), rf.ArgMax(1)]),
    "pooled, with a tile left over": ((140, 40), lambda: [Linear(40, 130), rf.AvgPool1d(64), rf.Min(1)]),
    "pooled, then moments": ((300, 40), lambda: [Linear(40, 300), rf.MaxPool1d(5), BatchNorm(60)]),
    "layer norm between two": ((3, 1200, 64), lambda: [Linear(64, 301), rf.LayerNorm(301), SiLU(), Linear(301, 200)]),
    "softmax between two": ((2700, 64), lambda: [Linear(64, 400), rf.Softmax(), rf.Scale(400), Linear(400, 140)]),
    "gated pair": ((300, 72), lambda: [Gated(rf.Sequential(Linear(72, 200), SiLU()), Linear(72, 200, bias=False))]),
    "gated odd pair": (
        (2, 70, 333),
        lambda: [Mish(), Gated(Linear(333, 77), rf.Sequential(Linear(333, 77), Bias((70, 1)), rf.Tanh())), rf.Sum(2)],
    ),
    "gated groups": ((140, 2000), lambda: [Gated(Linear(2000, 180), Linear(2000, 180)), GroupNorm(6, 180)]),
    "gated few rows": ((3, 500), lambda: [Gated(Linear(500, 90), Linear(500, 90)), rf.MaxPool1d(2)]),
    "gated by one column": ((150, 40), lambda: [SiLU(), Gated(Linear(40, 1), Linear(40, 150))]),
    "gated input": ((150, 140), lambda: [Bias(140), Gated(rf.Sequential(Linear(140, 140), rf.Sigmoid()), Mish())]),
    "skip computed again": ((150, 140), lambda: [Bias(140), SiLU(), Residual(Mish(), Linear(140, 140))]),
}

OTHERS = {
    "identity": ((3, 5), lambda: []),
    "scalar": ((), lambda: [SiLU()]),
    "odd pointwise": ((37, 1031), lambda: [Bias(1031), Hardtanh(), Mish(), Bias((37, 1))]),
    "outer sum": ((7, 1, 12), lambda: [Bias((2, 1, 9, 1)), Divide(-0.3)]),
    "long chain": ((9, 40), lambda: [layer for _ in range(20) for layer in (Bias(40), SiLU())]),
    "tiny groups": ((1000, 12), lambda: [GroupNorm(4, 12)]),
    "part of a warp": ((77, 96), lambda: [SiLU(), GroupNorm(2, 96), Mish()]),
    "a warp": ((5, 6, 7, 23), lambda: [GroupNorm(2, 6)]),
    "a block": ((3, 20, 25, 26), lambda: [Bias((20, 1, 1)), GroupNorm(2, 20), SiLU()]),
    "a few blocks": ((3, 4, 80, 120), lambda: [GroupNorm(2, 4)]),
    "several blocks": ((5, 6, 200, 202), lambda: [Mish(), GroupNorm(2, 6), SiLU()]),
    "several blocks, odd": ((3, 3, 40001), lambda: [GroupNorm(1, 3)]),
    "several blocks, plain": ((4, 2, 100_000), lambda: [GroupNorm(1, 2)]),
    "beyond the chip": ((2, 2, 7_000_002), lambda: [GroupNorm(1, 2), SiLU()]),
    "batch of rows": ((5000, 36), lambda: [BatchNorm(36), Mish()]),
    "small batch": ((2, 1001), lambda: [Bias((2, 1)), BatchNorm(1001, affine=False, track_running_stats=False)]),
    "batch of images": ((9, 5, 56, 56), lambda: [SiLU(), BatchNorm(5, momentum=None), BatchNorm(5)]),
    "batch of short runs": ((4001, 3, 3), lambda: [BatchNorm(3)]),
    "batch in eval": ((4, 6, 7, 7), lambda: [BatchNorm(6).eval(), Min((2, 3))]),
    "short rows": ((70_000, 3), lambda: [Min(1)]),
    "long rows": ((3, 1_000_003), lambda: [Mish(), Min(-1, keepdims=True), Bias((3, 1))]),
    "middle axis": ((3, 700, 101), lambda: [Min(1), SiLU()]),
    "first axis": ((9000, 64), lambda: [Min(0)]),
    "two axes apart": ((6, 5, 4, 10), lambda: [Min((0, 2), keepdims=True)]),
    "every axis": ((33, 1000), lambda: [Min(None)]),
    "no axis": ((4, 6), lambda: [Min(())]),
    "broadcast skip": ((40, 50), lambda: [Mish(), Residual(Min(1, keepdims=True), SiLU())]),
    "gate in registers": ((9, 40), lambda: [Gated(Mish(), Residual(Gated(Bias(40), rf.Sequential())))]),
    "gated by a mean": ((4, 8, 9, 9), lambda: [Gated(rf.Identity(), rf.Mean((2, 3), keepdims=True))]),
    "gated norms": ((40, 50), lambda: [SiLU(), Gated(BatchNorm(50), rf.Softmax())]),
    "one dropout on both sides": (
        (40, 50),
        lambda: [Gated(drop := rf.Dropout(0.3, seed=4), rf.Sequential(rf.LayerNorm(50), drop, rf.Add(1)))],
    ),
    "skip round a norm": ((4, 8, 9, 9), lambda: [Residual(GroupNorm(4, 8), SiLU())]),
}

ACTIVATIONS = {
    "constants": ((50, 33), lambda: [rf.Add(0.5), rf.Multiply(-1.5), rf.Subtract(2), rf.Clamp(-3), rf.Clamp(max=-1)]),
    "rectifiers": (
        (9, 6, 7, 7),
        lambda: [rf.PReLU(6), rf.LeakyReLU(0.3), rf.Scale((6, 1, 1)), rf.ReLU(), rf.Identity()],
    ),
    "exponential units": ((5, 301), lambda: [rf.ELU(0.7), rf.CELU(1.3), rf.SELU(), rf.PReLU()]),
    "gates": (
        (64, 48),
        lambda: [rf.GELU(), Bias(48), rf.GELU("tanh"), rf.Scale(48), rf.Hardswish(), rf.Softplus(2, 5)],
    ),
    "squashes": (
        (1001,),
        lambda: [Residual(rf.Sigmoid()), Residual(rf.Tanh()), Residual(rf.Hardsigmoid()), rf.Softsign()],
    ),
    "the user's own": (
        (30, 20),
        lambda: [rf.Pointwise(lambda x: np.where(x > 0, x * np.tanh(x), x**2 / 3)), rf.Sum(1)],
    ),
    "dropout": ((7, 5, 33), lambda: [rf.Dropout(0.3, seed=5), rf.Add(1), rf.Dropout(seed=5), BatchNorm(5), rf.Max(0)]),
}

NORMS = {
    "rows of one": ((3000, 1), lambda: [rf.RMSNorm(1, eps=1.0)]),
    "rows of ten": ((2501, 10), lambda: [Bias(10), rf.Softmax(), rf.Scale(10)]),
    "short odd rows": ((700, 77), lambda: [rf.LayerNorm(77), rf.GELU()]),
    "aligned rows": ((3, 41, 768), lambda: [rf.LayerNorm(768, bias=False)]),
    "ragged rows": ((37, 1031), lambda: [Bias(1031), rf.LayerNorm(1031), rf.Dropout(seed=2)]),
    "ragged groups": ((5, 12, 15, 15), lambda: [Bias((12, 1, 1)), GroupNorm(4, 12)]),
    "long ragged rows": ((5, 30_001), lambda: [rf.LogSoftmax()]),
    "more chunks than blocks": ((300, 2, 17_003), lambda: [rf.Softmax(), rf.Scale((2, 1))]),
    "softmax in several blocks": ((3, 200_003), lambda: [rf.Multiply(3), rf.Softmax(1)]),
    "root mean square in several blocks": ((3, 300, 500), lambda: [rf.RMSNorm((300, 500))]),
    "parameters beyond the cache": ((3, 2_200_000), lambda: [rf.LayerNorm(2_200_000)]),
    "instances": ((4, 6, 20, 21), lambda: [rf.InstanceNorm(6, affine=True, track_running_stats=True)]),
    "short instances": ((40, 6, 5), lambda: [rf.InstanceNorm(6, track_running_stats=True)]),
    "narrow slabs": ((300, 10, 3), lambda: [rf.Softmax(1), Bias((10, 3))]),
    "few rows a slab": ((3, 5, 40, 40), lambda: [rf.Softmax(1)]),
    "ragged slabs": ((3, 21, 33, 33), lambda: [rf.Scale((21, 1, 33)), rf.LogSoftmax(1), Bias(33)]),
    "tall slabs": ((2, 6000, 135), lambda: [rf.Softmax(1)]),
    "batch of small images": ((300, 20, 7, 7), lambda: [BatchNorm(20), rf.ReLU()]),
    "batch of odd images": ((40, 3, 55, 55), lambda: [BatchNorm(3)]),
    "batch of two odd images": ((2, 3, 101, 101), lambda: [BatchNorm(3)]),
    "softmax over axes apart": ((9, 4, 11, 6, 5), lambda: [rf.Softmax((0, 2, 4))]),
}

REDUCTIONS = {
    "sum of rows": ((300, 96), lambda: [rf.Sum(1)]),
    "mean of ragged rows": ((41, 1001), lambda: [rf.Scale(1001), rf.Mean(-1)]),
    "sum of three planes": ((5, 3, 20, 20), lambda: [rf.Sum(1), Bias((20, 20))]),
    "mean of odd images": ((6, 5, 33, 33), lambda: [rf.Add(1), rf.Mean((0, 2, 3))]),
    "maximum of many small images": ((300, 9, 7, 7), lambda: [rf.Max((0, 2, 3))]),
    "log of a long sum": ((2, 300_001), lambda: [rf.LogSumExp(1)]),
    "log of column sums": ((5000, 37), lambda: [rf.LogSumExp(0)]),
    "best of ten": ((3001, 10), lambda: [rf.ArgMax(1)]),
    "best of a long row": ((3, 200_001), lambda: [rf.ArgMin(1, keepdims=True)]),
    "best down the middle": ((3, 700, 101), lambda: [rf.ArgMin(1)]),
    "best of all": ((30, 40, 50), lambda: [rf.ArgMax(None)]),
    "pairs": ((9, 6, 1000), lambda: [rf.ReLU(), rf.MaxPool1d(2), Bias(500)]),
    "windows with a rest": ((9, 6, 1001), lambda: [Bias(1001), rf.AvgPool1d(3)]),
    "long windows": ((7, 1000), lambda: [rf.AvgPool1d(333)]),
    "flattened means": ((6, 8, 5, 5), lambda: [rf.Mean((2, 3), keepdims=True), rf.Flatten(), Bias(8), rf.Softmax()]),
    "sum of nothing": ((4, 0, 3), lambda: [rf.Softmax(1), rf.Sum(1), Bias(3)]),
}

# These take their input with axis 1 innermost in memory.
CHANNELS_LAST = {
    "two long channels, flattened": ((3, 1400, 2), lambda: [SiLU(), rf.Flatten()]),
    "long channels, flattened": ((2, 300, 70), lambda: [rf.Flatten()]),
    "small samples, channels last": ((301, 18, 9), lambda: [GroupNorm(3, 18), SiLU()]),
    "channels last": ((3, 10, 9, 9), lambda: [BatchNorm(10).eval(), rf.Dropout(seed=3), rf.PReLU(10)]),
    "groups, channels last": ((3, 60, 12, 12), lambda: [GroupNorm(6, 60), SiLU()]),
    "large groups, channels last": ((2, 320, 64, 64), lambda: [SiLU(), GroupNorm(32, 320)]),
    "instances, channels last": ((3, 35, 50, 50), lambda: [rf.InstanceNorm(35, track_running_stats=True)]),
    "batch, channels last": ((8, 64, 30, 30), lambda: [Residual(BatchNorm(64)), rf.ReLU()]),
    "colours beyond the chip": ((2, 3, 2500, 2500), lambda: [GroupNorm(1, 3)]),
    "softmax, channels last": ((3, 21, 9, 9), lambda: [rf.Softmax(1), rf.Max(2, keepdims=True)]),
    "flattened, channels last": ((3, 8, 5, 6), lambda: [GroupNorm(2, 8), rf.Flatten(), Bias(240)]),
    "flattened colours": ((2, 3, 50, 61), lambda: [rf.PReLU(3), rf.Flatten()]),
    "best of all, channels last": ((3, 70, 9, 9), lambda: [Bias(9), rf.ArgMin(None, keepdims=True)]),
    "tall groups, channels last": ((2, 35, 400, 400), lambda: [GroupNorm(7, 35), Bias(400)]),
    "pooled, channels last": ((3, 40, 100), lambda: [rf.MaxPool1d(4), rf.ArgMax(2)]),
}

MODELS = PRODUCTS | OTHERS | ACTIVATIONS | NORMS | REDUCTIONS | CHANNELS_LAST


def randomised(model):
    """The model with all but its Linear parameters drawn at random, since ones and zeros hide wrong indices."""
    generator = np.random.default_rng(1)
    for _, layer in model.walk():
        for name, parameter in list(layer.held.items()):
            if not isinstance(layer, Linear) and parameter.dtype.kind == "f":
                values = generator.standard_normal(parameter.shape, np.float32)
                setattr(layer, name, np.abs(values) + 0.5 if name == "running_var" else values)
    return model


def build(name):
    """The model of that name, and its input's shape."""
    shape, layers = MODELS[name]
    return randomised(rf.Sequential(*layers())), shape


def memory_order(name):
    """The axes of that model's input, from the outermost in memory."""
    axes = tuple(range(len(MODELS[name][0])))
    return (0, *axes[2:], 1) if name in CHANNELS_LAST else axes


def source(name, dtype="float32"):
    """That model's input, as the planner takes it."""
    return Tensor.dense(Port.INPUT, MODELS[name][0], Element[dtype], memory_order(name))


def with_state(layer, **state):
    for name, value in state.items():
        setattr(layer, name, np.asarray(value, layer.held[name].dtype))
    return layer


def linear(weight, bias=None):
    """A Linear with these parameters."""
    state = {"weight": weight} | ({} if bias is None else {"bias": bias})
    return with_state(Linear(*np.shape(weight)[::-1], bias=bias is not None), **state)
