"""Finds a tensor's values from the two coordinates, row and column, that a kernel works in."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Literal, Self

from rawfuse.layers.arrays import Shape
from rawfuse.plan.memory import Axes, Positions, Tensor, runs

Coordinate = Literal["row", "col", "(row + col)"]


@dataclass(frozen=True)
class View:
    """An array of `shape` as a matrix, whose rows and columns each flatten some axes, outermost first."""

    shape: Shape
    row_axes: Axes
    col_axes: Axes

    @classmethod
    def flat(cls, tensor: Tensor) -> Self:
        """One row, in the order of the tensor's memory."""
        return cls(tensor.shape, (), tensor.order_in(tensor.shape))

    @classmethod
    def last_axis(cls, shape: Shape) -> Self:
        return cls(shape, tuple(range(len(shape) - 1)), (len(shape) - 1,))

    @cached_property
    def rows(self) -> int:
        return math.prod(self.shape[axis] for axis in self.row_axes)

    @cached_property
    def cols(self) -> int:
        return math.prod(self.shape[axis] for axis in self.col_axes)

    def runs(self, tensor: Tensor, axes: Axes) -> list[tuple[int, int]]:
        strides = tensor.strides_in(self.shape)
        return runs((self.shape[axis], strides[axis]) for axis in axes)


@dataclass(frozen=True)
class Term:
    """coordinate / divisor % modulus * stride. A modulus of None is not needed."""

    coordinate: Coordinate
    divisor: int
    modulus: int | None
    stride: int


class Lanes(Enum):
    """How the values of a vector of columns lie in memory."""

    same = auto()
    adjacent = auto()  # and aligned
    unaligned = auto()
    strided = auto()
    stepped = auto()  # the same, apart from at most one change
    broken = auto()  # strided, apart from at most one jump
    scattered = auto()


@dataclass(frozen=True)
class Access:
    """The offset is the sum of the terms. `innermost` is the columns' last run, also where that has no stride."""

    terms: tuple[Term, ...]
    lanes: Lanes
    innermost: Term


@dataclass(frozen=True)
class Frame:
    """How a kernel walks a view: `vector` columns at a time, by default from multiples of `vector`."""

    view: View
    vector: int
    anywhere: bool = False  # vectors may start at any column
    anchor: Tensor | None = None  # they start wherever this tensor's values are aligned
    overhang: bool = False  # they may stick out of the columns
    period: int | None = None  # the view is one row, `row` is a multiple of this, and the column is row + col

    def access(self, tensor: Tensor) -> Access:
        """How to read `tensor`, broadcast to the view."""
        rows = _terms("row", self.view.runs(tensor, self.view.row_axes))
        cols = _terms("col", self.view.runs(tensor, self.view.col_axes), self.period) or [Term("col", 1, None, 0)]
        terms = tuple(term for term in (*rows, *cols) if term.stride)
        return Access(terms, self._lanes(tensor, terms, cols[-1]), cols[-1])

    def _lanes(self, tensor: Tensor, terms: tuple[Term, ...], innermost: Term) -> Lanes:
        run, stride = innermost.modulus, innermost.stride
        if run is not None and (run % self.vector or self.anywhere or self.anchor):
            return Lanes.scattered if run < self.vector or self.overhang else Lanes.broken if stride else Lanes.stepped
        if stride == 0:
            return Lanes.same
        contiguous = stride == 1 and not isinstance(tensor.buffer, Positions)
        if contiguous and self._is_aligned(tensor, terms):
            return Lanes.adjacent
        return Lanes.scattered if self.overhang else Lanes.unaligned if contiguous else Lanes.strided

    def _is_aligned(self, tensor: Tensor, terms: tuple[Term, ...]) -> bool:
        if self.anchor is None:
            steps = [tensor.skew, *(term.stride for term in terms[:-1]), int(self.anywhere)]
        elif self.view.runs(self.anchor, self.view.col_axes) == [(self.view.cols, 1)]:
            own, anchor = tensor.strides_in(self.view.shape), self.anchor.strides_in(self.view.shape)
            steps = [tensor.skew - self.anchor.skew, *(own[axis] - anchor[axis] for axis in self.view.row_axes)]
        else:
            return False
        return all(step % self.vector == 0 for step in steps)


def _terms(coordinate: Coordinate, runs: list[tuple[int, int]], period: int | None = None) -> list[Term]:
    terms = []
    for at, (size, stride) in enumerate(runs):
        divisor = math.prod(inner for inner, _ in runs[at + 1 :])
        repeats = period is None or (at > 0 and period % (divisor * size) == 0)
        terms.append(Term(coordinate if repeats else "(row + col)", divisor, size if at else None, stride))
    return terms
