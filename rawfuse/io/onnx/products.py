"""The operators that make a Linear, or take some of its outputs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rawfuse import layers as rf
from rawfuse.io.onnx.arithmetic import apply
from rawfuse.io.onnx.nodes import Node
from rawfuse.io.onnx.parameters import holding, scaled
from rawfuse.io.onnx.values import Value
from rawfuse.plan.tiles import ceil_div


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
    counts = node.setting("split", 1, [ceil_div(node.x.shown[axis], node.output_count)] * node.output_count)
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


OPERATORS: dict[str, Callable[[Node], Value | Sequence[Value]]] = {
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
}
