"""The same kernels in float64, float16 and bfloat16."""

import ml_dtypes
import numpy as np
import pytest

import rawfuse as rf
from tests.gpu.helpers import assert_matches, input_for, normal, relative_error, run
from tests.models import MODELS, PRODUCTS, build, linear, randomised

HALVES = [np.float16, ml_dtypes.bfloat16]


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_model_matches_its_reference(name, wide):
    dtype = np.float64 if wide else HALVES[list(MODELS).index(name) % 2]  # the halves differ only in conversion
    assert_matches(build(name)[0], input_for(name, dtype))


@pytest.mark.parametrize("path", ["cublas"], indirect=True)
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", list(PRODUCTS)[::4])
def test_halves_on_cublas(path, name, dtype):
    assert_matches(build(name)[0], input_for(name, dtype))


@pytest.mark.parametrize("name", PRODUCTS)
def test_tf32(name):
    model = build(name)[0]
    report = rf.check(model, input_for(name), precision="tf32")
    assert report, report


@pytest.mark.parametrize("path", ["whole", "cublas"], indirect=True)
def test_tf32_is_asked_for_call_by_call(path):
    model, x = rf.Linear(512, 512), np.random.default_rng(0).standard_normal((512, 512), np.float32)
    errors = [relative_error(run(model, x, each), model.reference(x)) for each in ("float32", "tf32", "float32")]
    assert errors[0] == errors[2] < 1e-6
    assert errors[1] < 3.3e-4


@pytest.mark.parametrize("dtype", HALVES)
def test_every_normal_half_passes_through_unchanged(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    y, x = run(rf.Multiply(1), x).astype(np.float32), x.astype(np.float32)
    kept = ~(np.abs(x) < np.finfo(np.float32).tiny)
    np.testing.assert_array_equal(y[kept], x[kept])


@pytest.mark.usefixtures("path")
def test_constant_half_product_gives_exactly_the_bias():
    norm = randomised(rf.BatchNorm(300))
    model = rf.Sequential(linear(np.zeros((300, 8)), np.full(300, 10000.1)), norm)
    assert (run(model, np.ones((333, 8), np.float16)) == norm.bias.astype(np.float16)).all()


def test_one_model_takes_every_dtype_in_turn():
    model = randomised(rf.Sequential(rf.BatchNorm(40), rf.Linear(40, 30), rf.LayerNorm(30)))
    model.load_state_dict({key: value * 1.1 if value.ndim else value for key, value in model.state_dict().items()})
    model.children["2"].weight = np.random.default_rng(0).standard_normal(30)
    x = np.random.default_rng(1).standard_normal((50, 40))
    for dtype in (np.float32, np.float64, *HALVES, np.float64):
        assert_matches(model.train(), x.astype(dtype))
        assert_matches(model.eval(), x.astype(dtype))
    assert model.children["0"].num_batches_tracked == 5


@pytest.mark.parametrize("path", ["native", "cublas"], indirect=True)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, *HALVES])
@pytest.mark.parametrize("view", ["dense", "transposed", "sliced", "transposed and sliced"])
@pytest.mark.parametrize(("depth", "cols"), [(120, 136), (33, 1), (1, 77), (7, 2000), (3075, 19)])
@pytest.mark.parametrize("after", [[], [rf.SiLU()], [rf.Max(0)]], ids=repr)
def test_a_linear_in_its_inputs_dtype_on_any_matrix(cp, path, dtype, view, depth, cols, after):
    layer, margin = rf.Linear(depth, cols), 3 * ("sliced" in view)
    layer.load_state_dict({key: value.astype(dtype) for key, value in layer.state_dict().items()})
    values = normal(9000 + margin, depth + margin).astype(dtype)
    x = cp.asarray(values.T.copy()).T if "transposed" in view else cp.asarray(values)
    assert_matches(rf.Sequential(layer, *after), x[margin:, margin:])


@pytest.mark.usefixtures("path")
def test_a_half_linear_does_not_round_what_the_next_layer_gets():
    layer = rf.Linear(100, 64)
    layer.weight, layer.bias = np.full((64, 100), 100, np.float16), np.ones(64, np.float16)
    assert (run(rf.Sequential(layer, rf.Subtract(1e6)), np.full((200_000, 100), 100, np.float16)) == 1).all()
