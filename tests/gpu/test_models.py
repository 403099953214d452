"""Every kernel against the reference."""

import copy

import numpy as np
import pytest

import rawfuse as rf
from tests.functions import ACTIVATIONS, FUNCTIONS, SAMPLES
from tests.gpu.helpers import assert_matches, input_for, normal, run
from tests.known_values import KNOWN
from tests.models import MODELS, PRODUCTS, build, randomised

pytestmark = pytest.mark.usefixtures("path")


@pytest.mark.parametrize("name", MODELS)
def test_model_matches_its_reference(name):
    model, x = build(name)[0], input_for(name)
    on_host = copy.deepcopy(model)
    assert_matches(model, x)
    on_host(x.get())
    for key, value in on_host.state_dict().items():
        np.testing.assert_allclose(model.state_dict()[key], value, rtol=1e-5, atol=1e-6, err_msg=key)


@pytest.mark.parametrize("path", ["raw", "steps", "tall", "short"], indirect=True)
@pytest.mark.parametrize("name", PRODUCTS)
def test_small_product_on_another_kernel(name):
    assert_matches(build(name)[0], input_for(name))


@pytest.mark.parametrize("path", ["native", "whole", "cublas", "tall", "short"], indirect=True)
@pytest.mark.parametrize("name", KNOWN)
def test_known_value(name):
    model, x, expected = KNOWN[name]
    np.testing.assert_allclose(run(model(), np.array(x, np.float32)), expected, rtol=2e-6)


@pytest.mark.parametrize(
    "name",
    ["groups of 64", "batch moments", "several blocks", "batch of images", "long rows", "tall slabs", "few columns"],
)
def test_same_input_gives_the_same_bits(name):
    model, shape = build(name)
    first = run(model, normal(*shape))
    for _ in range(5):
        np.testing.assert_array_equal(run(model, normal(*shape)), first)


@pytest.mark.parametrize(
    "name", ["batch moments", "grown minimum", "skip round two", "a block", "middle axis", "best of ten"]
)
def test_empty_batch_changes_nothing(name):
    model, shape = build(name)
    before, x = model.state_dict(), np.empty((0, *shape[1:]), np.float32)
    np.testing.assert_array_equal(run(model, x), model(x), strict=True)
    np.testing.assert_equal(model.state_dict(), before)


VIEWS = {
    "transposed": lambda a: a[:48, :60].T,
    "sliced": lambda a: a[3:63, 5:53],
    "cropped": lambda a: a[3:63, 8:56],
    "stepped": lambda a: a[::2, ::2][:60, :48],
    "flipped": lambda a: a[:60, :48][::-1, ::-1],
    "misaligned": lambda a: a.ravel()[1 : 1 + 60 * 48].reshape(60, 48),
    "broadcast": lambda a: np.broadcast_to(a[:60, :1], (60, 48)),
}


@pytest.mark.parametrize("view", VIEWS)
def test_view_gives_what_a_copy_does(cp, view):
    x = VIEWS[view](cp.asarray(normal(128, 128).astype(np.float16)))
    assert_matches(rf.Linear(48, 200), x)
    x = VIEWS[view](cp.asarray(normal(128, 128)))
    for layer in (rf.Residual(rf.Linear(48, 48)), rf.GroupNorm(3, 48), rf.BatchNorm(48), rf.Min(1), rf.Bias(48)):
        assert_matches(randomised(layer), x)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_of_the_users_own(name):
    layer = rf.Pointwise(FUNCTIONS[name])
    for dtype, tolerance in [(np.float32, 2e-6), (np.float64, 1e-14)]:
        x = SAMPLES.astype(dtype)
        np.testing.assert_allclose(run(layer, x), layer(x), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("layer", ACTIVATIONS, ids=repr)
def test_activation_over_its_whole_range(layer):
    sizes = np.concatenate([np.linspace(0, 12, 5001), np.logspace(-30, 38, 1000), [np.inf, np.nan]])
    for dtype, tolerance in [(np.float32, 1e-6), (np.float64, 1e-14)]:
        x = np.concatenate([sizes, -sizes]).astype(dtype)
        y, exact = run(layer, x), layer(x)
        floor = tolerance * np.fmin(np.abs(x), 1) / 4
        assert np.isclose(y, exact, rtol=tolerance, atol=floor, equal_nan=True).all()


@pytest.mark.parametrize("name", ["channels last", "groups, channels last", "batch, channels last"])
def test_channels_last_stays_so_and_out_may_have_either_order(cp, name):
    model, x = build(name)[0].eval(), input_for(name)
    y = model(x)
    assert y.strides == x.strides
    for out in (cp.empty_like(x), cp.empty(x.shape, x.dtype)):
        assert model(x, out=out) is out
        assert (out == y).all()
