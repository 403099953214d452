"""Statistics stay stable in every kernel that measures them."""

import numpy as np
import pytest

import rawfuse as rf
from tests.gpu.helpers import normal, run
from tests.models import linear, randomised

LENGTHS = [3, 24, 1001, 9000, 30_001, 2_000_000, 40_000_000]  # one for each way of holding a group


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


@pytest.mark.parametrize("shape", [(50, 5), (50, 64), (300, 101), (20_000, 64), (9001, 35), (3_000_000, 8)])
def test_awkward_columns_side_by_side(shape):
    x = normal(*shape)
    x[:, 0], x[0, 1], x[-1, 4] = 10000.1, 1e5, np.nan
    x[:, 2:4] = x[:, 2:4] * np.float32([1e30, 1]) + np.float32([0, 1e4])
    norm = rf.BatchNorm(shape[1], track_running_stats=False)
    y = run(norm, x)
    np.testing.assert_allclose(y, norm.reference(x), rtol=1e-6, atol=1e-6)
    assert not y[:, 0].any()


@pytest.mark.parametrize("length", LENGTHS[:-1])
def test_halves_with_an_outlier_first_or_a_large_mean(length):
    x = normal(3, length)
    x[0, 0], x[1], x[2] = 3e4, x[1] + 500, 11.1
    x, norm = x.astype(np.float16), rf.LayerNorm(length)
    np.testing.assert_allclose(run(norm, x), norm.reference(x), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("length", LENGTHS[:-1])
@pytest.mark.parametrize("layer", [rf.Softmax, rf.LogSoftmax, rf.LogSumExp, rf.Mean, rf.Max, rf.ArgMin, rf.ArgMax])
def test_non_finite_values_and_ties_along_either_axis(layer, length):
    x = normal(8, length).round(1)
    x[0, -1], x[1, length // 2], x[2], x[3, :-1], x[4], x[5] = np.nan, np.inf, -np.inf, -np.inf, np.inf, 3e38
    x[6, 1:] = np.nan
    for axis, values in [(1, x), (0, x.T.copy())]:
        np.testing.assert_allclose(run(layer(axis), values), layer(axis)(values), rtol=2e-6, atol=1e-7)


def test_a_word_of_all_ones_is_nan_and_no_hang():
    x = np.full((2, 100_000), -1, np.int64).view(np.float64)
    assert all(np.isnan(run(layer, x)).all() for layer in (rf.LayerNorm(100_000), rf.Softmax()))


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


def test_plain_average_across_the_device_and_the_host():
    norm = rf.BatchNorm(1, eps=0.0, momentum=None)
    run(norm, np.float32([[0], [2]]))
    run(norm, np.float32([[4], [8]]))
    assert (norm.running_mean, norm.running_var, norm.num_batches_tracked) == (3.5, 5, 2)
    norm(np.float32([[-2], [0]]))
    run(norm, np.float32([[1], [3]]))
    assert (norm.running_mean, norm.running_var, norm.num_batches_tracked) == (2, 3.5, 4)
    np.testing.assert_allclose(run(norm.eval(), np.float32([[9]])), [[7 / 3.5**0.5]], rtol=1e-6)
