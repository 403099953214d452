"""How the groups of a reduction or a norm lie in memory, which decides the kernel."""

import math
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

from rawfuse.layers.arrays import Shape
from rawfuse.plan.addressing import View
from rawfuse.plan.memory import Axes


@dataclass(frozen=True)
class Grouping:
    """The axes with more than one value, as four runs from the outermost in memory: kept, reduced, kept, reduced.

    LayerNorm has only `beside` and `near`. BatchNorm of images has `far` (samples), `beside` (channels) and `near`
    (pixels). Channels-last GroupNorm has all four: samples, pixels, groups, and a group's channels.
    """

    shape: Shape
    outer: Axes
    far: Axes
    beside: Axes
    near: Axes
    exact: bool  # false if `outer` and `far` really alternate

    @classmethod
    def of(cls, shape: Shape, reduced: Axes, order: Axes) -> Self:
        left = [axis for axis in order if shape[axis] > 1]

        def innermost(are_reduced: bool) -> Axes:
            count = len(list(takewhile(lambda axis: (axis in reduced) == are_reduced, reversed(left))))
            return tuple(reversed([left.pop() for _ in range(count)]))

        near, beside = innermost(True), innermost(False)
        outer, far = (tuple(axis for axis in left if (axis in reduced) == wanted) for wanted in (False, True))
        return cls(shape, outer, far, beside, near, exact=[*outer, *far] == left)

    def size(self, axes: Axes) -> int:
        return math.prod(self.shape[axis] for axis in axes)

    @property
    def kept(self) -> Axes:
        """In the order that numbers the groups."""
        return self.outer + self.beside

    @property
    def groups(self) -> int:
        return self.size(self.kept)

    @property
    def group_size(self) -> int:
        return self.size(self.far + self.near)

    @property
    def spans_batch(self) -> bool:
        """Whether a group's size follows the batch size, so that a kernel should not depend on it closely."""
        return 0 in self.far + self.near

    def as_rows(self) -> View:
        """Each group is a row."""
        return View(self.shape, self.kept, self.far + self.near)

    def as_slabs(self) -> View:
        """Groups are side by side, in slabs of `far` rows."""
        return View(self.shape, self.outer + self.far, self.beside + self.near)
