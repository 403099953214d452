"""Activations: each a CUDA function body beside its NumPy formula. NaN passes through all of them.

Keep costly work out of the arms of `?:`. It would become a branch for each value, and values could not overlap.
"""

import numpy as np

from rawfuse.layers.arguments import number
from rawfuse.layers.arrays import Floats
from rawfuse.layers.elementwise import Elementwise


class SiLU(Elementwise):
    """x * sigmoid(x), and its limit, 0, at -inf."""

    cuda = "return fmaxf(x, -FLOAT_MAX) * __fdividef(1.f, 1.f + expf(-x));"

    def forward(self, x: Floats) -> Floats:
        return np.where(x == -np.inf, -0.0, x / (1 + np.exp(-x)))


Swish = SiLU


class Mish(Elementwise):
    """x * tanh(softplus(x)), and its limit, 0, at -inf."""

    # With e = exp(x), tanh(log(1 + e)) is q / (q + 2) for q = e * (e + 2). It rounds to 1 long before x = 20.
    cuda = """
        float e = expf(x), q = e * (e + 2.f), y = fmaxf(x, -FLOAT_MAX) * __fdividef(q, q + 2.f);
        return x > 20.f ? x : y;"""

    def forward(self, x: Floats) -> Floats:
        return np.where(x == -np.inf, -0.0, x * np.tanh(np.logaddexp(0, x)))


class Hardtanh(Elementwise):
    """x clipped to [min_val, max_val]."""

    min_val: float
    max_val: float
    cuda = "return x < min_val ? min_val : x > max_val ? max_val : x;"

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0) -> None:
        self._set_up(min_val=number("min_val", min_val), max_val=number("max_val", max_val, least=min_val))

    def forward(self, x: Floats) -> Floats:
        return np.clip(x, self.min_val, self.max_val)
