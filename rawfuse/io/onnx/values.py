"""A graph's values as the layers that compute them from its input.

No layer splits an axis, and exporters often reshape only to reshape back. So a reshape changes just a value's `view`,
and becomes Flatten layers only if something needs it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from rawfuse.layers import Flatten, Layer, Max
from rawfuse.layers.arrays import Shape
from rawfuse.layers.elementwise import Elementwise
from rawfuse.layers.reductions import Reduction


@dataclass(frozen=True, eq=False)
class Link:
    """The result of `layer` on that of `parent`. The input has neither."""

    shape: Shape
    parent: "Link | None" = None
    layer: Layer | None = None
    role: str = ""  # what the layer does, where its class does not say, for recognising decomposed layers
    depth: int = 0

    def then(self, layer: Layer, role: str = "") -> "Link":
        if self.layer is not None and self.layer.gives_indices:
            raise ValueError("no layer takes indices")
        return Link(layer.output_shape(self.shape), self, layer, role or type(layer).__name__, self.depth + 1)

    def instead(self, layer: Layer) -> "Link":
        assert self.parent
        return self.parent.then(layer)

    def since(self, ancestor: "Link | None" = None) -> list["Link"]:
        """The links after `ancestor` or the input, up to this one."""
        links, link = [], self
        while link is not ancestor and link.parent:
            links.append(link)
            link = link.parent
        return links[::-1]


def layers_of(links: list[Link]) -> list[Layer]:
    return [link.layer for link in links if link.layer is not None]


def common_ancestor(*links: Link) -> Link:
    apart = set(links)
    while len(apart) > 1:
        apart.remove(deepest := max(apart, key=lambda link: link.depth))
        assert deepest.parent
        apart.add(deepest.parent)
    return apart.pop()


@dataclass(frozen=True)
class Value:
    link: Link
    view: Shape  # its shape in the graph, for any batch
    reshaped_by: str = "an earlier node"
    hides_batch: bool = False  # whether a graph for one sample has dropped the first axis of `view`

    @property
    def shown(self) -> Shape:
        return self.view[self.hides_batch :]

    @classmethod
    def of(cls, link: Link) -> Self:
        return cls(link, link.shape)

    def then(self, layer: Layer, last_axes: int | None = None) -> "Value":
        """Applies a layer that works on the `last_axes` alone, or else on all."""
        link = self.settled(last_axes).link.then(layer)
        return Value(link, layer.output_shape(self.view), self.reshaped_by)

    def settled(self, last_axes: int | None = None) -> Self:
        """The same value, from layers that give those axes of its view, or the whole of it."""
        shape, view = self.link.shape, self.view
        targets = [view]
        if last_axes is not None and last_axes < len(view):
            before, last = view[: len(view) - last_axes], view[len(view) - last_axes :]
            if len(shape) >= last_axes and shape[len(shape) - last_axes :] == last:
                return self
            targets.append((*(size for size in before if size != 1), *last))
        for target in targets:
            if link := merged(self.link, target):
                return replace(self, link=link)
        raise ValueError(f"{self.reshaped_by} splits or adds an axis, and layers can only merge them")


def merged(link: Link, target: Shape) -> Link | None:
    """Reshapes to `target`, if that only merges axes."""
    if link.shape == target:
        return link
    if (other := _with_other_keepdims(link)) and other.shape == target:
        return other
    if not target:
        return link.then(Max(None))
    for start, end in _runs(link.shape, target):
        link = link.then(Flatten(start, end if end < len(link.shape) - 1 else -1))
    return link if link.shape == target else None


def _with_other_keepdims(link: Link) -> Link | None:
    """Of the last reduction, if only plain formulas have followed it."""
    later = []
    while link.parent and isinstance(link.layer, Elementwise) and not link.layer.held:
        later.append((link.layer, link.role))
        link = link.parent
    if not isinstance(link.layer, Reduction):
        return None
    link = link.instead(type(link.layer)(link.layer.axis, not link.layer.keepdims))
    for layer, role in reversed(later):
        link = link.then(layer, role)
    return link


def _runs(shape: Shape, target: Shape) -> Iterator[tuple[int, int]]:
    """The first and last axis of each run that makes one size of `target`, from the last run."""
    end = len(shape)
    for at in reversed(range(len(target))):
        start = end - 1 if at else 0
        while start > 0 and math.prod(shape[start:end]) < target[at]:
            start -= 1
        if 0 <= start < end - 1:
            yield start, end - 1
        end = start
