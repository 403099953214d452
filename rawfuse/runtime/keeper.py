"""Holds another library's arrays until our work has read them, since their allocator knows nothing of our stream."""

import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import cupy as cp

from rawfuse.runtime.gpu import require

_MOST_BYTES_KEPT = 1 << 30  # besides the last two batches; a loop that runs ahead of the GPU would pile up more
_MOST_IN_A_BATCH, _BATCH_BYTES = 64, 128 << 20
_SECONDS_BETWEEN_RELEASES = 0.02


@dataclass
class _Batch:
    """Small arrays share an event, since making and asking one each would add a quarter to a call."""

    device: int
    stream: Any
    thread: int  # each has its own default stream, which CuPy gives one object
    event: Any = field(default_factory=lambda: cp.cuda.Event(disable_timing=True))
    owners: list[object] = field(default_factory=list)
    nbytes: int = 0


class Keeper:
    def __init__(self) -> None:
        self._batches: deque[_Batch] = deque()
        self._bytes, self._lock = 0, threading.RLock()
        self._changed = threading.Condition(self._lock)
        threading.Thread(target=self._release_when_idle, name="rawfuse", daemon=True).start()

    def keep(self, owner: object, nbytes: int, device: int, stream: Any) -> None:
        """Until what is on `stream` now is done. The device must be current."""
        with self._lock:
            batch, thread = self._batches[-1] if self._batches else None, threading.get_ident()
            joins = batch and batch.stream is stream and batch.device == device and batch.thread == thread
            if not (batch and joins and len(batch.owners) < _MOST_IN_A_BATCH and batch.nbytes + nbytes <= _BATCH_BYTES):
                self._release()
                self._batches.append(batch := _Batch(device, stream, thread))
                self._changed.notify()
            batch.event.record(stream)
            batch.owners.append(owner)
            batch.nbytes += nbytes
            self._bytes += nbytes

    def _release(self) -> None:
        batches = self._batches
        while batches and (batches[0].event.done or (len(batches) > 1 and self._bytes > _MOST_BYTES_KEPT)):
            oldest = batches.popleft()
            self._bytes -= oldest.nbytes
            oldest.event.synchronize()

    def _release_when_idle(self) -> None:
        # Otherwise a query here would end a capture in another thread.
        driver = require("cuda.bindings.driver")
        driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._batches)
                cp.cuda.runtime.setDevice(self._batches[0].device)
                self._release()
            time.sleep(_SECONDS_BETWEEN_RELEASES)
