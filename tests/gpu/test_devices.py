"""An input runs on its own device. Where there is only one, it also plays the second."""

import copy

import numpy as np
import pytest

import rawfuse as rf
from rawfuse.runtime import gpu
from tests.gpu.helpers import normal
from tests.models import randomised


@pytest.fixture
def on_second(cp, monkeypatch):
    """Puts a NumPy array on device 1."""
    if cp.cuda.runtime.getDeviceCount() < 2:
        return play_second_device(cp, monkeypatch)

    def upload(values):
        with cp.cuda.Device(1):
            return cp.asarray(values)

    return upload


def play_second_device(cp, monkeypatch):
    current, first, target = [0], cp.cuda.Device(0), gpu.device_target(0)

    class Device:
        def __init__(self, number):
            self.number, self.synchronize = number, first.synchronize

        def __enter__(self):
            current.append(self.number)

        def __exit__(self, *_):
            current.pop()

    for name in ("cupy.cuda.runtime.getDevice", "rawfuse.runtime.call._get_device"):
        monkeypatch.setattr(name, lambda: current[-1])
    monkeypatch.setattr("rawfuse.runtime.call._set_device", lambda _: first.use())
    monkeypatch.setattr(cp.cuda, "Device", Device)
    for name in ("gpu", "launcher", "placement"):
        monkeypatch.setattr(f"rawfuse.runtime.{name}.device_target", lambda _: target)

    def upload(values):
        array = cp.asarray(values)
        memory = cp.cuda.UnownedMemory(array.data.ptr, array.nbytes, array, device_id=1)
        return cp.ndarray(array.shape, array.dtype, cp.cuda.MemoryPointer(memory, 0))

    return upload


def test_each_device_has_its_own_copies_and_statistics_follow_the_calls(cp, on_second):
    model = randomised(rf.Sequential(rf.Linear(300, 600), rf.BatchNorm(600), rf.Dropout(seed=1)))
    on_host, x = copy.deepcopy(model), normal(2000, 300)
    inputs = [cp.asarray(x), on_second(x)]
    for training in (True, False, True):
        for device in (1, 0, 0, 1):
            y = model.train(training)(inputs[device])
            assert cp.cuda.runtime.getDevice() == 0
            assert y.device.id == min(device, cp.cuda.runtime.getDeviceCount() - 1)
            np.testing.assert_allclose(y.get(), on_host.train(training)(x), rtol=1e-4, atol=1e-4)
        expected = {1} if training else {0, 1}
        assert {key[0] for key in model.children["1"].held["running_mean"].copies} == expected
    assert {key[0] for key in model.children["0"].held["weight"].copies} == {0, 1}
    assert model.children["1"].num_batches_tracked == 8


def test_out_on_another_device_is_refused(cp, on_second):
    with pytest.raises(ValueError, match="wants an array on <CUDA Device 0>, got one on <CUDA Device 1>"):
        rf.ReLU()(cp.ones(3), out=on_second(np.ones(3)))
