"""The onnx package's own cases, for every graph of operators that we take."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import rawfuse as rf
from rawfuse.io.onnx.constants import FOLDED
from rawfuse.io.onnx.operators import OPERATORS
from rawfuse.layers.arrays import is_floating


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def is_ours(case):
    inputs, operators = case.data_sets[0][0], {node.op_type for node in case.model.graph.node}
    on_floats = inputs and isinstance(x := as_array(inputs[0]), np.ndarray) and is_floating(x.dtype) and x.itemsize > 1
    return on_floats and operators & OPERATORS.keys() and operators <= OPERATORS.keys() | FOLDED


with warnings.catch_warnings(action="ignore"):
    CASES = [case for case in collect_testcases(None) if is_ours(case)]


def frozen(case):
    """With every input but the first as a weight, and only the first output."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port, value in zip(model.graph.input[1:], case.data_sets[0][0][1:], strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(as_array(value)), port.name))
    del model.graph.input[1:], model.graph.output[1:]
    return model


def check(model, case):
    x, expected = (as_array(each[0]) for each in case.data_sets[0])
    y = model(x)
    assert y.shape == expected.shape
    coarse = min(x.itemsize, expected.itemsize) == 2
    np.testing.assert_allclose(
        y.astype(float), expected.astype(float), 1e-2 if coarse else case.rtol, 1e-2 if coarse else 2e-6
    )


def test_each_case_gives_its_stored_output_or_is_refused_by_name():
    ran = []
    for case in CASES:
        try:
            model = rf.from_onnx(frozen(case))
        except ValueError as error:
            refusal = str(error)
        else:
            check(model, case)
            ran.append(case)
            continue
        assert any(f"cannot import {node.op_type} node" in refusal for node in case.model.graph.node), case.name
    assert len(ran) >= 500  # with onnx 1.24
