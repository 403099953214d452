"""Takes another library's device array without a copy, in the order of its stream."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import cupy as cp

from rawfuse.layers.arrays import DeviceArray
from rawfuse.runtime.executable import keep_if_capturing
from rawfuse.runtime.gpu import require

_MOST_BYTES_KEPT = 1 << 30  # besides the last two arrays; a loop that runs ahead of the GPU would pile up more
_SECONDS_BETWEEN_RELEASES = 0.02


@contextmanager
def borrowed(producer: Any, dlpack_device: tuple[int, int] | None) -> Iterator[DeviceArray]:
    """A CuPy view for work on the current stream of its device. Its memory is not freed before that is done."""
    array, theirs = _view(producer, dlpack_device)
    with array.device:
        ours = cp.cuda.get_current_stream()
        if keep_if_capturing(ours, array):  # a capture can wait for nothing outside it
            yield array
            return
        _order(theirs, ours.ptr)
        try:
            yield array
        finally:
            _order(ours.ptr, theirs)
            _keeper.keep(array, ours.record(cp.cuda.Event(disable_timing=True)))


def _view(producer: Any, dlpack_device: tuple[int, int] | None) -> tuple[DeviceArray, int | None]:
    """With the stream that we must still wait for. By DLPack, the producer makes ours wait, unless told -1."""
    if dlpack_device is None:
        interface = dict(producer.__cuda_array_interface__)
        theirs = interface.pop("stream", None)  # CuPy would block the host on it
        return cp.asarray(SimpleNamespace(__cuda_array_interface__=interface, owner=producer)), theirs
    with cp.cuda.Device(dlpack_device[1]):
        unordered = {"stream": -1} if keep_if_capturing(cp.cuda.get_current_stream(), producer) else {}
        exporter = SimpleNamespace(
            __dlpack__=lambda **options: producer.__dlpack__(**options | unordered),
            __dlpack_device__=lambda: dlpack_device,
        )
        return cp.from_dlpack(exporter), None


def _order(first: int | None, then: int | None) -> None:
    """Makes one stream wait for what is on another so far. The null stream is also called 1."""
    if first is not None and then is not None and (first or 1) != (then or 1):
        event = cp.cuda.Event(disable_timing=True)
        cp.cuda.runtime.eventRecord(event.ptr, first)
        cp.cuda.runtime.streamWaitEvent(then, event.ptr)


class _Keeper:
    """Holds arrays until an event, since their owner's allocator knows nothing of our stream."""

    def __init__(self) -> None:
        self._kept: deque[tuple[DeviceArray, Any]] = deque()
        self._bytes, self._changed = 0, threading.Condition()
        threading.Thread(target=self._release_when_idle, name="rawfuse", daemon=True).start()

    def keep(self, array: DeviceArray, done: Any) -> None:
        with self._changed:
            self._release()
            self._kept.append((array, done))
            self._bytes += array.nbytes
            self._changed.notify()

    def _release(self) -> None:
        while self._kept and (self._kept[0][1].done or (len(self._kept) > 1 and self._bytes > _MOST_BYTES_KEPT)):
            array, done = self._kept.popleft()
            done.synchronize()
            self._bytes -= array.nbytes

    def _release_when_idle(self) -> None:
        # Otherwise a query here would end a capture in another thread.
        driver = require("cuda.bindings.driver")
        driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._kept)
                self._kept[0][0].device.use()
                self._release()
            time.sleep(_SECONDS_BETWEEN_RELEASES)


_keeper = _Keeper()
