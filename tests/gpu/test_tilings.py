"""Every shape of tile gives the same result, in every precision."""

import numpy as np
import pytest

import rawfuse as rf
from rawfuse.plan.schedule.tiling import Tiling
from tests.gpu.helpers import BOUNDS, assert_matches, normal, run
from tests.models import linear, randomised
from tests.tilings import KINDS, SHAPE, TAILS, force


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", TAILS)
def test_tail(monkeypatch, name, kind):
    force(monkeypatch, kind)
    model = randomised(rf.Sequential(*TAILS[name]()))
    for dtype, precision in [(np.float32, "float32"), (np.float32, "tf32"), (np.float16, "float32")]:
        assert_matches(model, normal(*SHAPE).astype(dtype), precision)


@pytest.mark.parametrize("precision", ["float32", "tf32"])
@pytest.mark.parametrize("depth", [20, 333, 2500])
@pytest.mark.parametrize("kind", ["widest", "narrowest, last wave sliced"])
def test_rows_that_the_product_packs_itself(monkeypatch, kind, depth, precision):
    force(monkeypatch, kind)
    monkeypatch.setattr(Tiling, "hides_packing", lambda *_: True)
    weight, x = np.eye(depth)[np.arange(300) % depth], 1 + np.abs(normal(3001, depth))
    x[::97, 5] *= 1e-12
    x *= np.logspace(-9, 9, len(x))[:, None]
    for model in (linear(weight), rf.Sequential(randomised(rf.Scale(depth)), linear(weight))):
        np.testing.assert_allclose(run(model, x, precision), model.reference(x), rtol=BOUNDS[precision])


@pytest.mark.parametrize("kind", KINDS)
def test_repairs(monkeypatch, kind):
    force(monkeypatch, kind)
    x = 1 + np.abs(normal(*SHAPE))
    x[np.random.default_rng(1).random(SHAPE) < np.linspace(0, 0.1, SHAPE[1])] *= 1e-12
    for precision, bound in BOUNDS.items():
        np.testing.assert_allclose(run(linear(np.eye(SHAPE[1])), x, precision), x, rtol=bound)
