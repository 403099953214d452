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
    key = device, stored.form
    if key not in parameter.copies:
        array = _make(stored, device)
        cp.cuda.get_current_stream().synchronize()
        parameter.copies[key] = array
    array = parameter.copies[key]
    if isinstance(parameter, Statistic) and (stored.updated or parameter.live is not None):
        parameter.live, parameter.copies = array, {key: array}  # any other copy would go stale
    return array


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
