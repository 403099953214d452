"""The one layer that only changes the shape."""

import math

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.arguments import integer
from rawfuse.layers.arrays import Dtype, Floats, Shape
from rawfuse.layers.base import Layer, ShapeError


class Flatten(Layer):
    """Merges the axes from `start_dim` to `end_dim`, both included, in C order."""

    start_dim: int
    end_dim: int

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self._set_up(start_dim=integer("start_dim", start_dim), end_dim=integer("end_dim", end_dim))

    def _merged(self, shape: Shape) -> range:
        rank = max(len(shape), 1)  # a scalar flattens as a vector of one
        start, end = (axis + rank if axis < 0 else axis for axis in (self.start_dim, self.end_dim))
        if not 0 <= start <= end < rank:
            raise ShapeError(f"{self!r} cannot merge axes {self.start_dim} to {self.end_dim} of shape {shape}")
        return range(start, end + 1)

    def output_shape(self, shape: Shape) -> Shape:
        merged = self._merged(shape)
        return (*shape[: merged.start], math.prod(shape[merged.start : merged.stop]), *shape[merged.stop :])

    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        return x.reshape(self.output_shape(x.shape))

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        merged, at = self._merged(shape), axis + len(shape)
        if at in merged and len(merged) > 1:
            return None
        return self, axis + (len(merged) - 1 if at < merged.start else 0)
