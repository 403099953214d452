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
        self._bytes, self._lock = 0, threading.RLock()
        self._changed = threading.Condition(self._lock)
        threading.Thread(target=self._release_when_idle, name="rawfuse", daemon=True).start()

    def keep(self, owner: object, nbytes: int, device: int, stream: Any) -> None:
        """Until what is on `stream` now is done. The device must be current."""
        done = cp.cuda.Event(False, True)  # it neither blocks nor times
        done.record(stream)
        with self._lock:
            self._release()
            self._kept.append((done, device, nbytes, owner))
            self._bytes += nbytes
            self._changed.notify()

    def _release(self) -> None:
        while self._kept:
            if not self._kept[0][0].done:
                if len(self._kept) == 1 or self._bytes <= _MOST_BYTES_KEPT:
                    return
                self._kept[0][0].synchronize()
            self._bytes -= self._kept.popleft()[2]

    def _release_when_idle(self) -> None:
        # Otherwise a query here would end a capture in another thread.
        driver = require("cuda.bindings.driver")
        driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._kept)
                cp.cuda.runtime.setDevice(self._kept[0][1])
                self._release()
            time.sleep(_SECONDS_BETWEEN_RELEASES)
