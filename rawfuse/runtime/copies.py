"""Device copies of parameters, made once for each device and kept with the parameter."""

from collections.abc import Hashable
from dataclasses import replace
from weakref import WeakKeyDictionary

import cupy as cp
import numpy as np

from rawfuse.layers.arrays import DeviceArray, on_device
from rawfuse.layers.parameter import Parameter, Statistic
from rawfuse.plan.memory import Stored
from rawfuse.plan.packing import Form, Packing
from rawfuse.plan.program import Program
from rawfuse.runtime.executable import Executable

# The copies of two stacked parameters go when either does.
_stacks: WeakKeyDictionary[Parameter, WeakKeyDictionary[Parameter, dict[Hashable, DeviceArray]]] = WeakKeyDictionary()


def device_copy(stored: Stored) -> DeviceArray:
    """The copy on the current device, complete for any stream."""
    parameter, device = stored.parameter, cp.cuda.runtime.getDevice()
    key = device, stored.element, stored.halves, stored.padding
    if isinstance(parameter, Statistic) and key not in parameter.copies:
        parameter.move_to_host()
    copies = parameter.copies
    if stored.below:
        copies = _stacks.setdefault(parameter, WeakKeyDictionary()).setdefault(stored.below, {})
    if key not in copies:
        array = _packed(stored) if stored.halves else _plain(stored, device)
        cp.cuda.get_current_stream().synchronize()
        copies[key] = array
    array = copies[key]
    if isinstance(parameter, Statistic) and stored.updated:
        parameter.move_to(key, array)
    return array


def _packed(stored: Stored) -> DeviceArray:
    weight = device_copy(replace(stored, halves=0))
    packing = Packing(len(weight), Form(stored.parameter.shape[1], stored.halves))
    packed = cp.empty(packing.weight_bytes, np.uint8)
    Executable(Program.of(packing.pack_weights()), {}).queue(weight, packed)
    return packed


def _plain(stored: Stored, device: int) -> DeviceArray:
    dtype = np.dtype(stored.element.name)

    def cast(parameter: Parameter) -> DeviceArray:
        array = parameter.array
        if on_device(array) and array.device.id == device and not isinstance(parameter, Statistic):
            return array.astype(dtype, copy=False)
        values = parameter.numpy() if stored.repeats == 1 else np.full(stored.repeats, parameter.numpy())
        with np.errstate(over="ignore"):
            return cp.asarray(values.astype(dtype, copy=False), blocking=True)

    array = cp.concatenate([cast(stored.parameter), cast(stored.below)]) if stored.below else cast(stored.parameter)
    if not stored.padding:
        return array
    padded = cp.zeros((len(array), array.shape[1] + stored.padding), dtype)
    padded[:, : -stored.padding] = array
    return padded
