"""The operators that only change a value's shape."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from rawfuse.io.onnx.arithmetic import apply
from rawfuse.io.onnx.nodes import FromSizes, Node
from rawfuse.io.onnx.values import Value
from rawfuse.layers.arrays import Shape


def _viewed(node: Node, view: Shape) -> Value:
    return Value(node.x.link, view, node.name)


def _reshape(node: Node) -> Value:
    x, given = node.x, node.constant(1, may_vary=True).tolist()
    target = tuple(size if size or node.attributes.get("allowzero") else x.view[at] for at, size in enumerate(given))
    view = node.sizes.reshaped(x.view, target)
    if isinstance(node.input(1), FromSizes) and not any(map(node.sizes.varies, target)):
        raise ValueError("its shape is computed from the input's in a way that layers cannot follow")
    return _viewed(node, view)


def _flatten(node: Node) -> Value:
    view, axis = node.x.view, node.attributes.get("axis", 1)
    return _viewed(node, (math.prod(view[:axis]), math.prod(view[axis:])))


def _squeeze(node: Node) -> Value:
    view, axes = node.x.view, node.setting("axes", 1)
    axes = [at for at, size in enumerate(view) if size == 1] if axes is None else normalize_axis_tuple(axes, len(view))
    if len(axes) == len(view):  # which at a batch of one may take that axis too
        return _viewed(node, node.sizes.reshaped(view, ()))
    if any(view[axis] != 1 for axis in axes):
        raise ValueError("it removes an axis that may have several values")
    return _viewed(node, tuple(size for at, size in enumerate(view) if at not in axes))


def _unsqueeze(node: Node) -> Value:
    view, axes = list(node.x.view), np.ravel(node.setting("axes", 1)).tolist()
    for axis in sorted(normalize_axis_tuple(axes, len(view) + len(axes))):
        view.insert(axis, 1)
    return _viewed(node, tuple(view))


def _expand(node: Node) -> Value:
    x = node.x
    view = np.broadcast_shapes(x.view, node.constant(1, may_vary=True).tolist())
    own = (1,) * (len(view) - len(x.view)) + x.view
    grown = [1 if size == had else size for size, had in zip(view, own, strict=True)]
    if any(map(node.sizes.varies, grown)):
        raise ValueError("it grows an axis to a size that varies")
    return apply("Add", x, np.zeros(grown, np.float32))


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
