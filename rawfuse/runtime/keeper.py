"""Holds another library's arrays until our work has read them, since their allocator knows nothing of our stream."""

import threading
import time
from collections import deque
from typing import Any

import cupy as cp

from rawfuse.runtime.gpu import require

_MOST_BYTES_KEPT = 1 << 30  # besides the last two arrays; a loop that runs ahead of the GPU would pile up more
_SECONDS_BETWEEN_RELEASES = 0.02


class Keeper:
    def __init__(self) -> None:
        self._kept: deque[tuple[Any, int, int, object]] = deque()  # an event, its device, the bytes and their owner
        self._spare_events: dict[int, Any] = {}  # by device; a new one would cost as much as the rest of `keep`
        self._bytes, self._lock = 0, threading.RLock()
        self._changed, self._watched = threading.Condition(self._lock), False
        threading.Thread(target=self._release_when_idle, name="rawfuse", daemon=True).start()

    def keep(self, owner: object, nbytes: int, device: int, stream: Any) -> None:
        """Until what is on `stream` now is done. The device must be current."""
        with self._lock:
            self._release()
            done = self._spare_events.pop(device, None) or cp.cuda.Event(disable_timing=True)
            done.record(stream)
            self._kept.append((done, device, nbytes, owner))
            self._bytes += nbytes
            if not self._watched:
                self._changed.notify()

    def _release(self) -> None:
        kept = self._kept
        while kept:
            event, device, nbytes, _ = kept[0]
            if not event.done:
                if len(kept) == 1 or self._bytes <= _MOST_BYTES_KEPT:
                    return
                event.synchronize()
            self._spare_events[device] = event
            self._bytes -= nbytes
            kept.popleft()

    def _release_when_idle(self) -> None:
        # Otherwise a query here would end a capture in another thread.
        driver = require("cuda.bindings.driver")
        driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        while True:
            with self._changed:
                self._watched = False
                self._changed.wait_for(lambda: self._kept)
                self._watched = True
                cp.cuda.runtime.setDevice(self._kept[0][1])
                self._release()
            time.sleep(_SECONDS_BETWEEN_RELEASES)
