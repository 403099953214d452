"""The NumPy path against values worked out by hand."""

import math

import numpy as np
import pytest

import rawfuse as rf
from rawfuse.layers.erfc import erfc
from tests.known_values import KNOWN
from tests.models import MODELS, build, linear


@pytest.mark.parametrize("name", KNOWN)
def test_known_value(name):
    model, x, expected = KNOWN[name]
    np.testing.assert_allclose(model()(np.array(x, np.float32)), expected, rtol=2e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_call_keeps_the_dtype_and_the_reference_is_float64(dtype):
    x = np.array([1, 2], dtype)
    np.testing.assert_array_equal(rf.Divide(3)(x), np.array([1 / 3, 2 / 3], dtype), strict=True)
    np.testing.assert_array_equal(rf.Divide(3).reference(x), np.array([1 / 3, 2 / 3]), strict=True)


def test_erfc_keeps_every_digit_into_the_far_tail():
    ends = [0, 1e-300, 1e300, -1e300, np.inf, -np.inf, np.nan]
    x = np.concatenate([np.random.default_rng(0).uniform(-30, 30, 200_000), ends])
    np.testing.assert_allclose(erfc(x), [math.erfc(each) for each in x], rtol=2e-15, atol=2e-323)


def test_a_result_is_never_the_input_unless_asked():
    x = np.array([2.0, 4.0])
    assert not np.shares_memory(rf.Sequential()(x), x)
    assert rf.Divide(2)(x, out=x) is x
    assert x.tolist() == [1, 2]


def test_training_updates_running_statistics_and_the_reference_does_not():
    norm, x = rf.BatchNorm(1), np.float32([[1], [2], [3], [4]])
    norm.reference(x)
    assert (norm.running_mean, norm.running_var, norm.num_batches_tracked) == (0, 1, 0)
    norm(x)
    np.testing.assert_allclose([*norm.running_mean, *norm.running_var], [0.25, 1.066667], rtol=1e-6)
    norm.eval()(x)
    assert norm.num_batches_tracked == 1


def test_without_running_statistics_eval_measures_the_batch():
    norm = rf.BatchNorm(1, eps=0.0, track_running_stats=False).eval()
    assert norm(np.float32([[3], [7]])).tolist() == [[-1], [1]]
    assert norm.running_mean is None


def test_instances_move_running_statistics_by_their_average():
    norm = rf.InstanceNorm(1, eps=0.0, track_running_stats=True)
    assert norm(np.float32([[[0, 2]], [[4, 8]]])).tolist() == [[[-1, 1]], [[-1, 1]]]
    np.testing.assert_allclose([*norm.running_mean, *norm.running_var, norm.num_batches_tracked], [0.35, 1.4, 0])
    np.testing.assert_allclose(norm.eval()(np.float32([[[1.35]]])), [[[1.4**-0.5]]], rtol=1e-6)


def test_the_inputs_dtype_rounds_weights_and_sets_the_default_eps():
    assert linear([[1 + 2**-12]]).reference(np.ones(1, np.float16)) == 1
    results = [
        rf.RMSNorm(1).reference(np.full(1, 2.0**-14, dtype))[0] for dtype in (np.float16, np.float32, np.float64)
    ]
    np.testing.assert_allclose(results, [33**-0.5, 33**-0.5, 1], rtol=1e-7)


def test_indices_are_int64_and_channels_last_stays_so():
    x = np.ones((2, 5, 4, 3), np.float32).transpose(0, 3, 1, 2)
    assert rf.GroupNorm(1, 3)(x).strides == x.strides
    assert rf.ArgMax(1)(x).dtype == rf.Sequential(rf.ReLU(), rf.ArgMin(None)).reference(x).dtype == np.int64


def test_an_empty_batch_changes_nothing():
    model, shape = build("group then batch")
    before = model.state_dict()
    assert model(np.empty((0, *shape[1:]), np.float32)).shape == (0, 9)
    np.testing.assert_equal(model.state_dict(), before)


@pytest.mark.parametrize("name", [name for name, (shape, _) in MODELS.items() if np.prod(shape) < 1e6])
def test_output_shape_is_the_shape_that_numpy_gives(name):
    model, shape = build(name)
    assert np.shape(model.reference(np.ones(shape))) == model.output_shape(shape)
