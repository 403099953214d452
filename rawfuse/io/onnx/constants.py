"""A graph's constants, and the nodes that compute more of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from rawfuse.io.onnx.nodes import FromSizes, Node, Result
from rawfuse.io.onnx.operators import OPERATORS
from rawfuse.io.onnx.parameters import as_written

_SELECTING = "Gather Slice Squeeze Unsqueeze Reshape Identity"
# Besides our own, what exporters compute shapes and weights with. None loops or draws at random.
_OTHERS = "Constant ConstantOfShape Shape Range Transpose Tile CastLike Mod ReduceProd DequantizeLinear"
FOLDED = {*OPERATORS, *_OTHERS.split()} - {"Dropout"}


def initializers(graph: onnx.GraphProto) -> dict[str, Result]:
    for tensor in graph.initializer:
        _require_loaded(tensor)
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}


def _require_loaded(tensor: onnx.TensorProto) -> None:
    """The onnx package would look for it in the current folder."""
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ValueError(f"the data of {tensor.name!r} is in a file that was not loaded; pass the model's path")


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    _require_loaded(attribute.t)
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, float):
        return as_written(np.array(value, np.float32))
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def marked(array: NDArray[Any], varying: NDArray[np.bool_]) -> Result:
    return FromSizes(array, varying) if varying.any() else array


def _filling(node: Node, shape: FromSizes) -> FromSizes:
    """As by zeros_like. Only its shape varies."""
    fill = node.attributes.get("value")
    values = np.zeros((), np.float32) if fill is None else onnx.numpy_helper.to_array(fill).reshape(())
    values = node.constant(0) if node.operator == "Expand" else values
    return FromSizes(
        np.broadcast_to(values, np.broadcast_shapes(values.shape, shape.array.tolist())), np.zeros((), bool)
    )


def folded(node: Node, proto: onnx.NodeProto) -> Sequence[Result]:
    """The results of a node whose inputs are all constants."""
    if node.operator in ("Expand", "ConstantOfShape") and isinstance(shape := node.inputs[-1], FromSizes):
        return [_filling(node, shape)]
    feeds = {name: node.constant(at, may_vary=True) for at, name in enumerate(proto.input) if name}
    inputs, outputs = (
        [onnx.helper.make_empty_tensor_value_info(name) for name in names] for names in (feeds, proto.output)
    )
    evaluator = ReferenceEvaluator(onnx.helper.make_graph([proto], "", inputs, outputs), opsets={"": node.opset})
    arrays = [np.asarray(each) for each in evaluator.run(None, feeds)]
    match [each for each in node.inputs if isinstance(each, FromSizes)]:
        case []:
            return arrays
        case some if node.operator == "Concat" and all(each.varying.any() for each in some):
            parts = zip(proto.input, node.inputs, strict=True)
            masks = {name: getattr(each, "varying", np.zeros(feeds[name].shape, bool)) for name, each in parts}
            (varying,) = evaluator.run(None, masks)
            return [marked(arrays[0], np.asarray(varying))]
        case [first] if first.varying.any() and first is node.inputs[0] and node.operator in _SELECTING.split():
            (varying,) = evaluator.run(None, feeds | {proto.input[0]: first.varying})
            return [marked(arrays[0], np.asarray(varying))]
    return [marked(each, np.ones(each.shape, bool)) for each in arrays]
