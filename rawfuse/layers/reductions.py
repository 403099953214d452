"""Layers that reduce axes away, with NumPy's `axis` and `keepdims`."""

from typing import ClassVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

from rawfuse.layers.arguments import integer, integers
from rawfuse.layers.arrays import Floats, Shape
from rawfuse.layers.base import Layer, ShapeError


class Reduction(Layer):
    """`cuda` names the reduction's struct in kernels/reductions.cuh. `axis=None` reduces every axis."""

    axis: int | tuple[int, ...] | None
    keepdims: bool
    cuda: ClassVar[str]

    def __init__(self, axis: int | tuple[int, ...] | None, keepdims: bool = False) -> None:
        if axis is not None:
            axis = integers("axis", axis) if isinstance(axis, tuple | list) else integer("axis", axis)
        self._set_up(axis=axis, keepdims=bool(keepdims))

    def axes(self, shape: Shape) -> tuple[int, ...]:
        """The reduced axes of `shape`, counted from the front and in order."""
        if self.axis is None:
            return tuple(range(len(shape)))
        try:
            return tuple(sorted(normalize_axis_tuple(self.axis, len(shape))))
        except ValueError as error:
            raise ShapeError(f"{self!r} cannot reduce shape {shape}: {error}") from None

    def output_shape(self, shape: Shape) -> Shape:
        axes = self.axes(shape)
        return tuple(
            1 if axis in axes else size for axis, size in enumerate(shape) if self.keepdims or axis not in axes
        )

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        reduced = [each - len(shape) for each in self.axes(shape)]
        if axis in reduced:
            return None
        return self, axis if self.keepdims else axis + sum(each > axis for each in reduced)


class Min(Reduction):
    """The smallest value, or NaN if there is one."""

    cuda = "Minimum"

    def output_shape(self, shape: Shape) -> Shape:
        if any(shape[axis] == 0 for axis in self.axes(shape)):
            raise ShapeError(f"{self!r} wants at least one value to reduce, got shape {shape}")
        return super().output_shape(shape)

    def forward(self, x: Floats) -> Floats:
        return np.asarray(np.min(x, self.axis, keepdims=self.keepdims))
