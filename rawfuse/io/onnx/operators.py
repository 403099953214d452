"""What each ONNX operator is in layers. Each function raises a ValueError for a form that they cannot express."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from rawfuse import layers as rf
from rawfuse.io.onnx import norms, shapes
from rawfuse.io.onnx.arithmetic import FUNCTIONS, apply, holding, scaled, side_by_side
from rawfuse.io.onnx.nodes import Node
from rawfuse.io.onnx.patterns import Erf
from rawfuse.io.onnx.values import Value

_FLOAT_TYPES = (1, 10, 11, 16)  # float, float16, double and bfloat16
_INT64 = 7
_SELU_ALPHA, _SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875


def _function(node: Node) -> Value:
    operands = [node.operand(at) for at in range(len(node.inputs))]
    if node.operator not in ("Sum", "Min", "Max"):
        return apply(node.operator, *operands)
    first, *rest = sorted(operands, key=lambda each: not isinstance(each, Value))
    assert isinstance(first, Value)
    return reduce(partial(apply, "Add" if node.operator == "Sum" else node.operator), rest, first)


def _activation(make: Callable[..., rf.Layer], **defaults: Any) -> Callable[[Node], Value]:
    return lambda node: node.x.then(make(*(node.attributes.get(*item) for item in defaults.items())), 0)


def _selu(alpha: float, gamma: float) -> rf.Layer:
    usual = np.allclose([alpha, gamma], [_SELU_ALPHA, _SELU_GAMMA], rtol=1e-7, atol=0)
    return rf.SELU() if usual else rf.Sequential(rf.ELU(alpha), rf.Multiply(gamma))


def _hard_sigmoid(alpha: float, beta: float) -> rf.Layer:
    usual = math.isclose(alpha, 1 / 6, rel_tol=1e-7) and beta == 0.5
    return rf.Hardsigmoid() if usual else rf.Sequential(rf.Multiply(alpha), rf.Add(beta), rf.Clamp(0, 1))


def _swish(alpha: float) -> rf.Layer:
    return rf.SiLU() if alpha == 1 else rf.Gated(rf.Sequential(), rf.Sequential(rf.Multiply(alpha), rf.Sigmoid()))


def _clip(node: Node) -> Value:
    bounds = {"min": node.optional(1), "max": node.optional(2)}
    low, high = (node.attributes.get(name) if bound is None else bound.item() for name, bound in bounds.items())
    return node.x.then(rf.Clamp(low if low is None or high is None else min(low, high), high), 0)


def _prelu(node: Node) -> Value:
    slope, view = node.constant(1), node.x.view
    if slope.size == 1:
        return node.x.then(holding(rf.PReLU(), weight=slope.ravel()), 0)
    if (1,) * (len(view) - slope.ndim) + slope.shape != (1, *view[1:2]) + (1,) * (len(view) - 2):
        raise ValueError("PReLU takes one slope, or one for each channel of axis 1")
    return node.x.then(holding(rf.PReLU(slope.size), weight=slope.ravel()))


def _linear(x: Value, weight: Any) -> Value:
    return x.then(holding(rf.Linear(weight.shape[1], len(weight), bias=False), weight=weight), 1)


def _matmul(node: Node) -> Value:
    x, weight = node.x, node.constant(1)
    if weight.ndim not in (1, 2):
        raise ValueError("its weight must be a matrix or a vector")
    y = _linear(x, np.atleast_2d(weight.T))
    return y if weight.ndim == 2 else Value(y.link, y.view[:-1])


def _gemm(node: Node) -> Value:
    x, weight, alpha, beta = node.x, node.constant(1), node.attributes.get("alpha", 1), node.attributes.get("beta", 1)
    if node.attributes.get("transA"):
        raise ValueError("it transposes its input")
    weight = weight if node.attributes.get("transB") else weight.T
    y = _linear(x, weight if alpha == 1 else weight * alpha)
    if node.input(2) is None or not beta:
        return y
    addend = node.operand(2)
    return apply("Add", y, scaled(addend, np.array(beta)) if isinstance(addend, Value) else addend * beta)


def _outputs(node: Node, axis: int, chosen: Any) -> Value:
    """Some of the outputs of a Linear, as in a gated block whose two Linears were merged."""
    x = node.x
    indices = np.atleast_1d(np.arange(x.shown[axis])[chosen])
    if x.shown[axis] == len(indices) == 1:
        return x
    link = x.settled(1).link
    if not isinstance(whole := link.layer, rf.Linear) or node.from_last(axis) != (-1,):
        raise ValueError("layers can take a part only of a Linear's outputs")
    return Value(link.instead(whole.with_slices(0, indices, out_features=len(indices))), (*x.view[:-1], len(indices)))


def _split(node: Node) -> list[Value]:
    axis = node.attributes.get("axis", 0)
    counts = node.setting("split", 1, [-(-node.x.shown[axis] // node.output_count)] * node.output_count)
    return [_outputs(node, axis, slice(end - count, end)) for count, end in zip(counts, np.cumsum(counts), strict=True)]


def _slice(node: Node) -> Value:
    bounds = (
        node.setting("starts", 1),
        node.setting("ends", 2),
        node.setting("steps", 4, [1]),
        node.setting("axes", 3, [0]),
    )
    if any(len(each) != 1 for each in bounds):
        raise ValueError("layers can take a part only of a Linear's outputs")
    *positions, axis = (each[0] for each in bounds)
    return _outputs(node, axis, slice(*positions))


def _gather(node: Node) -> Value:
    axis, chosen = node.attributes.get("axis", 0), node.constant(1)
    if chosen.ndim > 1:
        raise ValueError("its indices must be one number or a list")
    y = _outputs(node, axis, chosen)
    at = len(y.view) + node.from_last(axis)[0]
    return y if chosen.ndim else Value(y.link, y.view[:at] + y.view[at + 1 :], node.name)


def _concat(node: Node) -> Value:
    values = [value for at in range(len(node.inputs)) if isinstance(value := node.input(at), Value)]
    if len(values) < len(node.inputs) or node.from_last(node.attributes["axis"]) != (-1,):
        raise ValueError("layers can join only a binary classifier's 1 - p and p")
    return side_by_side(values)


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


def _cast(node: Node) -> Value:
    """The model computes in its input's dtype, and truth values are 0 and 1 in that."""
    layer = node.x.link.layer
    if node.attributes["to"] not in ((_INT64,) if layer is not None and layer.gives_indices else _FLOAT_TYPES):
        raise ValueError("layers cast only between floating-point types")
    return node.x


def _dropout(node: Node) -> Value:
    if node.setting("training_mode", 2) and node.setting("ratio", 1, 0.5):
        raise ValueError("it is in training mode; export the model after eval()")
    return node.x


def _scaler(node: Node) -> Value:
    offset, scale = (np.float32(node.attributes.get(*each)) for each in [("offset", [0]), ("scale", [1])])
    return scaled(apply("Sub", node.x, np.asarray(offset)), np.asarray(scale))


OPERATORS: dict[str, Callable[[Node], Value | Sequence[Value]]] = {
    **dict.fromkeys([*FUNCTIONS, "Sum"], _function),
    **{name: _activation(getattr(rf, name)) for name in ("Mish", "Sigmoid", "Softplus", "Softsign", "Tanh")},
    "Relu": _activation(rf.ReLU),
    "LeakyRelu": _activation(rf.LeakyReLU, alpha=0.01),
    "Elu": _activation(rf.ELU, alpha=1.0),
    "Celu": _activation(rf.CELU, alpha=1.0),
    "Selu": _activation(_selu, alpha=_SELU_ALPHA, gamma=_SELU_GAMMA),
    "Gelu": _activation(rf.GELU, approximate="none"),
    "HardSigmoid": _activation(_hard_sigmoid, alpha=0.2, beta=0.5),
    "HardSwish": _activation(rf.Hardswish),
    "Swish": _activation(_swish, alpha=1.0),
    "Erf": lambda node: node.x.then(Erf(node.name, node.tolerance), 0),
    "Clip": _clip,
    "PRelu": _prelu,
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "Concat": _concat,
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
    **dict.fromkeys(["Identity", "ai.onnx.ml.ZipMap"], lambda node: node.x),
    "Cast": _cast,
    "Dropout": _dropout,
    "ai.onnx.ml.Scaler": _scaler,
    **norms.OPERATORS,
    **shapes.OPERATORS,
}
