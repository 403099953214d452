"""Every shape of tile gives the same result, in every precision."""

import numpy as np
import pytest

import rawfuse as rf
from tests.gpu.helpers import assert_matches, normal, run
from tests.models import linear, randomised
from tests.tilings import KINDS, SHAPE, TAILS, force


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", TAILS)
def test_tail(monkeypatch, name, kind):
    force(monkeypatch, kind)
    model = randomised(rf.Sequential(*TAILS[name]()))
    for dtype, precision in [(np.float32, "float32"), (np.float32, "tf32"), (np.float16, "float32")]:
        assert_matches(model, normal(*SHAPE).astype(dtype), precision)


@pytest.mark.parametrize("kind", KINDS)
def test_repairs(monkeypatch, kind):
    force(monkeypatch, kind)
    x = 1 + np.abs(normal(*SHAPE))
    x[np.random.default_rng(1).random(SHAPE) < np.linspace(0, 0.1, SHAPE[1])] *= 1e-12
    np.testing.assert_allclose(run(linear(np.eye(SHAPE[1])), x), x, rtol=1e-5)
    np.testing.assert_allclose(run(linear(np.eye(SHAPE[1])), x, "tf32"), x, rtol=1.5e-3)
