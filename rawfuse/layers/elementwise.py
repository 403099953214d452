"""Layers whose every output depends on one input: the base class, constants, and learned offsets and factors."""

import math
from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.arguments import integers, number
from rawfuse.layers.arrays import Dtype, Floats, Shape
from rawfuse.layers.base import Layer, ShapeError, Slot
from rawfuse.layers.parameter import Parameter


class Elementwise(Layer):
    """`cuda` is the body of a function of `x`, the layer's constants and its parameters, by name.

    They are all `Real`, which is double in a float64 call and otherwise float. kernels/maths.cuh has helpers.
    """

    cuda: str
    length = 1  # in ordinary formulas, of which a kernel takes only so many

    @abstractmethod
    def forward(self, x: Floats) -> Floats:
        """The formula in NumPy."""

    def constants(self) -> dict[str, float]:
        return {name: value for name, value in self.settings.items() if isinstance(value, float)}

    def later_axes(self, shape: Shape) -> int:
        """How many axes of the input follow those that the parameters line up with."""
        return 0

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        return np.asarray(self.forward(x))

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        return self, axis


class WithConstant(Elementwise):
    c: float

    def __init__(self, c: float) -> None:
        self._set_up(c=number("c", c))


class Add(WithConstant):
    """x + c."""

    cuda = "return x + c;"

    def forward(self, x: Floats) -> Floats:
        return x + self.c


class Subtract(WithConstant):
    """x - c."""

    cuda = "return x - c;"

    def forward(self, x: Floats) -> Floats:
        return x - self.c


class Multiply(WithConstant):
    """x * c."""

    cuda = "return x * c;"

    def forward(self, x: Floats) -> Floats:
        return x * self.c


class Divide(WithConstant):
    """x / c."""

    cuda = "return x / c;"

    def forward(self, x: Floats) -> Floats:
        return x / self.c


class Clamp(Elementwise):
    """x clipped to [min, max]. A bound of None is no bound."""

    min: float | None
    max: float | None
    cuda = "return clamp(x, low, high);"

    def __init__(self, min: float | None = None, max: float | None = None) -> None:
        low = None if min is None else number("min", min)
        self._set_up(min=low, max=None if max is None else number("max", max, -math.inf if low is None else low))

    def constants(self) -> dict[str, float]:
        return {"low": -math.inf if self.min is None else self.min, "high": math.inf if self.max is None else self.max}

    def forward(self, x: Floats) -> Floats:
        bounds = self.constants()
        return np.clip(x, bounds["low"], bounds["high"])


class Broadcasting(Elementwise):
    """Has a parameter of `shape`, which broadcasts as in NumPy, also where that grows the result."""

    shape: Shape

    def output_shape(self, shape: Shape) -> Shape:
        try:
            return np.broadcast_shapes(shape, self.shape)
        except ValueError:
            raise ShapeError(f"{self!r} wants a shape that broadcasts with {self.shape}, got {shape}") from None

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        if len(self.shape) < -axis or self.shape[axis] == 1:
            return self, axis
        narrowed = list(self.shape)
        narrowed[axis] = len(indices)
        return self.with_slices(axis, indices, shape=tuple(narrowed)), axis


class Bias(Broadcasting):
    """x + bias. The bias starts at zero."""

    bias = Slot()
    cuda = "return x + bias;"

    def __init__(self, shape: int | Shape) -> None:
        self._set_up(shape=integers("shape", shape, least=0))
        self.hold("bias", Parameter(np.zeros(self.shape, np.float32)))

    def forward(self, x: Floats) -> Floats:
        return x + self.held["bias"].float64()


class Scale(Broadcasting):
    """x * weight. The weight starts at one."""

    weight = Slot()
    cuda = "return x * weight;"

    def __init__(self, shape: int | Shape) -> None:
        self._set_up(shape=integers("shape", shape, least=0))
        self.hold("weight", Parameter(np.ones(self.shape, np.float32)))

    def forward(self, x: Floats) -> Floats:
        return x * self.held["weight"].float64()
