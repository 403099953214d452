"""Parameters as values, modes, and state dicts."""

import copy
import pickle

import numpy as np
import pytest

import rawfuse as rf


def network():
    return rf.Sequential(rf.Linear(3, 4), rf.Residual(rf.SiLU(), rf.BatchNorm(4)), rf.GroupNorm(2, 4), rf.Bias(4))


def test_keys_and_starting_values_are_pytorchs():
    state = network().state_dict()
    assert {key: value.tolist() for key, value in state.items() if not key.startswith("0.")} == {
        "1.1.weight": [1] * 4,
        "1.1.bias": [0] * 4,
        "1.1.running_mean": [0] * 4,
        "1.1.running_var": [1] * 4,
        "1.1.num_batches_tracked": 0,
        "2.weight": [1] * 4,
        "2.bias": [0] * 4,
        "3.bias": [0] * 4,
    }
    assert (state["0.weight"].shape, state["0.weight"].dtype) == ((4, 3), np.float32)
    assert state["1.1.num_batches_tracked"].dtype == np.int64


def test_linear_starts_uniform_and_follows_numpys_seed():
    np.random.seed(3)
    weight = rf.Linear(400, 500).weight
    np.testing.assert_allclose([weight.min(), weight.max(), weight.std()], [-0.05, 0.05, 0.05 / 3**0.5], rtol=0.01)
    np.random.seed(3)
    np.testing.assert_array_equal(rf.Linear(400, 500).weight, weight)


def test_named_children():
    model = rf.Sequential({"fc": rf.Linear(2, 2, bias=False), "norm": rf.GroupNorm(1, 2, affine=False)})
    assert list(model.state_dict()) == ["fc.weight"]
    assert model.children["fc"].bias is None
    assert repr(model) == "Sequential({'fc': Linear(2, 2, bias=False), 'norm': GroupNorm(1, 2, affine=False)})"


def test_assignment_copies_and_editing_raises():
    layer, weight = rf.Linear(2, 2, bias=False), np.eye(2)
    layer.weight = weight
    weight[...] = 5
    assert layer(np.float32([1, 2])).tolist() == [1, 2]
    for held in (layer.weight, layer.state_dict()["weight"], pickle.loads(pickle.dumps(layer)).weight):
        with pytest.raises(ValueError, match="read-only"):
            held[...] = 0
    with pytest.raises(ValueError, match="WRITEABLE"):
        layer.weight.flags.writeable = True


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_has_its_own_parameters(duplicate):
    layer = rf.Bias(1)
    duplicate(layer).bias = [1.0]
    assert layer.bias == 0


def test_loading_keeps_values_and_dtypes():
    state = {key: value.astype(np.float64 if value.ndim else np.int32) for key, value in network().state_dict().items()}
    model = network()
    model.load_state_dict(state)
    for key, value in model.state_dict().items():
        np.testing.assert_array_equal(value, state[key], strict=True)


def test_a_failed_load_lists_every_problem_and_changes_nothing():
    model = network()
    before, state = model.state_dict(), network().state_dict()
    state |= {"0.weight": state["0.weight"].T, "extra": np.ones(1), "2.bias": np.ones(4, np.int8)}
    del state["3.bias"]
    with pytest.raises(ValueError, match="does not fit") as raised:
        model.load_state_dict(state)
    assert [line.strip() for line in str(raised.value).splitlines()[1:]] == [
        "3.bias is missing",
        "extra is unexpected",
        "0.weight wants shape (4, 3), got (3, 4); transpose it",
        "2.bias wants floating-point values of 16 to 64 bits, got int8",
    ]
    np.testing.assert_equal(model.state_dict(), before)


def test_modes_reach_every_layer():
    model = network()
    assert all(layer.training for _, layer in model.walk())
    assert model.eval() is model
    assert not any(layer.training for _, layer in model.walk())
    assert all(layer.training for _, layer in model.train().walk())
