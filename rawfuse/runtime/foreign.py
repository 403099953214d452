"""Takes another library's device array without a copy, in the order of its stream."""

from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import cupy as cp
import numpy as np

from rawfuse.layers.arrays import DeviceArray
from rawfuse.layers.exchange import Layout
from rawfuse.runtime.executable import keep_if_capturing
from rawfuse.runtime.gpu import require
from rawfuse.runtime.keeper import Keeper

_keeper = Keeper()
_get_device, _set_device = cp.cuda.runtime.getDevice, cp.cuda.runtime.setDevice


class Borrowed:
    """A CuPy view for work on the current stream of its device. Its memory is not freed before that is done.

    Our stream and `theirs`, if there is one, wait for each other.
    """

    def __init__(self, producer: object, array: DeviceArray, theirs: int | None) -> None:
        self._producer, self._array, self._theirs = producer, array, theirs

    def __enter__(self) -> DeviceArray:
        self._earlier_device, self._device = _get_device(), self._array.data.device_id
        if self._device != self._earlier_device:
            _set_device(self._device)
        self._ours = ours = cp.cuda.get_current_stream()
        # A capture can wait for nothing outside it.
        self._ordered = self._theirs != ours.ptr and not keep_if_capturing(ours, self)
        if self._ordered:
            _order(self._theirs, ours.ptr)
        return self._array

    def __exit__(self, *_: object) -> None:
        ours = self._ours
        if self._ordered:
            _order(ours.ptr, self._theirs)
        if not (ours.ptr and keep_if_capturing(ours, self)):  # the wait may have drawn ours into their capture
            _keeper.keep(self, self._array.nbytes, self._device, ours)
        if self._device != self._earlier_device:
            _set_device(self._earlier_device)


def by_exchange(producer: object, layout: Layout, theirs: int) -> Borrowed:
    return Borrowed(producer, _view(layout), theirs)


def by_interface(producer: Any) -> Borrowed:
    interface = dict(producer.__cuda_array_interface__)
    theirs = interface.pop("stream", None)  # CuPy would block the host on it
    return Borrowed(producer, cp.asarray(SimpleNamespace(__cuda_array_interface__=interface)), theirs)


def by_dlpack(producer: Any, dlpack_device: tuple[int, int]) -> Borrowed:
    """The producer makes our stream wait, unless told -1."""
    with cp.cuda.Device(dlpack_device[1]):
        unordered = {"stream": -1} if keep_if_capturing(cp.cuda.get_current_stream(), producer) else {}
        exporter = SimpleNamespace(
            __dlpack__=lambda **options: producer.__dlpack__(**options | unordered),
            __dlpack_device__=lambda: dlpack_device,
        )
        return Borrowed(producer, cp.from_dlpack(exporter), None)


@lru_cache(maxsize=64)  # a loop of calls sees the same few addresses
def _view(layout: Layout) -> DeviceArray:
    """It does not own its memory."""
    address, device, name, *sizes = layout
    rank, dtype = len(sizes) // 2, np.dtype(require("ml_dtypes").bfloat16 if name == "bfloat16" else name)
    memory = cp.cuda.MemoryPointer(cp.cuda.UnownedMemory(address, 0, None, device), 0)
    return cp.ndarray(sizes[:rank], dtype, memory, [stride * dtype.itemsize for stride in sizes[rank:]])


def _order(first: int | None, then: int | None) -> None:
    """Makes one stream wait for what is on another so far. The null stream is also called 1."""
    if first is not None and then is not None and (first or 1) != (then or 1):
        event = cp.cuda.Event(disable_timing=True)
        cp.cuda.runtime.eventRecord(event.ptr, first)
        cp.cuda.runtime.streamWaitEvent(then, event.ptr)
