"""What is past a limit is refused before any work, and the work up to it grows linearly."""

import cProfile
import pickle

import numpy as np
import pytest

import rawfuse as rf
from rawfuse.kernels import assemble
from rawfuse.layers.limits import DEEPEST_NESTING, MOST_AXES, MOST_LAYERS
from rawfuse.plan import plan, typical_target
from tests.networks import block

HOPPER = typical_target("sm_90a")


def python_calls(action):
    """A measure of work that no other load on the machine disturbs."""
    with cProfile.Profile() as profile:
        action()
    return sum(entry.callcount for entry in profile.getstats())


def nested(depth, container):
    model = rf.Linear(4, 4)
    for _ in range(depth):
        model = container(model)
    return model


def doubled(times):
    """Few objects, but 2 ** times uses of a layer."""
    return nested(times, lambda model: rf.Sequential(model, model))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: rf.ReLU()(np.ones((1,) * 17)), "the input of ReLU may have at most 16 axes, got 17"),
        (lambda: rf.ReLU().explain((2,) * 10**6, arch="sm_80"), "shape may have at most 16 axes, got 1000000"),
        (lambda: rf.Bias((2,) * 60), "shape may have at most 16 axes"),
        (lambda: rf.Sum(tuple(range(17))), "axis may have at most 16 axes"),
        (lambda: nested(10**6, rf.Residual), "nested at most 32 deep, and this Residual would be 33"),
        (
            lambda: rf.Sequential(*[rf.ReLU()] * 10**6),
            "at most 10,000 layers, and this Sequential would have 1,000,001",
        ),
        (lambda: doubled(30), "at most 10,000 layers, and this Sequential would have 16,383"),
    ],
)
def test_past_a_limit(action, message):
    def refuse():
        with pytest.raises(ValueError, match=message):
            action()

    refuse()
    assert python_calls(refuse) < 10_000


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (lambda: rf.Sequential(rf.Bias((2, 1) * 8), rf.Softmax(tuple(range(0, 16, 3)))), (2,) * MOST_AXES),
        (lambda: nested(DEEPEST_NESTING, rf.Residual), (3, 4)),
        (lambda: nested(DEEPEST_NESTING, lambda model: rf.Gated(rf.Tanh(), model)), (3, 4)),
        (lambda: rf.Sequential(*[rf.Tanh()] * (MOST_LAYERS - 1)), (3, 4)),
    ],
)
def test_at_a_limit(model, shape):
    model = pickle.loads(pickle.dumps(model()))
    assert np.isfinite(model.reference(np.ones(shape))).all()
    assert "__global__" in model.explain(shape, arch="sm_90a", source=True)


REPEATED = {
    "blocks on few rows": (lambda: [block(64, 128)], (10, 64)),
    "blocks on many rows": (lambda: [block(64, 128)], (100_000, 64)),
    "wide": (lambda: [rf.Linear(1100, 8), rf.BatchNorm(8), rf.ReLU(), rf.Linear(8, 1100), rf.Dropout()], (500, 1100)),
    "norms": (lambda: [rf.GroupNorm(2, 8), rf.SiLU(), rf.BatchNorm(8), rf.Bias(9), rf.Softmax()], (4, 8, 9)),
    "formulas": (lambda: [rf.Bias(9), rf.Residual(rf.Tanh()), rf.Multiply(0.5), rf.GELU()], (4, 9)),
}


@pytest.mark.parametrize("name", REPEATED)
def test_planning_and_compiling_1000_layers_grows_linearly(name):
    five_layers, shape = REPEATED[name]

    def cost(layers):
        model, sources = rf.Sequential(*(each for _ in range(layers // 5) for each in five_layers())), set()
        calls = python_calls(
            lambda: sources.update(assemble(each).source for each in plan(model, shape, HOPPER).kernels)
        )
        return calls, sum(map(len, sources))

    (calls, source), (more_calls, more_source) = cost(250), cost(1000)
    assert more_calls < 5 * calls  # where quadratic would be 16
    assert more_source <= 2 * source  # repeated layers share their kernels


def test_a_long_function_shares_its_kernel_with_few_others():
    def long(x):
        for _ in range(100):
            x = np.sin(x) + 1
        return x

    assert len(plan(rf.Sequential(*[rf.Pointwise(long)] * 6), (8,), HOPPER).kernels) == 6
