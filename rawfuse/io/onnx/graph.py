"""Works out what each name in an ONNX graph stands for, node by node."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import onnx

from rawfuse.io.onnx import shapes
from rawfuse.io.onnx.arithmetic import FUNCTIONS
from rawfuse.io.onnx.constants import FOLDED, attribute_value, folded, initializers, marked
from rawfuse.io.onnx.nodes import Node, RefusalError, Result
from rawfuse.io.onnx.operators import OPERATORS
from rawfuse.io.onnx.sizes import Sizes
from rawfuse.io.onnx.values import Value, layers_of
from rawfuse.layers.arrays import is_floating

_BY_CHANNEL = ("BatchNorm", "InstanceNorm", "GroupNorm", "Global")  # how those operators' names start


class Walk:
    def __init__(self, inputs: dict[str, Result], opset: int, sizes: Sizes, tolerance: float) -> None:
        self.results: dict[str, Result] = {"": None, **inputs}
        self.makers: dict[str, str] = {}  # the node that gives each
        self._opset, self._sizes, self._tolerance = opset, sizes, tolerance
        self._earlier: dict[Hashable, tuple[Sequence[Result], object]] = {}  # with the inputs, whose ids are the key

    def visit(self, graph: onnx.GraphProto) -> None:
        self.results |= initializers(graph)
        for number, proto in enumerate(graph.node):
            name = f"{proto.op_type} node {proto.name or number!r}"
            inputs = [
                self.results.get(each, RefusalError(f"cannot import {name}: nothing gives {each!r}"))
                for each in proto.input
            ]
            # Exporters repeat work that patterns must see as one value.
            settings = tuple(each.SerializeToString() for each in proto.attribute)
            key = proto.domain, proto.op_type, tuple(map(id, inputs)), settings, len(proto.output)
            if key not in self._earlier:
                self._earlier[key] = self._results_of(name, proto, inputs), inputs
            given, _ = self._earlier[key]
            for at, output in enumerate(proto.output):
                if output:
                    self.makers[output] = name
                    extra = RefusalError(f"cannot import {name}: layers do not give its output {at}")
                    self.results[output] = given[at] if at < len(given) else extra

    def _results_of(self, name: str, proto: onnx.NodeProto, inputs: list[Result]) -> Sequence[Result]:
        operator = proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"
        try:
            attributes = {each.name: attribute_value(each) for each in proto.attribute}
            common = self._opset, self._sizes, self._tolerance
            node = Node(name, operator, inputs, attributes, len(proto.output), *common)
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
            self.visit(branch)
            return [self.results[each.name] for each in branch.output]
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
            fixed = [layer.settings.get("normalized_shape", ()), *(held.shape for held in layer.held.values())]
            if any(self._sizes.varies(size) for shape in fixed for size in shape):
                raise ValueError("the axes that it works on must have fixed sizes")
        return values if node.operator in shapes.OPERATORS else [_still_hiding(node, value) for value in values]


def _still_hiding(node: Node, result: Value) -> Value:
    """Where the batch's axis is hidden, only operators that count axes from the last are right."""
    values = [each for each in node.inputs if isinstance(each, Value)]
    if not any(value.hides_batch for value in values):
        return result
    by_channel = node.operator.startswith(_BY_CHANNEL) or (node.operator == "PRelu" and node.constant(1).size > 1)
    if by_channel or len({(len(value.view), value.view[:1]) for value in values}) > 1:
        raise ValueError("it needs the batch's axis, which an earlier node dropped")
    operands = map(node.operand, range(len(node.inputs))) if node.operator in {*FUNCTIONS, "Sum"} else values
    broadcast_back = any(
        not each.hides_batch if isinstance(each, Value) else each.ndim >= len(result.view) for each in operands
    )
    return replace(result, hides_batch=not broadcast_back)
