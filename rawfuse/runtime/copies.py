"""Device copies of parameters, made once for each device and kept with the parameter."""

import cupy as cp
import numpy as np

from rawfuse.layers.arrays import DeviceArray, on_device
from rawfuse.layers.parameter import Parameter, Statistic
from rawfuse.plan.memory import Form, Stored
from rawfuse.plan.packing import Packing
from rawfuse.plan.program import Program
from rawfuse.runtime.executable import Executable


def device_copy(stored: Stored) -> DeviceArray:
    """The copy on the current device, complete for any stream."""
    parameter, device = stored.parameter, cp.cuda.runtime.getDevice()
    if (device, stored.form) not in parameter.copies:
        array = _make(stored, device)
        cp.cuda.get_current_stream().synchronize()
        if isinstance(parameter, Statistic):
            parameter.copies.clear()  # kernels change it, so it lives on one device at a time
            parameter.live = array[0] if stored.form is Form.COUNTERS else array
        parameter.copies[device, stored.form] = array
    return parameter.copies[device, stored.form]


def _make(stored: Stored, device: int) -> DeviceArray:
    parameter = stored.parameter
    match stored.form:
        case Form.FLOATS:
            return _as_floats(parameter, device)
        case Form.COUNTERS:
            return cp.asarray(np.full(stored.repeats, parameter.numpy(), np.int64))
        case Form.PACKED:
            packing = Packing(*parameter.shape)
            weight, packed = device_copy(Stored(parameter)), cp.empty(packing.weight_bytes, np.uint8)
            Executable(Program.of(packing.pack_weights()), {})(weight, packed)
            return packed


def _as_floats(parameter: Parameter, device: int) -> DeviceArray:
    array = parameter.array
    if on_device(array) and array.device.id == device and not isinstance(parameter, Statistic):
        return array.astype(np.float32, copy=False)
    with np.errstate(over="ignore"):
        return cp.asarray(parameter.numpy().astype(np.float32, copy=False), blocking=True)
