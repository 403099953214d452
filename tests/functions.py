"""Functions of one value: every activation, and functions for `Pointwise` that use every operation it takes."""

import numpy as np

import rawfuse as rf
from rawfuse.layers.tracing import NUMBERS, TRUTHS

SAMPLES = np.array([-np.inf, -30, -2.5, -1, -0.5, -0.0, 0, 0.25, 0.75, 1, 1.5, 7, np.inf, np.nan])

ACTIVATIONS = [
    *(rf.ReLU(), rf.LeakyReLU(), rf.PReLU(), rf.ELU(), rf.CELU(0.5), rf.SELU(), rf.GELU(), rf.GELU("tanh"), rf.SiLU()),
    *(
        rf.Mish(),
        rf.Sigmoid(),
        rf.Tanh(),
        rf.Hardtanh(),
        rf.Hardsigmoid(),
        rf.Hardswish(),
        rf.Softplus(),
        rf.Softsign(),
    ),
]


def applying(ufunc):
    return ufunc if ufunc.nin == 1 else lambda x: ufunc(x, 0.75) * 2.0 + ufunc(-1.0, x)


def in_place(x):
    y = x * 2
    z = y
    y += 1
    return y * z


FUNCTIONS = {
    **{name: applying(getattr(np, name)) for name in NUMBERS | TRUTHS if name != "where"},
    "operators": lambda x: -x / 2 + abs(1 - x) * 3 % 2,
    "powers": lambda x: x**2 + x**3 + x**4 + abs(x) ** 0.5 + 2**x,
    "masks": lambda x: x * ((x > 0) & ~(x > 1) | (x < -2)) + ((x > 0) + (x > 1)),
    "chosen masks": lambda x: (np.where(x > 0, x > 1, x < -1) + (x > 2)) * 2.0 + ((x > 0) & True),
    "counted masks": lambda x: (x > 0) * 1.0 + (x > 1) * 1.0,
    "where": lambda x: np.where(x > 0, x, np.float32(0.1) * x),
    "clip": lambda x: np.clip(x, -1, 2) + np.clip(x, a_min=None, a_max=1) + x.clip(min=0),
    "in place": in_place,
    "the input": lambda x: x,
    "a constant": lambda x: 3,
}
