"""The operators that normalise."""

import math
from collections.abc import Callable

import numpy as np

from rawfuse import layers as rf
from rawfuse.io.onnx.arithmetic import apply
from rawfuse.io.onnx.nodes import Node
from rawfuse.io.onnx.parameters import holding
from rawfuse.io.onnx.values import Value, layers_of, merged


def _eps(node: Node) -> float:
    return float(node.attributes.get("epsilon", 1e-5))


def _over_last_axes(kind: type[rf.LayerNorm | rf.RMSNorm]) -> Callable[[Node], Value]:
    def convert(node: Node) -> Value:
        (axis,) = node.from_last(node.attributes.get("axis", -1))
        y = node.x.then(kind(node.x.view[axis:], _eps(node), elementwise_affine=False), -axis)
        y = apply("Mul", y, node.operand(1))
        return y if node.input(2) is None else apply("Add", y, node.operand(2))

    return convert


def _group_norm(node: Node) -> Value:
    """Before opset 21, its parameters are for each group."""
    channels = node.x.view[1]
    weight, bias = (np.repeat(each, channels // len(each)) for each in map(node.constant, (1, 2)))
    return node.x.then(
        holding(rf.GroupNorm(node.attributes["num_groups"], channels, _eps(node)), weight=weight, bias=bias)
    )


def _instance_norm(node: Node) -> Value:
    """PyTorch writes a GroupNorm as one, on a reshape to (batch, groups, the rest)."""
    x, weight, bias = node.x, node.constant(1), node.constant(2)
    link, (batch, groups, *_) = x.link, x.view
    if merged(link, x.view):
        return x.then(holding(rf.InstanceNorm(groups, _eps(node), affine=True), weight=weight, bias=bias))
    if len(link.shape) < 2 or link.shape[0] != batch or link.shape[1] % groups:
        link = Value(link, (batch, math.prod(x.view[1:]))).settled().link
    channels = link.shape[1]
    weight, bias = (np.repeat(each, channels // groups) for each in (weight, bias))
    return Value(link.then(holding(rf.GroupNorm(groups, channels, _eps(node)), weight=weight, bias=bias)), x.view)


def _batch_norm(node: Node) -> Value:
    x = node.x
    if node.attributes.get("training_mode") or _measures(node):
        norm = rf.BatchNorm(x.view[1], _eps(node), track_running_stats=False)
        return x.then(holding(norm, weight=node.constant(1), bias=node.constant(2)))
    # PyTorch writes an InstanceNorm in eval as one sample, with the channels and the parameters of all in a row.
    shape = x.link.shape
    in_a_row = len(shape) > 1 and x.view == (1, shape[0] * shape[1], *shape[2:]) != shape
    inner = Value.of(x.link) if in_a_row else x
    state = {}
    for at, name in enumerate(["weight", "bias", "running_mean", "running_var"], 1):
        state[name], *repeats = node.constant(at, may_vary=in_a_row).reshape(-1, inner.view[1])
        if repeats and not (in_a_row and (np.array(repeats) == state[name]).all()):
            raise ValueError("its parameters must have one value for each channel")
    return Value(inner.then(holding(rf.BatchNorm(inner.view[1], _eps(node)), **state)).link, x.view)


def _measures(node: Node) -> bool:
    """Whether its mean and variance are the batch's own, which is how a BatchNorm with no running statistics comes."""
    x, mean, variance = node.x, node.input(3), node.input(4)
    if not (isinstance(mean, Value) and isinstance(variance, Value)):
        return False
    axes = node.from_last([0, *range(2, len(x.view))])
    average, kept = (rf.Mean(axes[0] if len(axes) == 1 else axes, keepdims) for keepdims in (False, True))
    centre = rf.Residual(kept, rf.Multiply(-1))
    found = [str(layers_of(each.link.since(x.link))) for each in (mean, variance)]
    return found == [f"[{average}]", f"[{centre}, Pointwise(square), {average}]"]


OPERATORS: dict[str, Callable[[Node], Value]] = {
    "LayerNormalization": _over_last_axes(rf.LayerNorm),
    "RMSNormalization": _over_last_axes(rf.RMSNorm),
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "BatchNormalization": _batch_norm,
}
