"""An ONNX model's two ends: its input, and the layers that lead from there to its output."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike, fspath
from typing import Literal

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx.inliner import inline_local_functions

from rawfuse.checkpoints import FilePath
from rawfuse.io.onnx.graph import Walk
from rawfuse.io.onnx.nodes import RefusalError, Result
from rawfuse.io.onnx.patterns import Erf
from rawfuse.io.onnx.sizes import Sizes
from rawfuse.io.onnx.values import Link, Value, layers_of
from rawfuse.layers import Sequential
from rawfuse.layers.arrays import is_floating

_OLDEST_OPSET = 7  # before it, operators broadcast in another way
_TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3}  # of a function whose constants were rounded to that
_LABELS = (onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.STRING, onnx.TensorProto.BOOL)


def read(source: FilePath | onnx.ModelProto) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return source
    if not isinstance(source, str | PathLike):
        raise TypeError(f"from_onnx wants a path or an onnx.ModelProto, got {type(source).__name__}")
    try:
        return onnx.load(fspath(source), format="protobuf")
    except DecodeError as error:
        raise ValueError(f"{source} is not a whole ONNX file: {error}") from error
    except onnx.checker.ValidationError as error:
        raise ValueError(f"the external data of {source} cannot be read: {error}") from error


@np.errstate(all="ignore")
def convert(model: onnx.ModelProto) -> Sequential:
    model = inline_local_functions(model) if model.functions else model
    axes = _input(model.graph).type.tensor_type.shape.dim
    declared_batch = axes[0].dim_value if axes else 0
    if declared_batch == 1:  # such a graph may drop the batch's axis, or else merge it with the next
        with suppress(RefusalError):
            return _converted(model, "one by one")[0]
    try:
        return _converted(model, "any")[0]
    except RefusalError as refusal:
        if declared_batch <= 0:
            raise
        # Weights may have the declared size of the first axis. The model must then refuse other sizes.
        found, shape = _converted(model, "declared")
        try:
            found.output_shape(tuple(size + (axis == 0) for axis, size in enumerate(shape)))
        except ValueError:
            return found
        raise refusal from None


def _converted(model: onnx.ModelProto, batch: Literal["one by one", "any", "declared"]) -> tuple[Sequential, list[int]]:
    """With the shape that its input was taken to have."""
    graph, source = model.graph, _input(model.graph)
    output = _only("output", graph.output, [each for each in graph.output if _elements(each) not in _LABELS])
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), _OLDEST_OPSET)
    if opset < _OLDEST_OPSET:
        raise ValueError(f"the graph has opset {opset}, and from_onnx reads {_OLDEST_OPSET} and later")
    if not (_elements(source) and is_floating(dtype := onnx.helper.tensor_dtype_to_np_dtype(_elements(source)))):
        raise ValueError(f"the graph's input {source.name!r} must be a floating-point tensor")
    if not source.type.tensor_type.HasField("shape"):
        raise ValueError(f"the graph's input {source.name!r} must have a known number of axes")

    declared = [axis.dim_value if axis.HasField("dim_value") else -1 for axis in source.type.tensor_type.shape.dim]
    sizes = Sizes([*declared, *(size for weight in graph.initializer for size in weight.dims)])
    shape = [sizes.new(f"size {at}") if at and size < 0 else size for at, size in enumerate(declared)]
    if shape and (shape[0] < 0 or (batch != "declared" and shape[0] > 0)):
        shape[0] = sizes.new_batch(max(shape[0], 0), one_by_one=batch == "one by one")
    walk = Walk({source.name: Value.of(Link(tuple(shape)))}, opset, sizes, _TOLERANCES.get(dtype.name, 1e-6))
    walk.visit(graph)
    try:
        return _layers_to(walk.results.get(output.name), output, model), shape
    except RefusalError:
        raise
    except ValueError as error:
        raise RefusalError(f"cannot import {walk.makers.get(output.name, 'the output')}: {error}") from None


def _layers_to(value: Result, output: onnx.ValueInfoProto, model: onnx.ModelProto) -> Sequential:
    if isinstance(value, RefusalError):
        raise value
    if not isinstance(value, Value):
        raise ValueError("it does not depend on the graph's input")
    if _elements(output) == onnx.TensorProto.BOOL:
        raise ValueError("a model cannot give truth values")
    # Hidden samples lie end to end, so that one gives the graph's shape. But squeeze() would have kept several apart.
    squeezes = (node for node in model.graph.node if node.op_type == "Squeeze")
    if value.hides_batch and value.shown and all(node.input[1:] or node.attribute for node in squeezes):
        value = replace(value, view=(value.view[0] * value.view[1], *value.view[2:]))
    # skl2onnx puts all of a regressor's targets in one column.
    if not (model.producer_name == "skl2onnx" and len(value.link.shape) == 2 and value.view[1:] == (1,)):
        value = value.settled()
    found = Sequential(*layers_of(value.link.since()))
    for _, layer in found.walk():
        if isinstance(layer, Erf):
            raise RefusalError(f"cannot import {layer.settings['node']}: layers have erf only as part of GELU")
    return found


def _input(graph: onnx.GraphProto) -> onnx.ValueInfoProto:
    weights = {each.name for each in graph.initializer}
    return _only("input", [each for each in graph.input if each.name not in weights])


def _elements(port: onnx.ValueInfoProto) -> int:
    return int(port.type.tensor_type.elem_type)


def _only(
    kind: str, found: Sequence[onnx.ValueInfoProto], wanted: Sequence[onnx.ValueInfoProto] = ()
) -> onnx.ValueInfoProto:
    chosen = wanted or found
    if len(chosen) != 1:
        hint = "; onnx.utils.extract_model can cut out a part" if found else ""
        raise ValueError(f"a model has one {kind}, and this graph has {[each.name for each in found] or 'none'}{hint}")
    return chosen[0]
