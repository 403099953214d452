"""Bad arguments and bad input get an error that names the cause."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import rawfuse as rf
from rawfuse.runtime import gpu


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: rf.GroupNorm(3, 8), ValueError, "cannot divide 8 channels into 3 equal groups"),
        (lambda: rf.GroupNorm(0, 8), ValueError, "num_groups must be at least 1, got 0"),
        (lambda: rf.BatchNorm(4, eps=-1), ValueError, "eps must be at least 0"),
        (lambda: rf.Linear(2.5, 3), TypeError, "in_features must be an integer, got 2.5"),
        (lambda: rf.Bias((2, -1)), ValueError, "shape must be at least 0"),
        (lambda: rf.Divide("2; bad()"), TypeError, "c must be a number"),
        (lambda: rf.Divide(float("nan")), ValueError, "c must not be NaN"),
        (lambda: rf.Hardtanh(1, -1), ValueError, "max_val must be at least 1"),
        (lambda: rf.Swish(beta=2.0), TypeError, "unexpected keyword argument 'beta'"),
        (lambda: rf.Clamp(2, 1), ValueError, "max must be at least 2"),
        (lambda: rf.CELU(0), ValueError, "alpha must not be 0"),
        (lambda: rf.GELU("fast"), ValueError, 'must be "none" or "tanh"'),
        (lambda: rf.Dropout(1.5), ValueError, "p must be at most 1"),
        (lambda: rf.LayerNorm(()), ValueError, "at least one axis"),
        (lambda: rf.MaxPool1d(0), ValueError, "kernel_size must be at least 1"),
        (lambda: rf.ArgMin((0, 1)), TypeError, "axis must be an integer"),
        (lambda: rf.Sequential(rf.Sequential(rf.ArgMin(0)), rf.ReLU()), TypeError, "at 0 gives int64 indices"),
        (lambda: rf.Residual(rf.ArgMax(0)), TypeError, "must end the model"),
        (lambda: rf.ArgMax(0)(np.ones(2), out=np.ones(())), TypeError, "wants int64, got float64"),
        (lambda: rf.Gated(rf.SiLU()), TypeError, "Gated wants two layers, got 1"),
        (lambda: rf.Gated(rf.SiLU(), rf.ArgMax(0)), TypeError, "must end the model"),
        (lambda: rf.SiLU()(np.ones(2), precision="high"), ValueError, 'must be "float32" or "tf32", got .high.'),
        (lambda: rf.Min("rows"), TypeError, "axis must be an integer"),
        (lambda: rf.Sequential(rf.SiLU), TypeError, "Sequential wants layers, got <class"),
        (lambda: rf.Sequential({"a.b": rf.SiLU()}), ValueError, "without dots"),
        (lambda: setattr(rf.BatchNorm(2), "eps", 0.1), AttributeError, "eps of BatchNorm.2. is fixed"),
        (lambda: setattr(rf.Linear(1, 1, bias=False), "bias", [0.0]), AttributeError, "was built without bias"),
        (lambda: setattr(rf.Linear(2, 1), "weight", np.ones(2)), ValueError, r"wants shape \(1, 2\), got \(2,\)"),
        (lambda: setattr(rf.Bias(1), "bias", np.ma.masked_all(1)), TypeError, "got a masked one"),
        (lambda: rf.SiLU().load_state_dict([1.0]), TypeError, "wants a mapping"),
        (lambda: rf.SiLU().train("no"), TypeError, "True or False"),
        (lambda: rf.SiLU()([1.0]), TypeError, "SiLU wants a CuPy, NumPy or DLPack array, got list"),
        (lambda: rf.SiLU()(np.ma.masked_all(1)), TypeError, "got MaskedArray"),
        (lambda: rf.SiLU()(np.arange(3, dtype=np.int32)), TypeError, "SiLU wants a floating-point array, got int32"),
        (lambda: rf.SiLU()(np.ones(2), out=np.ones(3)), ValueError, r"out of SiLU wants shape \(2,\), got \(3,\)"),
        (lambda: rf.SiLU()(np.ones(2), out=np.ones(2, "f")), TypeError, "wants float64, got float32"),
        (lambda: rf.SiLU()(np.ones(2), out=np.broadcast_to(1.0, 2)), ValueError, "wants a writeable array"),
        (lambda: rf.SiLU().explain((2,), arch="hopper"), ValueError, "arch must be one of sm_75, "),
    ],
)
def test_bad_argument(action, error, message):
    with pytest.raises(error, match=message):
        action()


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (rf.Linear(4, 2), (3, 5), "Linear(4, 2) wants 4 features on the last axis, got shape (3, 5)"),
        (rf.GroupNorm(2, 4), (4,), "GroupNorm(2, 4) wants 4 channels on axis 1, got shape (4,)"),
        (rf.BatchNorm(3), (1, 3), "BatchNorm(3) wants more than one value a channel"),
        (rf.Gated(rf.Linear(4, 2), rf.SiLU()), (3, 4), "broadcast together, got (3, 2) and (3, 4)"),
        (rf.Bias(3), (2, 4), "Bias((3,)) wants a shape that broadcasts with (3,), got (2, 4)"),
        (rf.Min(2), (2, 4), "Min(2) cannot reduce shape (2, 4): axis 2 is out of bounds"),
        (rf.LayerNorm((3, 4)), (4,), "LayerNorm((3, 4)) wants a shape that ends in (3, 4), got (4,)"),
        (rf.InstanceNorm(3), (2, 3), "InstanceNorm(3) wants more than one value a channel"),
        (rf.PReLU(3), (3, 2), "wants 3 channels on axis 1"),
        (rf.AvgPool1d(5), (2, 4), "AvgPool1d(5) wants at least 5 values on the last axis"),
        (rf.Flatten(), (4,), "Flatten() cannot merge axes 1 to -1 of shape (4,)"),
        (rf.Softmax(2), (2, 4), "axis 2 is out of bounds"),
        (rf.ArgMax(None), (2, 0), "wants at least one value to reduce"),
        (rf.Min((1, -1)), (2, 4), "repeated axis"),
        (rf.Min(1), (2, 0), "Min(1) wants at least one value to reduce"),
        (rf.Residual(rf.Linear(4, 3)), (2, 4), "broadcasts with its input (2, 4), got (2, 3)"),
        (rf.Sequential(rf.SiLU(), rf.Residual({"fc": rf.Linear(4, 4)})), (2, 5), "layer 1.fc: Linear(4, 4) wants"),
    ],
)
def test_wrong_shape_on_the_host_and_in_a_plan(layer, shape, message):
    for action in (lambda: layer(np.ones(shape, np.float32)), lambda: layer.explain(shape, arch="sm_90a")):
        with pytest.raises(ValueError, match=re.escape(message)):
            action()


def test_a_forward_of_the_users_own_is_not_dropped_from_a_plan():
    class Doubled(rf.SiLU):
        def forward(self, x):
            return 2 * super().forward(x)

    with pytest.raises(TypeError, match="no kernel for the forward method of Doubled"):
        rf.Sequential(Doubled()).explain((4,), arch="sm_90a")


def test_a_forward_that_nothing_would_call_is_refused():
    with pytest.raises(TypeError, match=r"nothing would call Block\.forward"):
        type("Block", (rf.Sequential,), {"forward": lambda self, x: 2 * x})


def test_a_later_layers_error_leaves_running_statistics():
    model = rf.Sequential(rf.BatchNorm(6), rf.GroupNorm(2, 8))
    before = model.state_dict()
    with pytest.raises(ValueError, match="layer 1: GroupNorm"):
        model(np.ones((4, 6), np.float32))
    np.testing.assert_equal(model.state_dict(), before)


def test_running_out_of_memory_midway_leaves_statistics_and_masks(monkeypatch):
    def exhausted(*_):
        raise MemoryError

    model, x = rf.Sequential(rf.BatchNorm(6), rf.Dropout(seed=1), rf.Tanh()), np.arange(24.0).reshape(4, 6)
    before, expected = model.state_dict(), model.reference(x)
    monkeypatch.setattr(rf.Tanh, "forward", exhausted)
    with pytest.raises(MemoryError):
        model(x)
    monkeypatch.undo()
    np.testing.assert_equal(model.state_dict(), before)
    np.testing.assert_array_equal(model(x), expected)


def test_without_a_gpu_the_error_names_the_driver():
    script = "import numpy as np, rawfuse as rf; rf.check(rf.SiLU(), np.ones(1))"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False, env=hidden)
    assert "NoGpuError: rawfuse found no NVIDIA GPU with a working driver" in ran.stderr


def test_without_nvrtc_the_error_names_the_extra(monkeypatch):
    def missing():
        raise RuntimeError("libnvrtc.so: cannot open shared object file")

    cupy = gpu.require("cupy")
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceProperties", lambda device: {"major": 9, "minor": 0})
    monkeypatch.setattr(cupy.cuda.nvrtc, "getVersion", missing)
    with pytest.raises(gpu.NoGpuError, match=r'cannot load NVRTC .* its "cuda13" extra'):
        gpu.device_target.__wrapped__(0)


def test_without_cupy_numpy_runs_and_the_error_names_the_extra():
    script = """
import sys
sys.modules["cupy"] = None
import numpy as np, rawfuse as rf
print(rf.Divide(2)(np.ones(1)), "map" in rf.SiLU().explain((4,), arch="sm_80"))
rf.check(rf.SiLU(), np.ones(1, "f"))
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert ran.stdout.strip() == "[0.5] True"
    assert 'install rawfuse with its "cuda13" extra' in ran.stderr


def test_explaining_a_shape_without_a_gpu_asks_for_an_architecture(no_gpu):
    with pytest.raises(gpu.NoGpuError, match='name an architecture: arch="sm_90a"'):
        rf.SiLU().explain((4,))
