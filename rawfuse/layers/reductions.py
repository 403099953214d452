"""Layers that work along axes, which they take as NumPy does: reductions and softmax."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

from rawfuse.layers.arguments import integer, integers
from rawfuse.layers.arrays import Dtype, Floats, Shape
from rawfuse.layers.base import Layer, ShapeError

Axis = int | tuple[int, ...] | None  # None is every axis


class AlongAxes(Layer):
    """`cuda` names a struct of kernels/reductions.cuh or kernels/statistics.cuh."""

    axis: Axis
    cuda: ClassVar[str]

    @staticmethod
    def _checked(axis: Axis) -> Axis:
        if axis is None:
            return None
        return integers("axis", axis) if isinstance(axis, tuple | list) else integer("axis", axis)

    def axes(self, shape: Shape) -> tuple[int, ...]:
        """The chosen axes of `shape`, counted from the front and in order."""
        if self.axis is None:
            return tuple(range(len(shape)))
        try:
            return tuple(sorted(normalize_axis_tuple(self.axis, len(shape))))
        except ValueError as error:
            raise ShapeError(f"{self!r} cannot reduce shape {shape}: {error}") from None


class Reduction(AlongAxes):
    keepdims: bool
    reduce: Callable[..., Any]  # of (x, axis) in NumPy, for at least one value; it may keep the axes or drop them
    of_nothing: ClassVar[float | None] = None  # the result over an empty axis, if there is one

    def __init__(self, axis: Axis, keepdims: bool = False) -> None:
        self._set_up(axis=self._checked(axis), keepdims=bool(keepdims))

    def output_shape(self, shape: Shape) -> Shape:
        axes = self.axes(shape)
        if self.of_nothing is None and any(shape[axis] == 0 for axis in axes):
            raise ShapeError(f"{self!r} wants at least one value to reduce, got shape {shape}")
        return tuple(
            1 if axis in axes else size for axis, size in enumerate(shape) if self.keepdims or axis not in axes
        )

    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        shape = self.output_shape(x.shape)
        if x.size == 0 and self.of_nothing is not None:
            return np.full(shape, self.of_nothing)
        return np.asarray(self.reduce(x, self.axis)).reshape(shape)

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        reduced = [each - len(shape) for each in self.axes(shape)]
        if axis in reduced:
            return None
        return self, axis if self.keepdims else axis + sum(each > axis for each in reduced)


class Min(Reduction):
    """The smallest value, or NaN if there is one."""

    cuda = "Minimum"
    reduce = staticmethod(np.min)


class Max(Reduction):
    """The largest value, or NaN if there is one."""

    cuda = "Maximum"
    reduce = staticmethod(np.max)


class Sum(Reduction):
    """The sum."""

    cuda = "Sum"
    of_nothing = 0.0
    reduce = staticmethod(np.sum)


class Mean(Reduction):
    """The average."""

    cuda = "Mean"
    of_nothing = np.nan
    reduce = staticmethod(np.mean)


class LogSumExp(Reduction):
    """log(sum(exp(x))), without overflow."""

    cuda = "LogSumExp"
    of_nothing = -np.inf

    def reduce(self, x: Floats, axis: Any) -> NDArray[Any]:
        top = np.nan_to_num(x.max(axis, keepdims=True))
        return np.asarray(top + np.log(np.exp(x - top).sum(axis, keepdims=True)))


class ArgReduction(Reduction):
    """Gives the int64 index of the first best value, or of the first NaN. With `axis=None`, in the flat array."""

    def __init__(self, axis: int | None, keepdims: bool = False) -> None:
        super().__init__(None if axis is None else integer("axis", axis), keepdims)

    @property
    def gives_indices(self) -> bool:
        return True


class ArgMin(ArgReduction):
    """Where the smallest value is."""

    cuda = "ArgMinimum"
    reduce = staticmethod(np.argmin)


class ArgMax(ArgReduction):
    """Where the largest value is."""

    cuda = "ArgMaximum"
    reduce = staticmethod(np.argmax)


class Distribution(AlongAxes):
    """Turns scores into probabilities. All are NaN if a score is NaN or +inf, or if every score is -inf."""

    def __init__(self, axis: Axis = -1) -> None:
        self._set_up(axis=self._checked(axis))

    def output_shape(self, shape: Shape) -> Shape:
        self.axes(shape)
        return shape

    def _logarithms(self, x: Floats) -> Floats:
        lowered = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        return np.asarray(lowered - np.log(np.exp(lowered).sum(self.axis, keepdims=True)))

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        return None if axis + len(shape) in self.axes(shape) else (self, axis)


class Softmax(Distribution):
    """exp(x) / sum(exp(x))."""

    cuda = "Softmax"

    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        return np.asarray(np.exp(self._logarithms(x)))


class LogSoftmax(Distribution):
    """x - log(sum(exp(x)))."""

    cuda = "LogSoftmax"

    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        return self._logarithms(x)
