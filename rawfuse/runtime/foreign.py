"""Takes another library's device array without a copy, in the order of its stream."""

from types import SimpleNamespace
from typing import Any

import cupy as cp

from rawfuse.layers.arrays import DeviceArray
from rawfuse.runtime.exchange import exchanged
from rawfuse.runtime.executable import keep_if_capturing
from rawfuse.runtime.keeper import Keeper

_keeper, _runtime = Keeper(), cp.cuda.runtime


class Borrowed:
    """A CuPy view for work on the current stream of its device. Its memory is not freed before that is done."""

    def __init__(self, producer: Any, dlpack_device: tuple[int, int] | None) -> None:
        self._producer = producer
        if dlpack_device is None:
            self._array, self._theirs = _by_interface(producer)
        else:
            self._array, self._theirs = exchanged(producer) or (_by_dlpack(producer, dlpack_device), None)

    def __enter__(self) -> DeviceArray:
        self._earlier_device, self._device = _runtime.getDevice(), self._array.data.device_id
        _runtime.setDevice(self._device)
        self._ours = cp.cuda.get_current_stream()
        # A capture can wait for nothing outside it.
        self._captured = keep_if_capturing(self._ours, self._producer, self._array)
        if not self._captured:
            _order(self._theirs, self._ours.ptr)
        return self._array

    def __exit__(self, *_: object) -> None:
        if not self._captured:
            _order(self._ours.ptr, self._theirs)
            _keeper.keep((self._producer, self._array), self._array.nbytes, self._device, self._ours)
        _runtime.setDevice(self._earlier_device)


def _by_interface(producer: Any) -> tuple[DeviceArray, int | None]:
    """With the stream that we must still wait for."""
    interface = dict(producer.__cuda_array_interface__)
    theirs = interface.pop("stream", None)  # CuPy would block the host on it
    return cp.asarray(SimpleNamespace(__cuda_array_interface__=interface)), theirs


def _by_dlpack(producer: Any, dlpack_device: tuple[int, int]) -> DeviceArray:
    """The producer makes our stream wait, unless told -1."""
    with cp.cuda.Device(dlpack_device[1]):
        unordered = {"stream": -1} if keep_if_capturing(cp.cuda.get_current_stream(), producer) else {}
        exporter = SimpleNamespace(
            __dlpack__=lambda **options: producer.__dlpack__(**options | unordered),
            __dlpack_device__=lambda: dlpack_device,
        )
        return cp.from_dlpack(exporter)


def _order(first: int | None, then: int | None) -> None:
    """Makes one stream wait for what is on another so far. The null stream is also called 1."""
    if first is not None and then is not None and (first or 1) != (then or 1):
        event = cp.cuda.Event(disable_timing=True)
        _runtime.eventRecord(event.ptr, first)
        _runtime.streamWaitEvent(then, event.ptr)
