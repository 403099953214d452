"""Statistics stay stable in every kernel that measures them."""

import numpy as np
import pytest

import rawfuse as rf
from tests.gpu.helpers import normal, run
from tests.models import linear, randomised

LENGTHS = [24, 1000, 9000, 30_000, 2_000_000, 40_000_000]  # one for each way of holding a group


def both_norms(length):
    """Norms over all of a (1, 1, length) input."""
    return [rf.GroupNorm(1, 1), rf.BatchNorm(1)] if length < 1e7 else [rf.GroupNorm(1, 1)]


@pytest.mark.parametrize("length", LENGTHS)
def test_constant_input_gives_exactly_the_bias(cp, length):
    for norm in map(randomised, both_norms(length)):
        for value in (11.1, 10000.1, -3e38):
            assert (run(norm, cp.full((1, 1, length), value, np.float32)) == norm.bias).all()


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("kind", ["large mean", "outlier", "huge", "two levels"])
def test_awkward_values(length, kind):
    x = normal(1, 1, length)
    x = {"large mean": x + 1e4, "outlier": x, "huge": x * 1e30, "two levels": np.sign(x) * np.float32(0.7)}[kind]
    if kind == "outlier":
        x[0, 0, 0] = 1e5
    for norm in both_norms(length):
        np.testing.assert_allclose(run(norm, x), norm.reference(x), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("length", LENGTHS[:-1])
def test_nan_spoils_only_its_own_group(length):
    x = normal(3, 1, length)
    x[1, 0, -1] = np.nan
    np.testing.assert_array_equal(np.isnan(run(rf.GroupNorm(1, 1), x)).mean(axis=(1, 2)), [0, 1, 0])


@pytest.mark.usefixtures("path")
def test_constant_product_gives_exactly_the_bias():
    for norm in map(randomised, [rf.GroupNorm(10, 300), rf.BatchNorm(300)]):
        model = rf.Sequential(linear(np.zeros((300, 8)), np.full(300, 10000.1)), norm)
        assert (run(model, normal(333, 8)) == norm.bias).all()


def test_running_statistics():
    norm = rf.BatchNorm(1)
    run(norm, np.float32([[1], [2], [3], [4]]))
    np.testing.assert_allclose([*norm.running_mean, *norm.running_var], [0.25, 1.066667], rtol=1e-6)


def test_plain_average_across_the_device_and_the_host():
    norm = rf.BatchNorm(1, eps=0.0, momentum=None)
    run(norm, np.float32([[0], [2]]))
    run(norm, np.float32([[4], [8]]))
    assert (norm.running_mean, norm.running_var, norm.num_batches_tracked) == (3.5, 5, 2)
    norm(np.float32([[-2], [0]]))
    run(norm, np.float32([[1], [3]]))
    assert (norm.running_mean, norm.running_var, norm.num_batches_tracked) == (2, 3.5, 4)
    np.testing.assert_allclose(run(norm.eval(), np.float32([[9]])), [[7 / 3.5**0.5]], rtol=1e-6)
