"""Norms of each sample on its own: moments over a set of axes, then a scale and a shift."""

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.arguments import integer, integers, number
from rawfuse.layers.arrays import Dtype, Floats, Shape
from rawfuse.layers.base import Layer, ShapeError, Slot
from rawfuse.layers.parameter import Parameter


class Norm(Layer):
    weight = Slot()
    bias = Slot()

    def _hold_affine(self, shape: int | Shape, weight: bool, bias: bool) -> None:
        if weight:
            self.hold("weight", Parameter(np.ones(shape, np.float32)))
        if bias:
            self.hold("bias", Parameter(np.zeros(shape, np.float32)))

    def later_axes(self, shape: Shape) -> int:
        """How many axes of the input follow those that the parameters line up with."""
        return 0

    def _lined_up(self, name: str, shape: Shape) -> Floats:
        values = self.held[name].float64()
        return values.reshape(values.shape + (1,) * self.later_axes(shape))

    def _scale_and_shift(self, y: Floats) -> Floats:
        y = y * self._lined_up("weight", y.shape) if "weight" in self.held else y
        return y + self._lined_up("bias", y.shape) if "bias" in self.held else y


class ChannelNorm(Norm):
    """A norm of (batch, channels, ...), with parameters for each channel."""

    eps: float
    affine: bool

    def later_axes(self, shape: Shape) -> int:
        return len(shape) - 2

    def _require_channels(self, shape: Shape, channels: int) -> None:
        if shape[1:2] != (channels,):
            raise ShapeError(f"{self!r} wants {channels} channels on axis 1, got shape {shape}")


class GroupNorm(ChannelNorm):
    """Normalises each sample's groups of adjacent channels, over those channels and all later axes."""

    num_groups: int
    num_channels: int

    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        self._set_up(
            num_groups=integer("num_groups", num_groups, least=1),
            num_channels=integer("num_channels", num_channels, least=1),
            eps=number("eps", eps, least=0),
            affine=bool(affine),
        )
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm cannot divide {num_channels} channels into {num_groups} equal groups")
        self._hold_affine(num_channels, affine, affine)

    def output_shape(self, shape: Shape) -> Shape:
        self._require_channels(shape, self.num_channels)
        return shape

    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        if x.size == 0:
            return x
        centred, _, variance = moments(x.reshape(len(x), self.num_groups, -1), axes=(2,))
        return self._scale_and_shift((centred / np.sqrt(variance + self.eps)).reshape(x.shape))

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        return (self, axis) if axis == -len(shape) else None


class LastAxesNorm(Norm):
    """A norm over the last axes, with parameters for each of their elements."""

    normalized_shape: Shape

    @staticmethod
    def _checked(normalized_shape: int | Shape) -> Shape:
        if not (shape := integers("normalized_shape", normalized_shape, least=0)):
            raise ValueError("normalized_shape must have at least one axis")
        return shape

    def axes(self, shape: Shape) -> tuple[int, ...]:
        return tuple(range(len(shape) - len(self.normalized_shape), len(shape)))

    def output_shape(self, shape: Shape) -> Shape:
        if shape[-len(self.normalized_shape) :] != self.normalized_shape:
            raise ShapeError(f"{self!r} wants a shape that ends in {self.normalized_shape}, got {shape}")
        return shape

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        return (self, axis) if -axis > len(self.normalized_shape) else None


class LayerNorm(LastAxesNorm):
    """Normalises over the last axes, whose sizes are `normalized_shape`."""

    eps: float

    def __init__(
        self, normalized_shape: int | Shape, eps: float = 1e-5, elementwise_affine: bool = True, bias: bool = True
    ) -> None:
        self._set_up(
            normalized_shape=self._checked(normalized_shape),
            eps=number("eps", eps, least=0),
            elementwise_affine=bool(elementwise_affine),
            bias=bool(bias),
        )
        self._hold_affine(self.normalized_shape, elementwise_affine, elementwise_affine and bias)

    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        if x.size == 0:
            return x
        centred, _, variance = moments(x, self.axes(x.shape))
        return self._scale_and_shift(centred / np.sqrt(variance + self.eps))


class RMSNorm(LastAxesNorm):
    """Divides by the root mean square over the last axes, whose sizes are `normalized_shape`."""

    eps: float | None

    def __init__(
        self, normalized_shape: int | Shape, eps: float | None = None, elementwise_affine: bool = True
    ) -> None:
        self._set_up(
            normalized_shape=self._checked(normalized_shape),
            eps=None if eps is None else number("eps", eps, least=0),
            elementwise_affine=bool(elementwise_affine),
        )
        self._hold_affine(self.normalized_shape, elementwise_affine, bias=False)

    def eps_for(self, itemsize: int) -> float:
        """By default, the machine epsilon of the arithmetic on values of that many bytes."""
        return float(np.finfo(np.float64 if itemsize > 4 else np.float32).eps) if self.eps is None else self.eps

    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        if x.size == 0:
            return x
        mean_square = np.square(x).mean(self.axes(x.shape), keepdims=True)
        return self._scale_and_shift(x / np.sqrt(mean_square + self.eps_for(dtype.itemsize)))


def moments(x: Floats, axes: tuple[int, ...]) -> tuple[Floats, Floats, Floats]:
    """x less its mean, the mean, and the variance. Measured from the first value, so a constant centres to 0."""
    first = x[tuple(slice(1) if axis in axes else slice(None) for axis in range(x.ndim))]
    centred = x - first
    offset = centred.mean(axes, keepdims=True)
    centred -= offset
    return centred, first + offset, np.square(centred).mean(axes, keepdims=True)
