"""Runs a layer on a CuPy array. The first call with a layout plans and compiles; later ones only look it up."""

import threading
import weakref
from collections.abc import Hashable
from dataclasses import dataclass

import cupy as cp

from rawfuse.layers.arrays import DeviceArray
from rawfuse.layers.base import Layer
from rawfuse.layers.parameter import Changes, Statistic
from rawfuse.plan import plan
from rawfuse.plan.elements import VECTOR_BYTES
from rawfuse.plan.memory import PairOrder, Stored
from rawfuse.runtime import gpu
from rawfuse.runtime.copies import device_copy
from rawfuse.runtime.executable import Executable, keep_if_capturing
from rawfuse.runtime.layout import Output, input_tensor
from rawfuse.runtime.placement import pair_order

_MOST_CALLS_KEPT = 256  # for each model


@dataclass(frozen=True)
class _Call:
    output: Output
    executable: Executable
    statistics: list[tuple[Statistic, DeviceArray]]  # each with where it lived when the call was built


class _Calls:
    """A model's prepared calls. It holds no reference to the model, so both are freed together."""

    def __init__(self, model: Layer) -> None:
        self.inner = [layer for _, layer in model.walk()][1:]
        self.revision = -1
        self.prepared: dict[Hashable, _Call] = {}
        self.checked: dict[Hashable, tuple[object, _Call]] = {}  # by layout, with the last change before the check
        self.parameter_devices: set[int] = set()
        weakref.finalize(model, self.forget).atexit = False

    def forget(self) -> None:
        # Parameters are about to be freed, and any stream may still be reading them. A capture cannot wait.
        if self.prepared and not keep_if_capturing(cp.cuda.get_current_stream(), self.prepared):
            for device in self.parameter_devices:
                cp.cuda.Device(device).synchronize()
        self.parameter_devices = set()
        self.prepared, self.checked = {}, {}


_calls: weakref.WeakKeyDictionary[Layer, _Calls] = weakref.WeakKeyDictionary()
_preparing = threading.Lock()
_get_device, _set_device = cp.cuda.runtime.getDevice, cp.cuda.runtime.setDevice


def run(model: Layer, x: DeviceArray, out: DeviceArray | None, tf32: bool) -> DeviceArray:
    memory = x.data
    device = memory.device_id
    if device != _get_device():
        with cp.cuda.Device(device):
            return run(model, x, out, tf32)

    _set_device(device)  # until then a new thread has no context, which the driver needs
    calls = _calls.get(model) or _calls.setdefault(model, _Calls(model))
    layout = (x.shape, x.strides, x.dtype, memory.ptr % VECTOR_BYTES, device, tf32)
    as_of, call = calls.checked.get(layout, (None, None))
    if call is None or as_of is not Changes.latest:
        as_of = Changes.latest
        call = _prepared(model, calls, x, layout, tf32)
        calls.checked[layout] = as_of, call

    output = call.output
    if out is not None:
        model.require_out(out, x, output.shape)
        if output.matches(out) and not cp.may_share_memory(out, x):
            call.executable(x, out)
            return out
    result = output.laid_over(cp.ndarray(output.sizes_in_memory, output.dtype))
    call.executable(x, result)
    if out is None:
        return result
    cp.copyto(out, result)
    return out


def _prepared(model: Layer, calls: _Calls, x: DeviceArray, layout: Hashable, tf32: bool) -> _Call:
    layers, device = (model, *calls.inner), x.data.device_id
    revision = sum([layer.revision for layer in layers])
    key = (revision, tuple([layer.training for layer in layers]), layout)
    call = calls.prepared.get(key)
    if call and all(statistic.live is live for statistic, live in call.statistics):
        return call

    with _preparing:
        if calls.revision != revision:
            calls.forget()
            calls.revision = revision
        call = _prepare(model, x, device, tf32)
        if len(calls.prepared) >= _MOST_CALLS_KEPT:
            del calls.prepared[next(iter(calls.prepared))]
            calls.checked = {}
        calls.prepared[key] = call
        if any(layer.held for layer in layers):
            calls.parameter_devices.add(device)
    return call


def _prepare(model: Layer, x: DeviceArray, device: int, tf32: bool) -> _Call:
    planned = plan(model, input_tensor(model, x), gpu.device_target(device), tf32)
    buffers = [buffer for launch in planned.program.launches for buffer in launch.buffers()]
    stored = {buffer: device_copy(buffer) for buffer in buffers if isinstance(buffer, Stored)}
    tables = {buffer: pair_order(device) for buffer in buffers if isinstance(buffer, PairOrder)}
    statistics = [(each.parameter, each.parameter.live) for each in stored if isinstance(each.parameter, Statistic)]
    executable = Executable(planned.program, dict([*stored.items(), *tables.items()]))
    return _Call(Output(planned.output), executable, statistics)
