"""Norms: moments over a set of axes, then a scale and a shift for each channel. Channels are axis 1."""

import math

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.arguments import integer, number
from rawfuse.layers.arrays import Floats, Shape
from rawfuse.layers.base import Layer, ShapeError, Slot
from rawfuse.layers.parameter import Parameter, Statistic


class ChannelNorm(Layer):
    """What the norms of (batch, channels, ...) share."""

    eps: float
    affine: bool
    weight = Slot()
    bias = Slot()

    def _hold_affine(self, channels: int) -> None:
        if self.affine:
            self.hold("weight", Parameter(np.ones(channels, np.float32)))
            self.hold("bias", Parameter(np.zeros(channels, np.float32)))

    def _require_channels(self, shape: Shape, channels: int) -> None:
        if shape[1:2] != (channels,):
            raise ShapeError(f"{self!r} wants {channels} channels on axis 1, got shape {shape}")

    def _per_channel(self, name: str, rank: int) -> Floats:
        return self.held[name].float64().reshape(-1, *[1] * (rank - 2))

    def _scale_and_shift(self, y: Floats) -> Floats:
        return y * self._per_channel("weight", y.ndim) + self._per_channel("bias", y.ndim) if self.affine else y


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
        self._hold_affine(num_channels)

    def output_shape(self, shape: Shape) -> Shape:
        self._require_channels(shape, self.num_channels)
        return shape

    def forward(self, x: Floats) -> Floats:
        if x.size == 0:
            return x
        centred, _, variance = _moments(x.reshape(len(x), self.num_groups, -1), axes=(2,))
        return self._scale_and_shift((centred / np.sqrt(variance + self.eps)).reshape(x.shape))

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        return (self, axis) if axis == -len(shape) else None


class BatchNorm(ChannelNorm):
    """Normalises each channel over all other axes: by the batch in training mode, by running statistics in eval.

    With `momentum=None` the running statistics are the plain average over all batches.
    """

    num_features: int
    momentum: float | None
    track_running_stats: bool
    running_mean = Slot()
    running_var = Slot()
    num_batches_tracked = Slot()

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        self._set_up(
            num_features=integer("num_features", num_features, least=1),
            eps=number("eps", eps, least=0),
            momentum=None if momentum is None else number("momentum", momentum, least=0),
            affine=bool(affine),
            track_running_stats=bool(track_running_stats),
        )
        self._hold_affine(num_features)
        if track_running_stats:
            self.hold("running_mean", Statistic(np.zeros(num_features, np.float32)))
            self.hold("running_var", Statistic(np.ones(num_features, np.float32)))
            self.hold("num_batches_tracked", Statistic(np.zeros((), np.int64)))

    @property
    def measures_batch(self) -> bool:
        return self.training or not self.track_running_stats

    def output_shape(self, shape: Shape) -> Shape:
        self._require_channels(shape, self.num_features)
        if self.measures_batch and math.prod(shape) == self.num_features:
            raise ShapeError(f"{self!r} wants more than one value a channel to measure a batch, got shape {shape}")
        return shape

    def forward(self, x: Floats) -> Floats:
        if x.size == 0:
            return x
        if self.measures_batch:
            centred, mean, variance = _moments(x, axes=(0, *range(2, x.ndim)))
            if self.track_running_stats:
                count = x.size // self.num_features
                self._track(running_mean=mean, running_var=variance * count / (count - 1))
        else:
            centred, variance = x - self._per_channel("running_mean", x.ndim), self._per_channel("running_var", x.ndim)
        return self._scale_and_shift(centred / np.sqrt(variance + self.eps))

    def _track(self, **measured: Floats) -> None:
        self.num_batches_tracked = batches = self.num_batches_tracked + 1
        share = 1 / batches if self.momentum is None else self.momentum
        for name, value in measured.items():
            old = self.held[name]
            self.hold(name, Statistic(((1 - share) * old.float64() + share * value.ravel()).astype(old.dtype)))

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        if axis == 1 - len(shape):
            return self.with_slices(0, indices, num_features=len(indices)), axis
        return None if self.measures_batch else (self, axis)


def _moments(x: Floats, axes: tuple[int, ...]) -> tuple[Floats, Floats, Floats]:
    """x less its mean, the mean, and the variance. Measured from the first value, so a constant centres to 0."""
    first = x[tuple(slice(1) if axis in axes else slice(None) for axis in range(x.ndim))]
    centred = x - first
    offset = centred.mean(axes, keepdims=True)
    centred -= offset
    return centred, first + offset, np.square(centred).mean(axes, keepdims=True)
