"""The operators that only change a value's shape."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from rawfuse.io.onnx.arithmetic import apply
from rawfuse.io.onnx.nodes import FromSizes, Node
from rawfuse.io.onnx.values import Value
from rawfuse.layers.arrays import Shape


def _shown_as(node: Node, shown: Shape) -> Value:
    x = node.x
    return Value(x.link, x.view[: x.hides_batch] + shown, node.name, x.hides_batch)


def _reshape(node: Node) -> Value:
    x, given = node.x, node.constant(1, may_vary=True).tolist()
    target = tuple(size if size or node.attributes.get("allowzero") else x.shown[at] for at, size in enumerate(given))
    if isinstance(node.input(1), FromSizes) and not any(map(node.sizes.varies, target)):
        raise ValueError("its shape is computed from the input's in a way that layers cannot follow")
    view, hides_batch = node.sizes.reshaped(x.view, target)
    return Value(x.link, view, node.name, hides_batch)


def _flatten(node: Node) -> Value:
    shown, axis = node.x.shown, node.attributes.get("axis", 1)
    return _shown_as(node, (math.prod(shown[:axis]), math.prod(shown[axis:])))


def _squeeze(node: Node) -> Value:
    x, sizes, axes = node.x, node.sizes, node.setting("axes", 1)
    ones = [at for at, size in enumerate(x.shown) if size == 1 or (sizes.one_by_one and sizes.is_batch(size))]
    axes = ones if axes is None else normalize_axis_tuple(axes, len(x.shown))
    if not set(axes) <= set(ones):
        raise ValueError("it removes an axis that may have several values")
    kept = tuple(size for at, size in enumerate(x.shown) if at not in axes)
    batch = tuple(x.shown[axis] for axis in axes if x.shown[axis] != 1)
    if batch and math.prod(x.view[: x.view.index(batch[0])]) != 1:
        raise ValueError("it removes the batch's axis from behind another")
    return Value(x.link, batch + kept, node.name, True) if batch else _shown_as(node, kept)


def _unsqueeze(node: Node) -> Value:
    x, axes = node.x, np.ravel(node.setting("axes", 1)).tolist()
    shown = list(x.shown)
    for axis in sorted(normalize_axis_tuple(axes, len(shown) + len(axes))):
        shown.insert(axis, 1)
    if x.hides_batch and shown[0] == 1:
        return Value(x.link, (x.view[0], *shown[1:]), node.name)
    return _shown_as(node, tuple(shown))


def _expand(node: Node) -> Value:
    x, shape = node.x, node.input(1)
    target = node.constant(1, may_vary=True).tolist()
    for axis in range(-min(len(target), len(x.shown)), 0):
        target[axis] = 1 if node.sizes.stands_for(x.shown[axis], target[axis]) else target[axis]
    view = np.broadcast_shapes(x.shown, target)
    own = (1,) * (len(view) - len(x.shown)) + x.shown
    grown = [1 if size == had else size for size, had in zip(view, own, strict=True)]
    if isinstance(shape, FromSizes) and (np.array(grown)[-len(shape.varying) :][shape.varying] != 1).any():
        raise ValueError("it grows an axis to a size that varies")
    if x.hides_batch and len(view) > len(x.shown):
        raise ValueError("it adds an axis where the batch's was")
    return replace(apply("Add", x, np.zeros(grown, np.float32)), hides_batch=x.hides_batch)


def _pad(node: Node) -> Value:
    """Older exporters put one of no width before a pool."""
    if any(node.setting("pads", 1)):
        raise ValueError("no layer pads")
    return node.x


OPERATORS: dict[str, Callable[[Node], Value]] = {
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Expand": _expand,
    "Pad": _pad,
}
