"""Reductions over windows of the last axis."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.arguments import integer
from rawfuse.layers.arrays import Dtype, Floats, Shape
from rawfuse.layers.base import Layer, ShapeError
from rawfuse.layers.reductions import Max, Mean, Reduction


class Pool(Layer):
    """Windows do not overlap, and values past the last whole one are dropped."""

    kernel_size: int
    reduction: ClassVar[Reduction]

    def __init__(self, kernel_size: int | tuple[int]) -> None:
        size = kernel_size[0] if isinstance(kernel_size, tuple | list) and len(kernel_size) == 1 else kernel_size
        self._set_up(kernel_size=integer("kernel_size", size, least=1))

    def output_shape(self, shape: Shape) -> Shape:
        if not shape or shape[-1] < self.kernel_size:
            raise ShapeError(f"{self!r} wants at least {self.kernel_size} values on the last axis, got shape {shape}")
        return (*shape[:-1], shape[-1] // self.kernel_size)

    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        shape = self.output_shape(x.shape)
        return self.reduction.evaluate(x[..., : shape[-1] * self.kernel_size].reshape(*shape, self.kernel_size), dtype)

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        return None if axis == -1 else (self, axis)


class MaxPool1d(Pool):
    """The largest of each `kernel_size` values, or NaN if there is one."""

    reduction = Max(-1)


class AvgPool1d(Pool):
    """The average of each `kernel_size` values."""

    reduction = Mean(-1)
