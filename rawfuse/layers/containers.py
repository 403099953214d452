"""Layers made of layers."""

import operator
from collections.abc import Iterator, Mapping
from textwrap import indent
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.arrays import Dtype, Floats, Shape
from rawfuse.layers.base import Layer, ShapeError, join
from rawfuse.layers.limits import require_size

Run: TypeAlias = list[tuple[str, Layer]]  # layers in order, each with its path

_LONGEST_LINE = 88


class Container(Layer):
    """Runs its children in order. They are keyed by position, or by name when given as one dict."""

    def __init__(self, *layers: Layer | Mapping[str, Layer]) -> None:
        self._set_up()
        named = layers[0] if len(layers) == 1 and isinstance(layers[0], Mapping) else None
        require_size(type(self).__name__, 1 + len(layers if named is None else named), 1)
        children = {}
        for key, layer in ({str(at): layer for at, layer in enumerate(layers)} if named is None else named).items():
            if not isinstance(key, str) or not key or "." in key:
                raise ValueError(f"a layer's name must be a non-empty string without dots, got {key!r}")
            if not isinstance(layer, Layer):
                raise TypeError(f"{type(self).__name__} wants layers, got {layer!r} of {type(layer)} at {key}")
            children[key] = layer
        self._children = children
        self._layer_count = 1 + sum(layer._layer_count for layer in children.values())
        self._nesting = 1 + max((layer._nesting for layer in children.values()), default=0)
        require_size(type(self).__name__, self._layer_count, self._nesting)
        for key in self._passed_on():
            if children[key].gives_indices:
                raise TypeError(f"{children[key]!r} at {key} gives int64 indices, so it must end the model")

    def _passed_on(self) -> list[str]:
        """The children whose results are worked on further."""
        return list(self.children)

    def __len__(self) -> int:
        return len(self._children)

    def __contains__(self, wanted: object) -> bool:
        return wanted in (self._children if isinstance(wanted, str) else self._children.values())

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Layer):
            raise AttributeError(f"the layers of a {type(self).__name__} are fixed; build a new one to change {name}")
        super().__setattr__(name, value)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._children.values())

    @overload
    def __getitem__(self, index: int | str) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequential": ...
    def __getitem__(self, index: int | str | slice) -> Any:
        """A child by position or by name. A slice of a Sequential shares its layers, under the same keys."""
        if isinstance(index, str):
            return self._children[index]
        if not isinstance(index, slice):
            if not -len(self) <= operator.index(index) < len(self):
                raise IndexError(f"this {type(self).__name__} has {len(self)} layers, so none at {index}")
            return list(self)[index]
        if not isinstance(self, Sequential):
            raise TypeError(f"only a Sequential can be sliced, not a {type(self).__name__}")
        part = Sequential(dict(list(self._children.items())[index]))
        part.training = self.training
        return part

    def __repr__(self) -> str:
        """As the code that would build it. If that is long, each child has a line, with its key."""
        name, children = type(self).__name__, [(key, repr(layer)) for key, layer in self._children.items()]
        if all(key == str(at) for at, key in enumerate(self._children)):
            start, end, items = f"{name}(", ")", [(text, f"  # {key}") for key, text in children]
        else:
            start, end, items = f"{name}({{", "})", [(f"{key!r}: {text}", "") for key, text in children]
        if len(line := start + ", ".join(text for text, _ in items) + end) <= _LONGEST_LINE:
            return line
        lines = ((*f"{text},".partition("\n"), comment) for text, comment in items)
        body = "\n".join(first + comment + newline + rest for first, newline, rest, comment in lines)
        return f"{start}\n{indent(body, '    ')}\n{end}"

    def output_shape(self, shape: Shape) -> Shape:
        for key in self.children:
            shape = self._shape_after(key, shape)
        return shape

    def _shape_after(self, key: str, shape: Shape) -> Shape:
        try:
            return self.children[key].output_shape(shape)
        except ShapeError as error:
            raise ShapeError(error.message, join(key, error.path) if error.path else key) from None

    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        for layer in self.children.values():
            x = layer.evaluate(x, dtype)
        return x

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        narrowed = {}
        for key, layer in self.children.items():
            if (found := layer.narrow(shape, axis, indices)) is None:
                return None
            narrowed[key], axis = found
            shape = layer.output_shape(shape)
        return Sequential(narrowed), axis


class Sequential(Container):
    """layers(x). With no layers it is the identity."""

    def _passed_on(self) -> list[str]:
        return list(self.children)[:-1]

    @property
    def gives_indices(self) -> bool:
        return len(self) > 0 and next(reversed(self._children.values())).gives_indices


class Residual(Container):
    """x + layers(x), broadcast as in NumPy."""

    def output_shape(self, shape: Shape) -> Shape:
        inner = super().output_shape(shape)
        try:
            return np.broadcast_shapes(shape, inner)
        except ValueError:
            raise ShapeError(f"Residual wants a result that broadcasts with its input {shape}, got {inner}") from None

    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        return x + super().evaluate(x, dtype)

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        found = super().narrow(shape, axis, indices)
        return (Residual(found[0].children), axis) if found and found[1] == axis else None


class Gated(Container):
    """a(x) * b(x), broadcast as in NumPy."""

    def __init__(self, *layers: Layer | Mapping[str, Layer]) -> None:
        super().__init__(*layers)
        if len(self.children) != 2:
            raise TypeError(f"Gated wants two layers, got {len(self.children)}; put several in a Sequential")

    def output_shape(self, shape: Shape) -> Shape:
        first, second = (self._shape_after(key, shape) for key in self.children)
        try:
            return np.broadcast_shapes(first, second)
        except ValueError:
            raise ShapeError(f"Gated wants results that broadcast together, got {first} and {second}") from None

    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        first, second = (layer.evaluate(x, dtype) for layer in self.children.values())
        return first * second

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        first, second = (layer.narrow(shape, axis, indices) for layer in self.children.values())
        return (Gated(first[0], second[0]), first[1]) if first and second and first[1] == second[1] else None


def children_of(layer: Layer, path: str) -> Run:
    return [(join(path, key), child) for key, child in layer.children.items()]


def unnested(run: Run) -> Run:
    """With the layers of each Sequential in its place."""
    parts = (unnested(children_of(each, at)) if isinstance(each, Sequential) else [(at, each)] for at, each in run)
    return [placed for part in parts for placed in part]
