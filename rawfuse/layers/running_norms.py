"""Norms of each channel that can keep running statistics, and use them in eval mode."""

import math
from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.arguments import integer, number
from rawfuse.layers.arrays import Dtype, Floats, Shape
from rawfuse.layers.base import Layer, ShapeError, Slot
from rawfuse.layers.norms import ChannelNorm, moments
from rawfuse.layers.parameter import Statistic


class RunningNorm(ChannelNorm):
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
        self._hold_affine(num_features, affine, affine)
        if track_running_stats:
            self.hold("running_mean", Statistic(np.zeros(num_features, np.float32)))
            self.hold("running_var", Statistic(np.ones(num_features, np.float32)))
            self.hold("num_batches_tracked", Statistic(np.zeros((), np.int64)))

    @abstractmethod
    def axes(self, shape: Shape) -> tuple[int, ...]:
        """Those that are measured."""

    @abstractmethod
    def _next_share(self) -> float:
        """How much of the running statistics a new batch replaces."""

    @property
    def measures(self) -> bool:
        return self.training or not self.track_running_stats

    def output_shape(self, shape: Shape) -> Shape:
        self._require_channels(shape, self.num_features)
        if self.measures and math.prod(shape[axis] for axis in self.axes(shape)) == 1:
            raise ShapeError(f"{self!r} wants more than one value a channel to measure, got shape {shape}")
        return shape

    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        if x.size == 0:
            return x
        if self.measures:
            centred, mean, variance = moments(x, self.axes(x.shape))
            if self.track_running_stats:
                count = x.size // mean.size
                mean = np.where(np.isnan(variance), np.nan, mean)  # wherever in the batch an infinity is
                self._track(running_mean=mean, running_var=variance * count / (count - 1))
        else:
            centred, variance = x - self._lined_up("running_mean", x.shape), self._lined_up("running_var", x.shape)
        return self._scale_and_shift(centred / np.sqrt(variance + self.eps))

    def _track(self, **measured: Floats) -> None:
        share = self._next_share()
        for name, value in measured.items():
            old = self.held[name]
            new = (1 - share) * old.float64() + share * value.mean(0).ravel()
            self.hold(name, Statistic(new.astype(old.dtype)))

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        if axis == 1 - len(shape):
            return self.with_slices(0, indices, num_features=len(indices)), axis
        return None if self.measures and axis + len(shape) in self.axes(shape) else (self, axis)


class BatchNorm(RunningNorm):
    """Normalises each channel over all other axes: by the batch in training mode, by running statistics in eval.

    With `momentum=None` the running statistics are the plain average over all batches.
    """

    def axes(self, shape: Shape) -> tuple[int, ...]:
        return (0, *range(2, len(shape)))

    def _next_share(self) -> float:
        self.num_batches_tracked = batches = self.num_batches_tracked + 1
        return 1 / int(batches) if self.momentum is None else self.momentum


class InstanceNorm(RunningNorm):
    """Normalises each channel of each sample over the later axes.

    As in PyTorch, running statistics follow the average over samples, count no batches, and stay with `momentum=None`.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)

    def axes(self, shape: Shape) -> tuple[int, ...]:
        return tuple(range(2, len(shape)))

    def _next_share(self) -> float:
        return self.momentum or 0.0
