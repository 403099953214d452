"""What each ONNX operator is in layers. Each function raises a ValueError for a form that they cannot express."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from rawfuse import layers as rf
from rawfuse.io.onnx import norms, products, reductions, shapes
from rawfuse.io.onnx.arithmetic import FUNCTIONS, apply, side_by_side
from rawfuse.io.onnx.nodes import Node
from rawfuse.io.onnx.parameters import holding, scaled
from rawfuse.io.onnx.patterns import Erf
from rawfuse.io.onnx.values import Value

_FLOAT_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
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


def _concat(node: Node) -> Value:
    values = [value for at in range(len(node.inputs)) if isinstance(value := node.input(at), Value)]
    if len(values) < len(node.inputs) or node.from_last(node.attributes["axis"]) != (-1,):
        raise ValueError("layers can join only a binary classifier's 1 - p and p")
    return side_by_side(values)


def _cast(node: Node) -> Value:
    """The model computes in its input's dtype, and truth values are 0 and 1 in that."""
    layer = node.x.link.layer
    allowed = (TensorProto.INT64,) if layer is not None and layer.gives_indices else _FLOAT_TYPES
    if node.attributes["to"] not in allowed:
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
    "Concat": _concat,
    **dict.fromkeys(["Identity", "ai.onnx.ml.ZipMap"], lambda node: node.x),
    "Cast": _cast,
    "Dropout": _dropout,
    "ai.onnx.ml.Scaler": _scaler,
    **norms.OPERATORS,
    **products.OPERATORS,
    **reductions.OPERATORS,
    **shapes.OPERATORS,
}
