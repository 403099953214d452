"""Takes another library's device array without a copy, in the order of its stream."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import cupy as cp

from rawfuse.layers.arrays import DeviceArray, dlpack_device

_keeper = ThreadPoolExecutor(1, "rawfuse")  # its thread starts with the first foreign array


@contextmanager
def borrowed(producer: Any) -> Iterator[DeviceArray]:
    """A CuPy view for work on the current stream of its device. The producer cannot reuse it before that is done."""
    theirs = None
    if (device := dlpack_device(producer)) is not None:
        with cp.cuda.Device(device):
            array = cp.from_dlpack(producer)  # which has the producer make our stream wait
    else:
        # CuPy itself would honour the stream by blocking the host.
        interface = dict(producer.__cuda_array_interface__)
        theirs = interface.pop("stream", None)
        array = cp.asarray(SimpleNamespace(__cuda_array_interface__=interface, owner=producer))
    with array.device:
        ours = cp.cuda.get_current_stream()
        _order(theirs, ours.ptr)
        try:
            yield array
        finally:
            _order(ours.ptr, theirs)
            if not (ours.ptr and ours.is_capturing()):  # a capture keeps the array itself
                done = ours.record(cp.cuda.Event(block=True, disable_timing=True))
                _keeper.submit(_keep_until, done, array)


def _order(first: int | None, then: int | None) -> None:
    """Makes one stream wait for what is on another so far. The null stream is also called 1."""
    if first is not None and then is not None and (first or 1) != (then or 1):
        event = cp.cuda.Event(disable_timing=True)
        cp.cuda.runtime.eventRecord(event.ptr, first)
        cp.cuda.runtime.streamWaitEvent(then, event.ptr)


def _keep_until(done: Any, array: DeviceArray) -> None:
    with array.device:
        done.synchronize()
