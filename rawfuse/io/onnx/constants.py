"""A graph's constants, and the nodes that compute more of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from rawfuse.io.onnx.arithmetic import FUNCTIONS, as_written
from rawfuse.io.onnx.nodes import FromSizes, Node, Result

# What exporters compute shapes and weights with. None of these loops or draws at random.
_SELECTING = "Gather Slice Squeeze Unsqueeze Reshape Identity"
_BUILDING = "Constant ConstantOfShape Shape Range Concat Split Transpose Expand Tile Flatten Cast CastLike"
_COMPUTING = "Mod MatMul ReduceProd ReduceL2 Clip Sigmoid Softplus Tanh DequantizeLinear"
FOLDED = {*FUNCTIONS, *_SELECTING.split(), *_BUILDING.split(), *_COMPUTING.split()}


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


def folded(node: Node, proto: onnx.NodeProto) -> Sequence[Result]:
    """The results of a node whose inputs are all constants."""
    feeds = {name: node.constant(at, may_vary=True) for at, name in enumerate(proto.input) if name}
    inputs, outputs = (
        [onnx.helper.make_empty_tensor_value_info(name) for name in names] for names in (feeds, proto.output)
    )
    evaluator = ReferenceEvaluator(onnx.helper.make_graph([proto], "", inputs, outputs), opsets={"": node.opset})
    arrays = [np.asarray(each) for each in evaluator.run(None, feeds)]
    match [each for each in node.inputs if isinstance(each, FromSizes)]:
        case []:
            return arrays
        case [first] if first is node.inputs[0] and node.operator in _SELECTING.split():
            (varying,) = evaluator.run(None, feeds | {proto.input[0]: first.varying})
            return [marked(arrays[0], np.asarray(varying))]
    return [marked(each, np.ones(each.shape, bool)) for each in arrays]
