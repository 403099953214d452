"""Layers whose every output depends on one input: the base class, constants and learned offsets."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.arguments import integers, number
from rawfuse.layers.arrays import Floats, Shape
from rawfuse.layers.base import Layer, ShapeError, Slot
from rawfuse.layers.parameter import Parameter


class Elementwise(Layer):
    """`cuda` is the body of a float function of `x`, the layer's float settings and its parameters, by name."""

    cuda: ClassVar[str]

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        return self, axis


class Divide(Elementwise):
    """x / c."""

    c: float
    cuda = "return x / c;"

    def __init__(self, c: float) -> None:
        self._set_up(c=number("c", c))

    def forward(self, x: Floats) -> Floats:
        return x / self.c


class Bias(Elementwise):
    """x + bias, broadcast as in NumPy, also where that grows the result. The bias starts at zero."""

    shape: Shape
    bias = Slot()
    cuda = "return x + bias;"

    def __init__(self, shape: int | Shape) -> None:
        self._set_up(shape=integers("shape", shape, least=0))
        self.hold("bias", Parameter(np.zeros(self.shape, np.float32)))

    def output_shape(self, shape: Shape) -> Shape:
        try:
            return np.broadcast_shapes(shape, self.shape)
        except ValueError:
            raise ShapeError(f"{self!r} wants a shape that broadcasts with {self.shape}, got {shape}") from None

    def forward(self, x: Floats) -> Floats:
        return x + self.held["bias"].float64()

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        if len(self.shape) < -axis or self.shape[axis] == 1:
            return self, axis
        narrowed = list(self.shape)
        narrowed[axis] = len(indices)
        return self.with_slices(axis, indices, shape=tuple(narrowed)), axis
