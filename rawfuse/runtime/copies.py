"""Device copies of parameters, made once for each device and kept with the parameter."""

from dataclasses import replace

import cupy as cp
import numpy as np

from rawfuse.layers.arrays import DeviceArray, on_device
from rawfuse.layers.parameter import Statistic
from rawfuse.plan.memory import Stored
from rawfuse.plan.packing import Packing
from rawfuse.plan.program import Program
from rawfuse.runtime.executable import Executable


def device_copy(stored: Stored) -> DeviceArray:
    """The copy on the current device, complete for any stream."""
    parameter, device = stored.parameter, cp.cuda.runtime.getDevice()
    key = device, stored.element, stored.packed, stored.padding
    if key not in parameter.copies:
        array = _make(stored, device)
        cp.cuda.get_current_stream().synchronize()
        parameter.copies[key] = array
    array = parameter.copies[key]
    if isinstance(parameter, Statistic) and (stored.updated or parameter.live is not None):
        parameter.live, parameter.copies = array, {key: array}  # any other copy would go stale
    return array


def _make(stored: Stored, device: int) -> DeviceArray:
    parameter, dtype = stored.parameter, np.dtype(stored.element.name)
    if stored.packed:
        packing = Packing(*parameter.shape)
        weight, packed = device_copy(replace(stored, packed=False)), cp.empty(packing.weight_bytes, np.uint8)
        Executable(Program.of(packing.pack_weights(stored.element)), {})(weight, packed)
        return packed
    array = parameter.array
    if not on_device(array) or array.device.id != device or isinstance(parameter, Statistic):
        values = parameter.numpy() if stored.repeats == 1 else np.full(stored.repeats, parameter.numpy())
        with np.errstate(over="ignore"):
            array = cp.asarray(values.astype(dtype, copy=False), blocking=True)
    if not stored.padding:
        return array.astype(dtype, copy=False)
    padded = cp.zeros((len(array), array.shape[1] + stored.padding), dtype)
    padded[:, : -stored.padding] = array
    return padded
