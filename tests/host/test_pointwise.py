"""`Pointwise` repeats what the user's function does, or refuses it when built."""

import math
import pickle

import numpy as np
import pytest

import rawfuse as rf
from tests.functions import FUNCTIONS, SAMPLES


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gives_what_the_function_does(name):
    with np.errstate(all="ignore"):
        expected = np.broadcast_to(FUNCTIONS[name](SAMPLES), SAMPLES.shape)
    np.testing.assert_allclose(rf.Pointwise(FUNCTIONS[name])(SAMPLES), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (np.cumsum, "numpy.cumsum"),
        (np.spacing, "numpy.spacing"),
        (np.add.accumulate, "numpy.add.accumulate"),
        (np.frompyfunc(abs, 1, 1), "abs .vectorized."),
        (np.asarray, "conversion to an array"),
        (math.exp, "math module"),
        (lambda x: x @ x, "numpy.matmul"),
        (lambda x: x & x, "numpy.bitwise_and"),
        (lambda x: x - x.mean(), "attribute mean"),
        (lambda x: x[0], "indexing"),
        (lambda x: x if x > 0 else 0, "if, and, or"),
        (lambda x: x * np.ones(3), "type ndarray"),
        (lambda x: x + 1j, "type complex"),
        (lambda x: np.exp(x, where=x > 0), "where argument of numpy.exp"),
        (lambda x: None, "type NoneType"),
        (lambda x: "x); boom(", "type str"),
    ],
)
def test_unsupported_operation_is_named(function, named):
    with pytest.raises(TypeError, match=f"Pointwise does not support .*{named}"):
        rf.Pointwise(function)


def test_an_endless_function_is_refused():
    def endless(x):
        while True:
            x = x + 1

    with pytest.raises(ValueError, match="at most 256 operations"):
        rf.Pointwise(endless)


def test_traced_once_and_pickled_as_data():
    factors = [2]
    layer = rf.Pointwise(lambda x: x * factors.pop())
    assert pickle.loads(pickle.dumps(layer))(np.ones(1)) == layer(np.ones(1)) == 2


def test_names_and_constants_stay_out_of_the_source():
    def source(constant):
        def boom(x):
            return x * constant

        return rf.Pointwise(boom).explain((4,), arch="sm_90a", source=True).partition("// ----")[2]

    assert source(2.5) == source(math.inf)
    assert "boom" not in source(2.5)
