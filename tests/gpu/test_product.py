"""The product's promise: each output within a share of Σ|x||w| + |b|, whatever the scales, and IEEE's non-finites."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

import rawfuse as rf
from tests import paths
from tests.gpu.helpers import BOUNDS, normal, relative_error, run
from tests.models import linear

ROWS, COLS = 150, 200


def powers_of_ten(spread, *shape, seed):
    return (10 ** np.random.default_rng(seed).uniform(-spread, spread, shape)).astype(np.float32)


def assert_within_bound(x, weight, bias=None):
    x, weight = np.asarray(x, np.float32), np.asarray(weight, np.float32)
    model = linear(weight, bias)
    sizes = np.abs(x).astype(float) @ np.abs(weight).T + (0 if bias is None else np.abs(bias))
    exact = model.reference(x)
    # On the native path, the first rows alone are streamed.
    for rows, (precision, bound) in itertools.product((len(x), 16, 3), BOUNDS.items()):
        excess = np.abs(run(model, x[:rows], precision) - exact[:rows]) - bound * sizes[:rows]
        assert excess.max() <= np.finfo(np.float32).tiny  # subnormal results may flush


@pytest.fixture
def depth(request, path):
    """As much as the path's kernel takes at once."""
    return 244 if request.node.callspec.params["path"] == "tall" else 520


@pytest.mark.parametrize("path", paths.MAIN, indirect=True)
@pytest.mark.usefixtures("path")
class TestRanges:
    @pytest.mark.parametrize("spread", [3, 6, 15])
    def test_wide_values_everywhere(self, spread, depth):
        x, weight = normal(ROWS, depth, seed=1), normal(COLS, depth, seed=2)
        assert_within_bound(
            x * powers_of_ten(spread, *x.shape, seed=3), weight * powers_of_ten(spread, *weight.shape, seed=4)
        )

    @pytest.mark.parametrize("spread", [3, 4.5, 15])
    @pytest.mark.parametrize("depth", [332, 333, 232, 233])  # only aligned rows can be raw; others take narrower loads
    def test_wide_rows_through_an_identity(self, spread, depth):
        assert_within_bound(powers_of_ten(spread, ROWS, depth, seed=1), np.eye(depth))

    @pytest.mark.parametrize("depth", [332, 333, 232, 233])
    def test_a_few_small_values_through_an_identity(self, depth):
        x = normal(ROWS, depth)
        x[np.random.default_rng(1).random(x.shape) < 0.005] *= 1e-9
        assert_within_bound(x, np.eye(depth))

    def test_wide_rows_through_sparse_weights(self, depth):
        weight = normal(COLS, depth, seed=2) * (np.random.default_rng(3).random((COLS, depth)) < 0.01)
        assert_within_bound(normal(ROWS, depth) * powers_of_ten(6, ROWS, depth, seed=1), weight)

    @pytest.mark.parametrize("exponent", range(-40, -24, 3))
    def test_subnormal_halves_beside_ordinary_ones(self, exponent):
        # Powers of two split exactly, so only the tensor cores' adder loses any of them. The guard must cover that.
        x = np.where(np.arange(64) % 2, 2.0**exponent, 2.0**-20 * np.abs(normal(ROWS, 64)))
        weight = np.where(np.arange(64) % 2, 1, 2.0 ** (exponent + 20)) * np.abs(normal(COLS, 64, seed=1))
        x[:, 0], weight[:, 0], weight[0] = 1, 0, 1
        assert_within_bound(x, weight)

    @pytest.mark.parametrize("depth", [130, 132])
    def test_repairs_in_some_tiles_of_many(self, depth):
        x = normal(128 * 150, depth)
        x[np.random.default_rng(1).random(len(x)) < 0.01, 3] = 1e12
        assert_within_bound(x, np.eye(depth))

    @pytest.mark.parametrize("scale", [1e-30, 1e-14, 1e-9, 1e9, 1e14, 1e30])
    def test_stretches_of_a_row_on_different_scales(self, scale):
        assert_within_bound(normal(ROWS, 128) * np.repeat([scale, 1, 1e11, scale], 32), np.eye(128))

    @pytest.mark.parametrize("depth", [300, 250])
    def test_one_hot_through_a_blur(self, depth):
        at = np.arange(depth)
        assert_within_bound(np.eye(depth), np.exp(-((at[:, None] - at) ** 2) / 50).round(30))

    def test_scaled_features(self, depth):
        scales = powers_of_ten(12, depth, seed=3)
        x, weight = normal(ROWS, depth) * scales, normal(COLS, depth, seed=1) / scales
        assert relative_error(run(linear(weight), x), linear(weight).reference(x)) < 5e-7

    def test_dead_and_decayed_weights(self, depth):
        x, weight = normal(ROWS, depth), normal(COLS, depth, seed=1)
        weight[np.random.default_rng(2).random(weight.shape) < 0.9] *= 1e-14
        x[:, 7], weight[:, 7], weight[5], x[9] = 1.7e18, 0, 0, 0
        assert_within_bound(x, weight, normal(COLS, seed=3))

    @pytest.mark.parametrize(
        ("x_scale", "weight_scale"),
        [(1e30, 1e-30), (1e-30, 1e30), (1e-15, 1e-15), (1e17, 1e17), (5e37, 1e-30)],
    )
    def test_ends_of_the_range(self, x_scale, weight_scale, depth):
        assert_within_bound(normal(ROWS, depth) * x_scale, normal(COLS, depth, seed=1) * weight_scale)

    @pytest.mark.parametrize("depth", [3, 4])
    def test_the_smallest_normal_values(self, depth):
        assert_within_bound((1 + np.abs(normal(ROWS, depth))) * 2e-38, normal(COLS, depth, seed=1) * 1e30)

    def test_non_finite_values_land_where_ieee_puts_them(self, depth):
        x, weight = normal(ROWS, depth), normal(COLS, depth, seed=1)
        x[3, 5], x[140, -1], x[77, :2], x[20, 8] = np.inf, np.nan, (np.inf, -np.inf), 0
        x.view(np.uint32)[1, 9] = 0x7FFFFFFF  # the NaN that the GPU makes
        weight[199, 8], weight[60, -220], weight[4, 5] = -np.inf, np.nan, 0
        model = linear(weight, normal(COLS, seed=2))
        for rows in (x, x[[3, 140, 77, 20]], x[[3, 140, 77, 20, 0, 1]]):
            np.testing.assert_allclose(run(model, rows), model.reference(rows), rtol=1e-4, atol=1e-4)
            np.testing.assert_allclose(run(model, rows, "tf32"), model.reference(rows), atol=0.1)

    @pytest.mark.parametrize("share", [0.002, 0.5])
    def test_repairs_in_either_side_of_a_gated_pair(self, share):
        x = 1 + np.abs(normal(ROWS, 152))
        x[np.random.default_rng(1).random(x.shape) < share] *= 1e-12
        model = rf.Gated(linear(np.eye(152), np.zeros(152)), linear(np.eye(152)[::-1], np.zeros(152)))
        np.testing.assert_allclose(run(model, x), model.reference(x), rtol=2e-5)
        np.testing.assert_allclose(run(model, x, "tf32"), model.reference(x), rtol=3e-3)

    @pytest.mark.parametrize("share", [0.002, 0.5])
    def test_repairs_see_the_layers_before_and_feed_those_after(self, share):
        x = normal(ROWS, 256) * 1e-3
        x[np.random.default_rng(1).random(ROWS) < share, 0] = 1e12
        x[0, 0] = 1e12
        model = rf.Sequential(rf.Divide(1e-3), linear(np.eye(256)), rf.Hardtanh(-3.0, 3.0), rf.GroupNorm(8, 256))
        np.testing.assert_allclose(run(model, x), model.reference(x), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("path", ["native", "whole", "sliced", "raw"], indirect=True)
@pytest.mark.parametrize("value", [1.0, 0.7, 1234.567])
def test_long_flat_sum(path, value):
    depth = 150_528
    for rows, cols in [(2, 3), (9, 3), (1, 600)]:
        model, x = linear(np.full((cols, depth), 1 / depth)), np.full((rows, depth), value, np.float32)
        for precision, bound in BOUNDS.items():
            np.testing.assert_allclose(run(model, x, precision), value, rtol=bound)


@pytest.mark.parametrize("path", ["whole", "raw", "native", "tall", "short"], indirect=True)
@pytest.mark.parametrize("depth", [16, 100, 256, 300, 1024, 8192])
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("rows", [512, 16, 2])
def test_error_is_of_float32_size(cp, path, depth, positive, rows):
    x, weight = normal(rows, depth), normal(512, depth, seed=1)
    x, weight = (np.abs(x), np.abs(weight)) if positive else (x, weight)
    exact = linear(weight).reference(x)
    theirs = relative_error((cp.asarray(x) @ cp.asarray(weight).T).get(), exact)
    assert relative_error(run(linear(weight), x), exact) <= max(5e-7, 2 * theirs)


@pytest.mark.parametrize("path", ["whole", "raw"], indirect=True)
def test_small_terms_that_every_add_rounds_away(path):
    """After one large term, each of the others is just under half of what its sum can hold."""
    shares = 2.0 ** -np.linspace(24, 32, 200)
    x = np.ones((len(shares), 8192)) * shares[:, None]
    x[:, 0] = 1
    assert_within_bound(np.sqrt(x), np.sqrt(x))


@pytest.mark.parametrize("path", ["whole", "sliced", "raw"], indirect=True)
@pytest.mark.parametrize("depth", [65_536, 400_000])
def test_small_terms_that_every_level_of_sums_rounds_away(path, depth):
    x = np.empty((17, depth))
    for row, (stretch, flush) in enumerate(itertools.product([32, 64], [2048, 4096, 8192, 16384])):
        x[row:] = 0.999 * 2.0**-24 / flush
        x[row:, :flush] = 0.999 * 2.0**-24 / stretch
        x[row:, :stretch] = 0.999 * 2.0**-25
    x[:, 0] = 1
    assert_within_bound(x, np.ones((2, depth)))


def test_a_product_too_deep_for_the_levels_of_sums(needs_memory):
    needs_memory(8)
    depth = 2**23 + 4
    x = np.full((17, depth), 0.7, np.float32)
    np.testing.assert_allclose(run(linear(np.full((17, depth), 1 / depth, np.float32)), x), 0.7, rtol=BOUNDS["float32"])


def test_cublas_ignores_cupys_tf32_switch():
    script = """
import cupy as cp, numpy as np, rawfuse as rf
from rawfuse.plan import typical_target
from rawfuse.runtime import gpu
gpu.device_target = lambda device: typical_target("sm_80")
cp.ones((256, 256), "f") @ cp.ones((256, 256), "f")
layer, x = rf.Linear(32, 256, bias=False), cp.full((8192, 32), 1 + 2**-12, "f")
layer.weight = np.ones((256, 32), "f")
print("cuBLAS" in layer.explain(x), *cp.unique(layer(x)).tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"CUPY_TF32": "1"}, text=True)
    assert printed.strip() == "True 32.0078125"
