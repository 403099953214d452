"""Names for device memory, and views of it. The runtime turns the names into addresses."""

import math
from dataclasses import dataclass, replace
from enum import Enum
from typing import Self, TypeAlias

from rawfuse.layers.arrays import Shape
from rawfuse.layers.parameter import Parameter

FLOAT_BYTES = 4
WIDEST_VECTOR = 4  # floats in one load


class Port(Enum):
    """The arrays of one call."""

    INPUT = 0
    OUTPUT = 1


@dataclass(frozen=True, eq=False)
class Scratch:
    """Memory that lives within one call."""

    nbytes: int


class Form(Enum):
    FLOATS = "float32 values"
    PACKED = "weights packed for the split product"
    COUNTERS = "one int64 copy for each channel"


@dataclass(frozen=True)
class Stored:
    """A device copy of a parameter."""

    parameter: Parameter
    form: Form = Form.FLOATS
    updated: bool = False  # by the kernel, in place
    repeats: int = 1  # of a counter


Buffer: TypeAlias = Port | Scratch | Stored


@dataclass(frozen=True)
class Address:
    buffer: Buffer
    offset: int = 0  # bytes


@dataclass(frozen=True)
class Tensor:
    """Floats that start at a buffer's address. Strides and alignment are counted in floats."""

    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]
    alignment: int = WIDEST_VECTOR

    @classmethod
    def dense(cls, buffer: Buffer, shape: Shape) -> Self:
        return cls(buffer, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @classmethod
    def scratch(cls, shape: Shape) -> Self:
        return cls.dense(Scratch(math.prod(shape) * FLOAT_BYTES), shape)

    @classmethod
    def of(cls, parameter: Parameter) -> Self:
        return cls.dense(Stored(parameter), parameter.shape)

    def with_trailing_axes(self, count: int) -> Self:
        return replace(self, shape=self.shape + (1,) * count, strides=self.strides + (0,) * count)

    def strides_in(self, shape: Shape) -> tuple[int, ...]:
        """The strides when broadcast to `shape`. Any axes that `shape` lacks must have one element."""
        strides = [0] * len(shape) + [
            0 if size == 1 else step for size, step in zip(self.shape, self.strides, strict=True)
        ]
        return tuple(strides[len(strides) - len(shape) :])

    def is_dense_in(self, shape: Shape) -> bool:
        return self.strides_in(shape) == Tensor.dense(self.buffer, shape).strides_in(shape)

    @property
    def reach(self) -> int:
        """How far an element can lie from the first."""
        return sum((size - 1) * abs(step) for size, step in zip(self.shape, self.strides, strict=True))
