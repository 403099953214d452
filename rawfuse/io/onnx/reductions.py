"""The operators that work along axes: reductions, softmax and pools."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from rawfuse import layers as rf
from rawfuse.io.onnx.arithmetic import apply
from rawfuse.io.onnx.nodes import Node
from rawfuse.io.onnx.values import Value


def _along(x: Value, make: Callable[[Any], rf.Layer], axes: tuple[int, ...]) -> Value:
    return x.then(make(axes[0] if len(axes) == 1 else axes), -min(axes, default=0))


def _reduced(x: Value, make: Callable[[Any], rf.Layer], axes: tuple[int, ...]) -> Value:
    """Exporters add an axis for a pool of more axes. That need not be made, since one value reduces to itself."""
    shown, real = ([at - len(shape) for at, size in enumerate(shape) if size != 1] for shape in (x.view, x.link.shape))
    if len(x.view) <= len(x.link.shape) or [x.view[at] for at in shown] != [x.link.shape[at] for at in real]:
        return _along(x, make, axes)
    own = tuple(at for at, seen in zip(real, shown, strict=True) if seen in axes)
    return Value(_along(Value.of(x.link), make, own).link, make(axes).output_shape(x.view), x.reshaped_by)


def _reduction(kind: Callable[..., rf.Layer], before: str = "", after: str = "") -> Callable[[Node], Value]:
    def convert(node: Node) -> Value:
        x, every = node.x, [] if node.attributes.get("noop_with_empty_axes") else range(len(node.x.shown))
        x = apply("Mul", x, x) if before == "Square" else apply(before, x) if before else x
        reducing = partial(kind, keepdims=bool(node.attributes.get("keepdims", 1)))
        y = _reduced(x, reducing, node.from_last(node.setting("axes", 1) or every))
        return apply(after, y) if after else y

    return convert


def _global_pool(kind: Callable[..., rf.Layer]) -> Callable[[Node], Value]:
    return lambda node: _along(node.x, partial(kind, keepdims=True), tuple(range(2 - len(node.x.view), 0)))


def _arg_reduction(node: Node) -> Value:
    if node.attributes.get("select_last_index"):
        raise ValueError("it wants the last of equal values, and layers give the first")
    kind = partial(getattr(rf, node.operator), keepdims=bool(node.attributes.get("keepdims", 1)))
    return _along(node.x, kind, node.from_last(node.attributes.get("axis", 0)))


def _softmax(node: Node) -> Value:
    (axis,) = node.from_last(node.attributes.get("axis", -1 if node.opset >= 13 else 1))
    return _along(node.x, getattr(rf, node.operator), (axis,) if node.opset >= 13 else tuple(range(axis, 0)))


def _pool(node: Node) -> Value:
    attributes, length = node.attributes, node.x.view[-1]
    *others, size = window = attributes["kernel_shape"]
    plain = not any(attributes.get("pads", [])) and set(attributes.get("dilations", [1])) == {1}
    if set(others) - {1} or attributes.get("strides", [1] * len(window)) != window or not plain:
        raise ValueError("a pool's windows must lie along the last axis, with no overlap, gaps or padding")
    keeps_rest = attributes.get("ceil_mode") or attributes.get("auto_pad", "").startswith("SAME")
    if keeps_rest and (length % size or node.sizes.varies(length)):
        raise ValueError("it keeps a last window that is not whole")
    y = node.x.then((rf.MaxPool1d if node.operator == "MaxPool" else rf.AvgPool1d)(size), 1)
    if not node.sizes.varies(length):
        return y
    pooled = node.sizes.new("a pooled length")
    return Value(replace(y.link, shape=(*y.link.shape[:-1], pooled)), (*y.view[:-1], pooled), y.reshaped_by)


OPERATORS: dict[str, Callable[[Node], Value]] = {
    **{f"Reduce{name}": _reduction(getattr(rf, name)) for name in ("Min", "Max", "Sum", "Mean", "LogSumExp")},
    "ReduceL1": _reduction(rf.Sum, "Abs"),
    "ReduceL2": _reduction(rf.Sum, "Square", "Sqrt"),
    "ReduceSumSquare": _reduction(rf.Sum, "Square"),
    "ReduceLogSum": _reduction(rf.Sum, after="Log"),
    "GlobalAveragePool": _global_pool(rf.Mean),
    "GlobalMaxPool": _global_pool(rf.Max),
    **dict.fromkeys(["ArgMin", "ArgMax"], _arg_reduction),
    **dict.fromkeys(["Softmax", "LogSoftmax"], _softmax),
    **dict.fromkeys(["MaxPool", "AveragePool"], _pool),
}
