"""Activations: each a CUDA function body beside its NumPy formula. NaN passes through, and infinity gives the limit.

Keep costly work out of the arms of `?:`. It would become a branch for each value, and values could not overlap.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.arguments import integer, non_zero, number
from rawfuse.layers.arrays import Floats, Shape
from rawfuse.layers.base import Layer, ShapeError, Slot
from rawfuse.layers.elementwise import Elementwise
from rawfuse.layers.erfc import erfc
from rawfuse.layers.parameter import Parameter


def _gated(x: Floats, gate: Floats) -> Floats:
    """x * gate, for a gate that closes faster than x falls."""
    return np.where(x == -np.inf, -0.0, x * gate)


def _sigmoid(x: Floats) -> Floats:
    gate: Floats = 1 / (1 + np.exp(-x))
    return gate


def _hard_sigmoid(x: Floats) -> Floats:
    return np.clip(x + 3, 0, 6) / 6


class Identity(Elementwise):
    """x."""

    cuda = "return x;"

    def forward(self, x: Floats) -> Floats:
        return x


class ReLU(Elementwise):
    """max(x, 0)."""

    cuda = "return larger(x, 0);"

    def forward(self, x: Floats) -> Floats:
        return np.maximum(x, 0)


class LeakyReLU(Elementwise):
    """x, times negative_slope where it is negative."""

    negative_slope: float
    cuda = "return x < 0 ? x * negative_slope : x;"

    def __init__(self, negative_slope: float = 0.01) -> None:
        self._set_up(negative_slope=number("negative_slope", negative_slope))

    def forward(self, x: Floats) -> Floats:
        return np.where(x < 0, x * self.negative_slope, x)


class PReLU(Elementwise):
    """x, times a learned slope where it is negative: one for all, or one for each channel of axis 1."""

    num_parameters: int
    weight = Slot()
    cuda = "return x < 0 ? x * weight : x;"

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        self._set_up(num_parameters=integer("num_parameters", num_parameters, least=1), init=number("init", init))
        self.hold("weight", Parameter(np.full(self.num_parameters, init, np.float32)))

    def later_axes(self, shape: Shape) -> int:
        return max(len(shape) - 2, 0)

    def output_shape(self, shape: Shape) -> Shape:
        if self.num_parameters > 1 and shape[1:2] != (self.num_parameters,):
            raise ShapeError(f"{self!r} wants {self.num_parameters} channels on axis 1, got shape {shape}")
        return shape

    def forward(self, x: Floats) -> Floats:
        slope = self.held["weight"].float64().reshape(-1, *[1] * self.later_axes(x.shape))
        return np.where(x < 0, x * slope, x).reshape(x.shape)

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        if self.num_parameters > 1 and axis == 1 - len(shape):
            return self.with_slices(0, indices, num_parameters=len(indices)), axis
        return self, axis


class ELU(Elementwise):
    """x, or alpha * (exp(x) - 1) where it is negative."""

    alpha: float
    cuda = "Real below = alpha * expm1(x); return x > 0 ? x : below;"

    def __init__(self, alpha: float = 1.0) -> None:
        self._set_up(alpha=number("alpha", alpha))

    def forward(self, x: Floats) -> Floats:
        return np.where(x > 0, x, self.alpha * np.expm1(x))


class CELU(Elementwise):
    """x, or alpha * (exp(x / alpha) - 1) where it is negative."""

    alpha: float
    cuda = "Real below = alpha * expm1(x * quotient(1, alpha)); return x > 0 ? x : below;"

    def __init__(self, alpha: float = 1.0) -> None:
        self._set_up(alpha=non_zero("alpha", alpha))

    def forward(self, x: Floats) -> Floats:
        return np.where(x > 0, x, self.alpha * np.expm1(x / self.alpha))


class SELU(Elementwise):
    """A scaled ELU, whose two constants keep a standard normal input's mean and variance."""

    _SCALE, _ALPHA = 1.0507009873554805, 1.6732632423543772
    cuda = f"Real below = Real({_ALPHA}) * expm1(x); return Real({_SCALE}) * (x > 0 ? x : below);"

    def forward(self, x: Floats) -> Floats:
        return self._SCALE * np.where(x > 0, x, self._ALPHA * np.expm1(x))


class GELU(Elementwise):
    """x times the standard normal distribution function, or with approximate="tanh" the usual approximation of that."""

    approximate: str
    _LINEAR = math.sqrt(8 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel
    _CUBIC = _LINEAR * 0.044715

    def __init__(self, approximate: str = "none") -> None:
        gates = {"none": "normal_cdf(x)", "tanh": f"sigmoid(x * (Real({self._LINEAR}) + Real({self._CUBIC}) * x * x))"}
        if not isinstance(approximate, str) or approximate not in gates:
            raise ValueError(f'approximate must be "none" or "tanh", got {approximate!r}')
        self._set_up(approximate=approximate)
        self.cuda = f"return gated(x, {gates[approximate]});"

    def forward(self, x: Floats) -> Floats:
        if self.approximate == "tanh":
            return _gated(x, _sigmoid(x * (self._LINEAR + self._CUBIC * x * x)))
        return _gated(x, erfc(x * -math.sqrt(0.5)) / 2)


class SiLU(Elementwise):
    """x * sigmoid(x)."""

    cuda = "return gated(x, sigmoid(x));"

    def forward(self, x: Floats) -> Floats:
        return _gated(x, _sigmoid(x))


Swish = SiLU


class Mish(Elementwise):
    """x * tanh(softplus(x))."""

    # With e = exp(x), tanh(log(1 + e)) is q / (q + 2) for q = e * (e + 2). It rounds to 1 by x = 20.
    cuda = "Real e = decay(-x), q = e * (e + 2), y = gated(x, quotient(q, q + 2)); return x > 20 ? x : y;"

    def forward(self, x: Floats) -> Floats:
        return _gated(x, np.tanh(np.logaddexp(0, x)))


class Sigmoid(Elementwise):
    """1 / (1 + exp(-x))."""

    cuda = "return sigmoid(x);"

    def forward(self, x: Floats) -> Floats:
        return _sigmoid(x)


class Tanh(Elementwise):
    """tanh(x)."""

    cuda = "return tanh(x);"

    def forward(self, x: Floats) -> Floats:
        return np.tanh(x)


class Hardtanh(Elementwise):
    """x clipped to [min_val, max_val]."""

    min_val: float
    max_val: float
    cuda = "return clamp(x, min_val, max_val);"

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0) -> None:
        self._set_up(min_val=number("min_val", min_val), max_val=number("max_val", max_val, least=min_val))

    def forward(self, x: Floats) -> Floats:
        return np.clip(x, self.min_val, self.max_val)


class Hardsigmoid(Elementwise):
    """x / 6 + 1 / 2, clipped to [0, 1]."""

    cuda = "return hard_sigmoid(x);"

    def forward(self, x: Floats) -> Floats:
        return _hard_sigmoid(x)


class Hardswish(Elementwise):
    """x * hardsigmoid(x)."""

    cuda = "return gated(x, hard_sigmoid(x));"

    def forward(self, x: Floats) -> Floats:
        return _gated(x, _hard_sigmoid(x))


class Softplus(Elementwise):
    """log(1 + exp(beta * x)) / beta, or x where beta * x is above the threshold."""

    beta: float
    threshold: float
    cuda = """
        Real z = beta * x, y = (larger(z, 0) + log1p(decay(abs(z)))) * quotient(1, beta);
        return z > threshold ? x : y;"""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self._set_up(beta=non_zero("beta", beta), threshold=number("threshold", threshold))

    def forward(self, x: Floats) -> Floats:
        return np.where(self.beta * x > self.threshold, x, np.logaddexp(0, self.beta * x) / self.beta)


class Softsign(Elementwise):
    """x / (1 + |x|)."""

    cuda = "x = clamp(x, -1e30f, 1e30f); return quotient(x, 1 + abs(x));"

    def forward(self, x: Floats) -> Floats:
        return np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x)))
