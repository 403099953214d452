"""A program made ready for one device, and the call that queues it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import cupy as cp

from rawfuse.layers.arrays import DeviceArray
from rawfuse.plan.launches import Fill, Kernel, Launch
from rawfuse.plan.memory import Address, Buffer, Port, Scratch
from rawfuse.plan.program import Program
from rawfuse.runtime.bound import ADDRESSES_KEPT, SCRATCH, ZERO, Bases, Bound, BoundFill, BoundGemm, BoundKernel
from rawfuse.runtime.profiling import in_ranges
from rawfuse.runtime.replay import Habit, Replay

# A graph has no way to say that it is gone, so what a capture touched stays for the life of the process.
_captured: list[object] = []
_current_stream, _allocate = cp.cuda.get_current_stream, cp.cuda.alloc


def keep_if_capturing(stream: Any, *things: object) -> bool:
    if capturing := bool(stream.ptr) and stream.is_capturing():
        _captured.append(things)
    return capturing


class Executable:
    """Build and call it with its device current. `stored` has the buffers that outlive a call."""

    def __init__(
        self, program: Program, stored: Mapping[Buffer, DeviceArray], names: Sequence[tuple[str, int]] = ()
    ) -> None:
        self._offsets, self._stored, self._scratch_bytes = program.offsets, stored, program.scratch_bytes
        launches = [self._bind(launch) for launch in program.launches]
        launches = list(in_ranges(launches, names)) if names else launches  # and then there are no graphs to hide them
        self._one_by_one, self._grouped = _preparing(launches), _preparing(list(_in_replays(launches)))

    def queue(self, x: DeviceArray, out: DeviceArray) -> None:
        stream = _current_stream()
        # The pool reuses memory in stream order, so the scratch can go back to it as soon as the work is queued.
        scratch = _allocate(self._scratch_bytes) if self._scratch_bytes else None
        # A capture cannot take the launch of another graph.
        calls = self._one_by_one if stream.ptr and keep_if_capturing(stream, self, scratch, x, out) else self._grouped
        for call in calls((x.data.ptr, out.data.ptr, 0 if scratch is None else scratch.ptr, 0), stream.ptr):
            call()

    def _locate(self, address: Address) -> tuple[int, int]:
        buffer = address.buffer
        if isinstance(buffer, Port):
            return buffer.value, address.offset
        if isinstance(buffer, Scratch):
            return SCRATCH, self._offsets[buffer] + address.offset
        return ZERO, self._stored[buffer].data.ptr + address.offset

    def _bind(self, launch: Launch) -> Bound:
        if isinstance(launch, Kernel):
            return BoundKernel(launch, self._locate)
        return BoundFill(launch, self._locate) if isinstance(launch, Fill) else BoundGemm(launch, self._locate)


def _preparing(launches: Sequence[Bound]) -> Callable[[Bases, int], list[Callable[[], object]]]:
    return lru_cache(ADDRESSES_KEPT)(lambda bases, stream: [launch.prepare(bases, stream) for launch in launches])


def _in_replays(launches: Sequence[Bound]) -> Iterator[Bound]:
    def fits_a_graph(launch: Bound) -> bool:
        return isinstance(launch, BoundKernel) or (isinstance(launch, BoundFill) and not launch.uses_ports)

    for fits, group in groupby(launches, fits_a_graph):
        run: list[Any] = list(group)
        if fits and len(run) > 1:
            yield Replay(run)
        else:
            yield from (Habit(each) if isinstance(each, BoundKernel) and each.is_brief else each for each in run)
