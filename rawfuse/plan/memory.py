"""Names for device memory, and views of it. The runtime turns the names into addresses."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Self, TypeAlias

from rawfuse.layers.arrays import Shape
from rawfuse.layers.parameter import Parameter, Statistic
from rawfuse.plan.elements import VECTOR_BYTES, Element

Axes: TypeAlias = tuple[int, ...]


class Port(Enum):
    """The arrays of one call."""

    INPUT = 0
    OUTPUT = 1


@dataclass(frozen=True, eq=False)
class Scratch:
    """Memory that lives within one call."""

    nbytes: int


@dataclass(frozen=True, eq=False)
class MaskKey(Scratch):
    """The key of one Dropout mask, which is drawn from `generator` before the first launch that reads it."""

    generator: Parameter


@dataclass(frozen=True)
class Stored:
    """A device copy of a parameter, cast to `element`."""

    parameter: Parameter
    element: Element
    below: Parameter | None = None  # is stacked under it
    halves: int = 0  # of each value, if packed for the split product
    updated: bool = False  # by the kernel, in place
    repeats: int = 1  # of a counter
    padding: int = 0  # zeros after each row, so that all rows are aligned


@dataclass(frozen=True)
class Positions:
    """No memory: each value is its own offset."""


@dataclass(frozen=True)
class PairOrder:
    """The device's table of which clusters are close on the chip."""


@dataclass(frozen=True)
class OnChip:
    """A warp's rows in shared memory, as floats, from `offset` in its strip (kernels/network.cuh)."""

    offset: int
    pitch: int


Buffer: TypeAlias = Port | Scratch | Stored | Positions | PairOrder | OnChip


@dataclass(frozen=True)
class Address:
    buffer: Buffer
    offset: int = 0  # bytes


@dataclass(frozen=True)
class Split:
    """Cuts `axis` in two: `count` runs of `size`. Anything past those is left out."""

    axis: int
    count: int
    size: int

    def of(self, shape: Shape) -> Shape:
        return (*shape[: self.axis], self.count, self.size, *shape[self.axis + 1 :])


@dataclass(frozen=True)
class Tensor:
    """Values that start at a buffer's address, `skew` values past the start of a vector. Strides count values too."""

    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]
    element: Element
    skew: int = 0

    @classmethod
    def dense(cls, buffer: Buffer, shape: Shape, element: Element, order: Axes | None = None) -> Self:
        """`order` has the axes as they lie in memory, outermost first. Any that it lacks must have one value."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], step = step, step * shape[axis]
        return cls(buffer, shape, tuple(strides), element)

    @classmethod
    def scratch(cls, shape: Shape, element: Element, order: Axes | None = None) -> Self:
        return cls.dense(Scratch(math.prod(shape) * element.size), shape, element, order)

    @classmethod
    def of(cls, parameter: Parameter, call: Element, updated: bool = False) -> Self:
        """As float32, unless it has more digits and they are of use: to a float64 call, or to later batches."""
        wide = parameter.dtype.itemsize > 4 and (call is Element.float64 or isinstance(parameter, Statistic))
        element = Element.float64 if wide else Element.float32
        return cls.dense(Stored(parameter, element, updated=updated), parameter.shape, element)

    def with_trailing_axes(self, count: int) -> Self:
        return replace(self, shape=self.shape + (1,) * count, strides=self.strides + (0,) * count)

    def strides_in(self, shape: Shape) -> tuple[int, ...]:
        """The strides when broadcast to `shape`. Any axes that `shape` lacks must have one value."""
        strides = [0] * len(shape) + [
            0 if size == 1 else step for size, step in zip(self.shape, self.strides, strict=True)
        ]
        return tuple(strides[len(strides) - len(shape) :])

    def is_dense_in(self, shape: Shape) -> bool:
        return self.strides_in(shape) == Tensor.dense(self.buffer, shape, self.element).strides_in(shape)

    def order_in(self, shape: Shape) -> Axes:
        """The axes of `shape` as they lie in memory, outermost first. Those with no stride keep their places."""
        strides = self.strides_in(shape)
        by_stride = iter(sorted((axis for axis, step in enumerate(strides) if step), key=lambda at: -abs(strides[at])))
        return tuple(next(by_stride) if step else axis for axis, step in enumerate(strides))

    def split(self, shape: Shape, split: Split) -> Self:
        """Broadcast to `shape`, and then split."""
        strides = list(self.strides_in(shape))
        strides.insert(split.axis, strides[split.axis] * split.size)
        return replace(self, shape=split.of(shape), strides=tuple(strides))

    def reshaped(self, shape: Shape, new_shape: Shape) -> Self | None:
        """Broadcast to `shape`, and then reshaped in C order; None if that needs a copy."""
        left, strides = runs(zip(shape, self.strides_in(shape), strict=True)), []
        for size in reversed(new_shape):
            run, step = left.pop() if size > 1 and left else (size, 0)
            if size > 1 and run % size:
                return None
            left += [(run // size, step * size)] if run > size else []
            strides.append(step)
        return replace(self, shape=new_shape, strides=tuple(reversed(strides)))

    @property
    def alignment(self) -> int:
        """In bytes, of each run of neighbouring values."""
        starts = (count * self.element.size for count in (self.skew, *sorted(self.strides)[1:]))
        return math.gcd(VECTOR_BYTES, *starts)

    @property
    def reach(self) -> int:
        """How far a value can lie from the first."""
        return sum((size - 1) * abs(step) for size, step in zip(self.shape, self.strides, strict=True))


def runs(axes: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Merges each (size, stride) into the one before wherever the two step through memory as one."""
    merged: list[tuple[int, int]] = []
    for size, stride in axes:
        if size <= 1:
            continue
        if merged and merged[-1][1] == size * stride:
            size *= merged.pop()[0]
        merged.append((size, stride))
    return merged
