"""The matrix product."""

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.arguments import integer
from rawfuse.layers.arrays import Dtype, Floats, Shape
from rawfuse.layers.base import Layer, ShapeError, Slot
from rawfuse.layers.parameter import Uniform

_WEIGHTS_PER_CAST = 1 << 24  # the reference widens this many at a time, not the whole matrix


class Linear(Layer):
    """x @ weight.T + bias, from (..., in_features) to (..., out_features). The weight is cast to x's dtype.

    Parameters start uniform within 1 / sqrt(in_features) of zero; `numpy.random.seed` makes them repeatable.
    """

    in_features: int
    out_features: int
    weight = Slot()
    bias = Slot()

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self._set_up(
            in_features=integer("in_features", in_features, least=0),
            out_features=integer("out_features", out_features, least=0),
            bias=bool(bias),
        )
        bound = self.in_features**-0.5 if self.in_features else 0.0
        self.hold("weight", Uniform((self.out_features, self.in_features), bound))
        if bias:
            self.hold("bias", Uniform((self.out_features,), bound))

    def output_shape(self, shape: Shape) -> Shape:
        if shape[-1:] != (self.in_features,):
            raise ShapeError(f"{self!r} wants {self.in_features} features on the last axis, got shape {shape}")
        return (*shape[:-1], self.out_features)

    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        weight, y = self.weight, np.empty(self.output_shape(x.shape))
        step = max(1, _WEIGHTS_PER_CAST // max(1, self.in_features))
        for first in range(0, self.out_features, step):
            rounded = weight[first : first + step].astype(dtype, copy=False)
            y[..., first : first + step] = np.tensordot(x, rounded.astype(np.float64), (-1, 1))
        return y + self.held["bias"].float64() if "bias" in self.held else y

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        return None if axis == -1 else (self, axis)
