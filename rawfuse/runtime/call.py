"""Runs a layer on a CuPy array. The first call with a layout plans and compiles; later ones only look it up."""

import weakref

import cupy as cp

from rawfuse.layers.arrays import DeviceArray
from rawfuse.layers.base import Layer
from rawfuse.layers.parameter import Changes
from rawfuse.plan.elements import VECTOR_BYTES
from rawfuse.runtime.prepared import Calls

_calls: dict[int, Calls] = {}  # by the model's id, which is quicker than a weak key
_get_device, _set_device = cp.cuda.runtime.getDevice, cp.cuda.runtime.setDevice
_array, _allocate = cp.ndarray, cp.cuda.alloc


def run(model: Layer, x: DeviceArray, out: DeviceArray | None, tf32: bool) -> DeviceArray:
    memory = x.data
    device = memory.device_id
    if device != _get_device():
        with cp.cuda.Device(device):
            return run(model, x, out, tf32)

    _set_device(device)  # until then a new thread has no context, which the driver needs
    calls = _calls.get(id(model)) or _first_calls(model)
    layout = (x.shape, x.strides, x.dtype, memory.ptr % VECTOR_BYTES, device, tf32)
    as_of, call = calls.checked.get(layout, (None, None))
    if call is None or as_of is not Changes.latest:
        as_of = Changes.latest
        call = calls.find(model, x, layout, tf32)
        calls.checked[layout] = as_of, call

    output = call.output
    if out is not None:
        if output.fits(out, device) and not call.reads(x, out):
            call.executable.queue(x, out)
            return out
        model.require_out(out, x, output.shape)
    result = _array(output.shape, output.dtype, _allocate(output.nbytes), output.unusual_strides)
    call.executable.queue(x, result)
    if out is None:
        return result
    cp.copyto(out, result)
    return out


def _first_calls(model: Layer) -> Calls:
    weakref.finalize(model, _calls.pop, id(model), None).atexit = False
    return _calls.setdefault(id(model), Calls(model))
