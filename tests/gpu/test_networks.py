"""Whole networks in one kernel. test_product.py holds their products to the promise on ranges."""

import ml_dtypes
import numpy as np
import pytest

import rawfuse as rf
from tests.gpu.helpers import assert_matches, normal, relative_error, run
from tests.models import linear, randomised
from tests.networks import KINDS, NETWORKS, build, mlp

both_kernels = pytest.mark.parametrize("path", ["tall", "short"], indirect=True)


@pytest.mark.parametrize("path", ["native", *KINDS], indirect=True)
@pytest.mark.parametrize("name", NETWORKS)
def test_network_matches_its_reference(path, name):
    model, shape = build(name)
    assert_matches(model, normal(*shape))


@both_kernels
@pytest.mark.parametrize("name", ["airfoil", "small groups", "widest", "blocks", "gated pair", "pooled", "wide input"])
def test_other_precisions(path, name):
    model, shape = build(name)
    assert_matches(model, normal(*shape), "tf32")
    for dtype in (np.float16, ml_dtypes.bfloat16):
        assert_matches(model, normal(*shape).astype(dtype))


@pytest.mark.parametrize("sizes", [(1, 2, 7, 9, 17), (100, 129, 1000, 2049), (8449, 30_001, 100_000)])
def test_any_batch_size_after_any_other(sizes):
    model = build("blocks")[0]
    for rows in (*sizes[::-1], *sizes):
        assert_matches(model, normal(rows, 30))


def test_a_large_batch_still_runs_after_a_smaller_one_with_less_shared_memory():
    model = build("airfoil")[0]
    for rows in (50_000, 25_000, 17_000, 8192, 50_000):
        assert_matches(model, normal(rows, 25))


@pytest.mark.parametrize("rows", [1, 40, 700])
def test_widths_beyond_the_tall_kernel(rows):
    model = randomised(rf.Sequential(*mlp([784, 512, 1001, 300, 10], rf.LayerNorm, lambda _: rf.GELU())))
    assert_matches(model, normal(rows, 784))


@both_kernels
def test_views_give_what_copies_do(cp, path):
    model, whole = build("small groups")[0], cp.asarray(normal(200, 200))
    for x in (whole[:64].T, whole[3:, 5:69], whole[::-2, :128:2], whole.ravel()[1:6401].reshape(100, 64)):
        np.testing.assert_array_equal(run(model, x), run(model, cp.ascontiguousarray(x)))


@both_kernels
def test_dropout_inside_draws_the_masks_that_the_host_does(path):
    assert_matches(rf.Sequential(*mlp([20, 70, 70, 5], lambda _: rf.Dropout(0.3, seed=2))), normal(300, 20))


@both_kernels
@pytest.mark.parametrize("name", ["airfoil", "small groups", "blocks", "no biases", "gated pair"])
def test_a_row_that_is_not_finite_spoils_no_other(path, name):
    model, shape = build(name)
    x = normal(*shape)
    clean = run(model, x)
    x[3, 5], x[70, 0], x[71, -1], x[-1, :2] = np.inf, np.nan, -np.inf, (np.inf, -np.inf)
    y, spoilt = run(model, x), [3, 70, 71, -1]
    np.testing.assert_allclose(y[spoilt], model.reference(x)[spoilt], rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(np.delete(y, spoilt, 0), np.delete(clean, spoilt, 0))


@pytest.mark.parametrize("path", ["tall", "tall, fewest rows", "short"], indirect=True)
@pytest.mark.parametrize("width", [64, 129, 255])
@pytest.mark.parametrize("share", [0.003, 0.5])
def test_wide_rows_pass_whole_through_identities_that_overwrite_them(path, width, share):
    x = normal(300, width)
    x[np.random.default_rng(1).random(x.shape) < share] *= 1e-12
    flip = np.eye(width)[::-1]
    model = rf.Sequential(linear(flip), linear(flip, np.zeros(width)), rf.Residual(linear(np.eye(width))), linear(flip))
    np.testing.assert_allclose(run(model, x), 2 * x[:, ::-1], rtol=1e-5)


@pytest.mark.parametrize("path", ["tall", "short", "steps", "whole", "raw"], indirect=True)
@pytest.mark.parametrize("width", [16, 32, 48, 64, 80, 96, 128, 256, 512])
@pytest.mark.parametrize("depth", [4, 8, 16])
def test_error_down_a_deep_network_is_of_float32_size(cp, path, width, depth):
    """With no bias or norm, nothing makes up for what the tensor cores truncate."""
    weights = [normal(width, width, seed=seed) * np.float32((2 / width) ** 0.5) for seed in range(1, depth + 1)]
    model = rf.Sequential(*(layer for weight in weights for layer in (linear(weight), rf.ReLU())))
    x = normal(2000, width)
    exact, theirs = model.reference(x), cp.asarray(x)
    for weight in weights:
        theirs = cp.maximum(theirs @ cp.asarray(weight).T, 0)
    assert relative_error(run(model, x), exact) <= max(5e-7, 2 * relative_error(theirs.get(), exact))


@pytest.mark.parametrize("path", ["tall", "short", "steps"], indirect=True)
@pytest.mark.parametrize("width", [16, 40, 100])
def test_whole_numbers_come_out_exactly(path, width):
    generator = np.random.default_rng(0)
    x, weight = generator.integers(-100_000, 100_000, (300, width)), generator.integers(-1, 2, (width, width))
    np.testing.assert_array_equal(run(linear(weight), x.astype(np.float32)), x @ weight.T)


@both_kernels
def test_same_input_gives_the_same_bits(path):
    model, x = build("blocks")[0], normal(5000, 30)
    first = run(model, x)
    for _ in range(10):
        np.testing.assert_array_equal(run(model, x), first)
