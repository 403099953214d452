"""Models among other tools: DLPack, pickle, dask, and Python's own protocols."""

import pickle
from importlib.resources import files

import numpy as np
import pytest

import rawfuse as rf
from tests import every_layer
from tests.cluster import assert_maps_blocks
from tests.producers import ByDlpack


def test_a_host_array_by_dlpack_runs_on_the_host():
    model, x = rf.Linear(3, 2), np.float32([[1, 2, 3]])
    np.testing.assert_array_equal(model(ByDlpack(x)), model(x), strict=True)
    np.testing.assert_array_equal(model.reference(ByDlpack(x)), model.reference(x))
    assert "on the host" in model.explain(ByDlpack(x))
    model.bias = ByDlpack(x[0, :2])
    x[:] = 0
    assert model.bias.tolist() == [1, 2]


def test_a_bfloat16_tensor_that_wants_gradients_can_be_a_weight():
    class LikePyTorch(ByDlpack):
        dtype, requires_grad = "torch.bfloat16", True

        def detach(self):
            return self

        def float(self):
            return self._array

    layer = rf.Bias(2)
    layer.bias = LikePyTorch(np.float32([1.5, -3]))
    assert (layer.bias.dtype.name, layer.bias.tolist()) == ("bfloat16", [1.5, -3])


def test_a_pickle_goes_on_where_the_model_was():
    model = every_layer.build()
    twin = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(twin(every_layer.INPUT), model(every_layer.INPUT))
    np.testing.assert_equal(twin.state_dict(), model.state_dict())


def test_dask_maps_a_model_over_blocks():
    assert_maps_blocks(np)


def test_indexing_and_slicing_share_the_layers():
    first, inner, last = rf.Linear(2, 3), rf.Residual({"act": rf.Tanh()}), rf.Linear(3, 1)
    model = rf.Sequential(first, inner, last).eval()
    assert (len(model), list(model), model[-1], model["1"], model[np.int64(0)]) == (
        3,
        [first, inner, last],
        last,
        inner,
        first,
    )
    assert model[1]["act"] is inner[0]
    assert (list(model[1:].state_dict()), model[1:].training, list(model[::-2])) == (
        ["2.weight", "2.bias"],
        False,
        [last, first],
    )
    np.testing.assert_array_equal(model[1:](model[:1](np.ones(2))), model(np.ones(2)))
    assert ("act" in inner, first in model, first in inner) == (True, True, False)
    with pytest.raises(AttributeError, match="layers of a Residual are fixed"):
        inner.act = rf.ReLU()
    with pytest.raises(IndexError, match="has 3 layers, so none at -4"):
        model[-4]
    with pytest.raises(TypeError, match="only a Sequential can be sliced"):
        inner[:1]


def test_a_long_repr_has_a_line_for_each_layer_and_builds_the_model():
    block = rf.Residual(rf.LayerNorm(256, eps=1e-6), rf.Linear(256, 1024), rf.GELU("tanh"), rf.Linear(1024, 256))
    model = rf.Sequential({"blocks": rf.Sequential(block, rf.Residual(rf.ReLU())), "head": rf.Linear(256, 1, False)})
    expected = """\
Sequential({
    'blocks': Sequential(
        Residual(  # 0
            LayerNorm((256,), eps=1e-06),  # 0
            Linear(256, 1024),  # 1
            GELU(approximate='tanh'),  # 2
            Linear(1024, 256),  # 3
        ),
        Residual(ReLU()),  # 1
    ),
    'head': Linear(256, 1, bias=False),
})"""
    assert repr(model) == repr(eval(expected, vars(rf).copy())) == expected


def test_the_package_is_marked_as_typed():
    assert files("rawfuse").joinpath("py.typed").is_file()
