"""Models and input shapes that between them reach every kernel and variant. Compiled in CI and run on the GPU."""

import numpy as np

import rawfuse as rf
from rawfuse import BatchNorm, Bias, Divide, GroupNorm, Hardtanh, Linear, Min, Mish, Residual, SiLU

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
    "registers and shared memory": ((3, 4, 80, 120), lambda: [GroupNorm(2, 4)]),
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
    "skip round a norm": ((4, 8, 9, 9), lambda: [Residual(GroupNorm(4, 8), SiLU())]),
}

MODELS = PRODUCTS | OTHERS


def randomised(model):
    """The model with all but its Linear parameters drawn at random, since ones and zeros hide wrong indices."""
    generator = np.random.default_rng(1)
    for _, layer in model.walk():
        for name, parameter in list(layer.held.items()):
            if not isinstance(layer, Linear) and name != "num_batches_tracked":
                values = generator.standard_normal(parameter.shape, np.float32)
                setattr(layer, name, np.abs(values) + 0.5 if name == "running_var" else values)
    return model


def build(name):
    """The model of that name, and its input's shape."""
    shape, layers = MODELS[name]
    return randomised(rf.Sequential(*layers())), shape


def with_state(layer, **state):
    for name, value in state.items():
        setattr(layer, name, np.asarray(value, layer.held[name].dtype))
    return layer


def linear(weight, bias=None):
    """A Linear with these parameters."""
    state = {"weight": weight} | ({} if bias is None else {"bias": bias})
    return with_state(Linear(*np.shape(weight)[::-1], bias=bias is not None), **state)
