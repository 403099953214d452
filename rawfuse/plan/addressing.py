"""Finds a tensor's element from the two coordinates, row and column, that a kernel works in."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

from rawfuse.layers.arrays import Shape
from rawfuse.plan.memory import Tensor


@dataclass(frozen=True)
class Term:
    """coordinate / divisor % modulus * stride. A modulus of None is not needed."""

    coordinate: Literal["row", "col"]
    divisor: int
    modulus: int | None
    stride: int


@dataclass(frozen=True)
class Access:
    """The offset is the sum of the terms. `lanes` is the kernels' Lanes: how a vector of columns lies in memory."""

    terms: tuple[Term, ...]
    lanes: Literal["same", "adjacent", "scattered"]


@dataclass(frozen=True)
class View:
    """An array of `shape` as a matrix: `col_axes` flatten to its columns, and the other axes to its rows.

    With `groups`, axis 1 is first split in two, (groups, channels of a group), and axes are counted after that.
    """

    shape: Shape
    col_axes: tuple[int, ...]
    groups: int | None = None

    @classmethod
    def flat(cls, shape: Shape) -> Self:
        return cls(shape, tuple(range(len(shape))))

    @classmethod
    def last_axis(cls, shape: Shape) -> Self:
        return cls(shape, (len(shape) - 1,))

    @classmethod
    def of_groups(cls, shape: Shape, groups: int) -> Self:
        return cls(shape, tuple(range(2, len(shape) + 1)), groups)

    @property
    def sizes(self) -> Shape:
        if self.groups is None:
            return self.shape
        return (self.shape[0], self.groups, self.shape[1] // self.groups, *self.shape[2:])

    @property
    def row_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.sizes)) if axis not in self.col_axes)

    @property
    def rows(self) -> int:
        return math.prod(self.sizes[axis] for axis in self.row_axes)

    @property
    def cols(self) -> int:
        return math.prod(self.sizes[axis] for axis in self.col_axes)

    def transposed(self) -> Self:
        return type(self)(self.shape, self.row_axes, self.groups)

    def strides(self, tensor: Tensor) -> tuple[int, ...]:
        """Those of `tensor`, broadcast to this view, for each of `sizes`."""
        strides = tensor.strides_in(self.shape)
        return strides if self.groups is None else (strides[0], strides[1] * self.sizes[2], *strides[1:])

    def access(self, tensor: Tensor, vector: int) -> Access:
        """How to read `tensor`, broadcast to this view, `vector` columns at a time from a multiple of `vector`."""
        sizes, strides = self.sizes, self.strides(tensor)
        row_runs = _runs((sizes[axis], strides[axis]) for axis in self.row_axes)
        col_runs = _runs((sizes[axis], strides[axis]) for axis in self.col_axes)
        terms = (*_terms("row", row_runs), *_terms("col", col_runs))

        size, stride = col_runs[-1] if col_runs else (1, 0)
        if len(col_runs) > 1 and size % vector:
            return Access(terms, "scattered")
        if stride == 0:
            return Access(terms, "same")
        aligned = all(step % vector == 0 for step in (tensor.alignment, *(term.stride for term in terms[:-1])))
        return Access(terms, "adjacent" if stride == 1 and aligned else "scattered")


def _runs(axes: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Merges each (size, stride) into the one before wherever the two step through memory as one."""
    runs: list[tuple[int, int]] = []
    for size, stride in axes:
        if size == 1:
            continue
        if runs and runs[-1][1] == size * stride:
            size *= runs.pop()[0]
        runs.append((size, stride))
    return runs


def _terms(coordinate: Literal["row", "col"], runs: list[tuple[int, int]]) -> list[Term]:
    return [
        Term(coordinate, math.prod(inner for inner, _ in runs[at + 1 :]), size if at else None, stride)
        for at, (size, stride) in enumerate(runs)
        if stride
    ]
