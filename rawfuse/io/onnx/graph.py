"""Walks an ONNX graph from its input, and gives the layers that lead to its output."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike, fspath
from typing import Any, Literal, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx.inliner import inline_local_functions

from rawfuse.checkpoints import FilePath
from rawfuse.io.onnx import shapes
from rawfuse.io.onnx.arithmetic import FUNCTIONS
from rawfuse.io.onnx.constants import FOLDED, attribute_value, folded, initializers, marked
from rawfuse.io.onnx.nodes import Node, RefusalError, Result
from rawfuse.io.onnx.operators import OPERATORS
from rawfuse.io.onnx.patterns import Erf
from rawfuse.io.onnx.sizes import Sizes
from rawfuse.io.onnx.values import Link, Value, layers_of
from rawfuse.layers import Sequential
from rawfuse.layers.arrays import is_floating

_Batch: TypeAlias = Literal["one by one", "any", "declared"]

_BY_CHANNEL = {
    "BatchNormalization",
    "InstanceNormalization",
    "GroupNormalization",
    "GlobalAveragePool",
    "GlobalMaxPool",
}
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
    # A graph for one sample may drop the batch's axis, or merge it with the next.
    with suppress(RefusalError):
        return _Walk(model, "one by one").model()
    try:
        return _Walk(model, "any").model()
    except RefusalError as refusal:
        # Weights may have the declared size of the first axis. The model must then refuse other sizes.
        walk = _Walk(model, "declared")
        found = walk.model()
        try:
            found.output_shape(walk.with_another_batch)
        except ValueError:
            return found
        raise refusal from None


class _Walk:
    def __init__(self, model: onnx.ModelProto, batch: _Batch) -> None:
        graph = model.graph
        self._output = _only(
            "output", graph.output, [each for each in graph.output if each.type.tensor_type.elem_type not in _LABELS]
        )
        self._results: dict[str, Result] = {"": None, **initializers(graph)}
        source = _only("input", [each for each in graph.input if each.name not in self._results])
        self._opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}
        if (opset := self._opsets.get("", _OLDEST_OPSET)) < _OLDEST_OPSET:
            raise ValueError(f"the graph has opset {opset}, and from_onnx reads {_OLDEST_OPSET} and later")
        self._keeps_targets_apart = model.producer_name == "skl2onnx"
        self._squeezes_ones = any(
            node.op_type == "Squeeze" and len([*node.input, *node.attribute]) == 1 for node in graph.node
        )
        self._earlier: dict[Hashable, Sequence[Result]] = {}
        self._makers: dict[str, str] = {}
        self._start(source, (size for each in graph.initializer for size in each.dims), batch)
        self._visit(graph)

    def _start(self, source: onnx.ValueInfoProto, known_sizes: Iterable[int], batch: _Batch) -> None:
        kind = source.type.tensor_type
        if not (kind.elem_type and is_floating(dtype := onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))):
            raise ValueError(f"the graph's input {source.name!r} must be a floating-point tensor")
        if not kind.HasField("shape"):
            raise ValueError(f"the graph's input {source.name!r} must have a known number of axes")
        declared = [axis.dim_value if axis.HasField("dim_value") else -1 for axis in kind.shape.dim]
        self._sizes, self._tolerance = Sizes([*known_sizes, *declared]), _TOLERANCES.get(dtype.name, 1e-6)
        shape = [self._sizes.new(f"size {at}") if at and size < 0 else size for at, size in enumerate(declared)]
        if shape and (shape[0] < 0 or (batch != "declared" and shape[0] > 0)):
            shape[0] = self._sizes.new_batch(max(shape[0], 0), one_by_one=batch == "one by one" and shape[0] == 1)
        self.with_another_batch = (*(size + 1 for size in shape[:1]), *shape[1:])
        self._results[source.name] = Value.of(Link(tuple(shape)))

    def model(self) -> Sequential:
        output, maker = self._results.get(self._output.name), self._makers.get(self._output.name, "the output")
        if isinstance(output, RefusalError):
            raise output
        if not isinstance(output, Value):
            raise RefusalError(f"cannot import {maker}: it does not depend on the graph's input")
        if self._output.type.tensor_type.elem_type == onnx.TensorProto.BOOL:
            raise RefusalError(f"cannot import {maker}: a model cannot give truth values")
        if output.hides_batch and output.shown and not self._squeezes_ones:  # then one sample gives the graph's shape
            output = replace(output, view=(output.view[0] * output.view[1], *output.view[2:]))
        # skl2onnx puts all of a regressor's targets in one column.
        if not (self._keeps_targets_apart and len(output.link.shape) == 2 and output.view[1:] == (1,)):
            try:
                output = output.settled()
            except ValueError as error:
                raise RefusalError(f"cannot import {maker}: {error}") from None
        model = Sequential(*layers_of(output.link.since()))
        for _, layer in model.walk():
            if isinstance(layer, Erf):
                raise RefusalError(f"cannot import {layer.settings['node']}: layers have erf only as part of GELU")
        return model

    def _visit(self, graph: onnx.GraphProto) -> None:
        for number, proto in enumerate(graph.node):
            name = f"{proto.op_type} node {proto.name or number!r}"
            inputs = [
                self._results.get(each, RefusalError(f"cannot import {name}: nothing gives {each!r}"))
                for each in proto.input
            ]
            # Exporters repeat work that patterns must see as one value.
            settings = tuple(each.SerializeToString() for each in proto.attribute)
            key = proto.domain, proto.op_type, tuple(map(id, inputs)), settings, len(proto.output)
            if key not in self._earlier:
                self._earlier[key] = [*self._results_of(name, proto, inputs), *inputs]  # which keeps their ids apart
            given = self._earlier[key][: len(self._earlier[key]) - len(inputs)]
            for at, output in enumerate(proto.output):
                if output:
                    self._makers[output] = name
                    extra = RefusalError(f"cannot import {name}: layers do not give its output {at}")
                    self._results[output] = given[at] if at < len(given) else extra

    def _results_of(self, name: str, proto: onnx.NodeProto, inputs: list[Result]) -> Sequence[Result]:
        operator = proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"
        try:
            attributes = {each.name: attribute_value(each) for each in proto.attribute}
            node = Node(
                name,
                operator,
                inputs,
                attributes,
                len(proto.output),
                self._opsets.get("", 0),
                self._sizes,
                self._tolerance,
            )
            return self._evaluate(node, proto)
        except RefusalError as earlier:
            return [earlier] * len(proto.output)
        except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            refusal = next((each for each in inputs if isinstance(each, RefusalError)), None)
            reason = self._sizes.in_words(str(error) if isinstance(error, ValueError) else repr(error))
            return [refusal or RefusalError(f"cannot import {name}: {reason}")] * len(proto.output)

    def _evaluate(self, node: Node, proto: onnx.NodeProto) -> Sequence[Result]:
        if node.operator == "If":  # PyTorch asks whether the axis of a squeeze has one value
            branch = node.attributes["then_branch" if node.constant(0).item() else "else_branch"]
            self._results |= initializers(branch)
            self._visit(branch)
            return [self._results[each.name] for each in branch.output]
        if node.operator == "Shape" and isinstance(x := node.input(0), Value):
            shape = np.array(x.shown[node.attributes.get("start") : node.attributes.get("end")], np.int64)
            return [marked(shape, np.array([self._sizes.varies(size) for size in shape.tolist()], bool))]
        if node.operator == "CastLike" and isinstance(node.input(1), Value):
            x = node.input(0)
            return [x.astype(np.float64) if isinstance(x, np.ndarray) and not is_floating(x.dtype) else x]
        if node.operator in FOLDED and not any(isinstance(each, Value) for each in node.inputs):
            return folded(node, proto)
        if node.operator not in OPERATORS:
            raise ValueError("rawfuse has no layer for that operator")
        found = OPERATORS[node.operator](node)
        values = [found] if isinstance(found, Value) else found
        for layer in layers_of([value.link for value in values]):
            if any(self._sizes.varies(size) for held in layer.held.values() for size in held.shape) or any(
                map(self._sizes.varies, layer.settings.get("normalized_shape", ()))
            ):
                raise ValueError("the axes that it works on must have fixed sizes")
        return values if node.operator in shapes.OPERATORS else [_still_hiding(node, value) for value in values]


def _still_hiding(node: Node, result: Value) -> Value:
    """Where the batch's axis is hidden, only operators that count axes from the last are right."""
    values = [each for each in node.inputs if isinstance(each, Value)]
    if not any(value.hides_batch for value in values):
        return result
    by_channel = node.operator in _BY_CHANNEL or (node.operator == "PRelu" and node.constant(1).size > 1)
    if by_channel or len({(len(value.view), value.view[:1]) for value in values}) > 1:
        raise ValueError("it needs the batch's axis, which an earlier node dropped")
    operands = map(node.operand, range(len(node.inputs))) if node.operator in {*FUNCTIONS, "Sum"} else values
    broadcast_back = any(
        not each.hides_batch if isinstance(each, Value) else each.ndim >= len(result.view) for each in operands
    )
    return replace(result, hides_batch=not broadcast_back)


def _only(kind: str, found: Sequence[onnx.ValueInfoProto], wanted: Sequence[onnx.ValueInfoProto] = ()) -> Any:
    chosen = wanted or found
    if len(chosen) != 1:
        hint = "; onnx.utils.extract_model can cut out a part" if found else ""
        raise ValueError(f"a model has one {kind}, and this graph has {[each.name for each in found] or 'none'}{hint}")
    return chosen[0]
