"""Any shape, alignment and order in memory."""

import copy

import numpy as np
import pytest

from rawfuse.checking import compare
from tests.drawing import draw_case
from tests.gpu.helpers import input_for, run
from tests.models import build


@pytest.mark.parametrize("seed", range(200))
def test_any_layer_on_any_view(cp, seed):
    model, x = draw_case(seed, cp.asarray)
    on_host, before = copy.deepcopy(model), x.get()
    y = run(model, x)
    report = compare(on_host, x, cp.asarray(y))
    assert report, f"{model} on {x.dtype} {x.shape} with strides {x.strides}: {report}"
    assert x.get().tobytes() == before.tobytes()
    on_host(before)
    for key, value in on_host.state_dict().items():
        np.testing.assert_allclose(model.state_dict()[key], value, rtol=1e-5, atol=1e-6, err_msg=key)


@pytest.mark.parametrize("name", ["channels last", "groups, channels last", "batch, channels last"])
def test_channels_last_stays_so_and_out_may_have_either_order(cp, name):
    model, x = build(name)[0].eval(), input_for(name)
    y = model(x)
    assert y.strides == x.strides
    for out in (cp.empty_like(x), cp.empty(x.shape, x.dtype)):
        assert model(x, out=out) is out
        assert (out == y).all()
