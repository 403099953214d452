"""How rawfuse is timed: the wall clock around short bursts of calls, with a rest before each.

A card slows down under sustained power, so bursts measure the kernels rather than the cooling.
"""

import statistics
import time
from collections.abc import Callable

from rawfuse.runtime.gpu import require

ROUNDS = 5
_BURST_SECONDS = 0.015
_REST_SECONDS = 0.030
_IDLE_SECONDS = 0.001  # readings this close have had no burst between them


class RestingClock:
    """Each reading waits for the device, and rests it if it has worked. Rests do not count as time."""

    def __init__(self) -> None:
        self._rested, self._latest = 0.0, time.perf_counter()

    def read(self) -> float:
        require("cupy").cuda.runtime.deviceSynchronize()
        stopped = time.perf_counter()
        reading = stopped - self._rested
        if reading - self._latest > _IDLE_SECONDS:
            time.sleep(_REST_SECONDS)
        self._latest = reading
        self._rested += time.perf_counter() - stopped
        return reading


def seconds_per_call(call: Callable[[], object], calls: int) -> float:
    clock = RestingClock()
    start = clock.read()
    for _ in range(calls):
        call()
    return (clock.read() - start) / calls


def calls_per_burst(call: Callable[[], object]) -> int:
    """Also warms `call` up."""
    call()
    calls = 3
    while (seconds := seconds_per_call(call, calls)) * calls < _IDLE_SECONDS:  # or the wait would be much of it
        calls *= 8
    return max(3, round(_BURST_SECONDS / seconds))


def median_seconds(call: Callable[[], object]) -> float:
    calls = calls_per_burst(call)
    return statistics.median(seconds_per_call(call, calls) for _ in range(ROUNDS))
