"""The calls that have been planned and compiled for a model, kept for as long as its parameters are."""

import weakref
from collections.abc import Hashable
from dataclasses import dataclass

import cupy as cp

from rawfuse.layers.arrays import DeviceArray
from rawfuse.layers.base import Layer
from rawfuse.layers.parameter import Changes, Statistic
from rawfuse.plan import plan
from rawfuse.plan.memory import PairOrder, Stored
from rawfuse.runtime import gpu
from rawfuse.runtime.copies import device_copy
from rawfuse.runtime.executable import Executable, keep_if_capturing
from rawfuse.runtime.layout import Output, bytes_spanned, input_tensor
from rawfuse.runtime.placement import pair_order
from rawfuse.runtime.profiling import step_names

_MOST_CALLS_KEPT = 256  # for each model


class _InUse:
    """Device copies of parameters. When the last call that has them goes, any stream may still be reading them."""

    def __init__(self) -> None:
        self.copies: dict[tuple[Stored, int], DeviceArray] = {}  # with the device
        weakref.finalize(self, _await_readers, self.copies).atexit = False


def _await_readers(copies: dict[tuple[Stored, int], DeviceArray]) -> None:
    if copies and not keep_if_capturing(cp.cuda.get_current_stream(), copies):  # a capture cannot wait
        for device in {device for _, device in copies}:
            cp.cuda.Device(device).synchronize()


@dataclass(frozen=True, eq=False)
class Call:
    output: Output
    executable: Executable
    in_use: _InUse
    statistics: list[tuple[Statistic, int]]  # each with its count of moves when the call was built
    input_bytes: range  # from the input's address

    def reads(self, x: DeviceArray, dense: DeviceArray) -> bool:
        """Whether the two may overlap. CuPy would say no for any that came from another library."""
        offset = dense.data.ptr - x.data.ptr
        return bool(offset < self.input_bytes.stop and offset + dense.nbytes > self.input_bytes.start)


class Calls:
    """It holds no reference to the model, so both are freed together."""

    def __init__(self, model: Layer) -> None:
        self._inner = [layer for _, layer in model.walk()][1:]
        self._start(revision=-1)

    def _start(self, revision: int) -> None:
        self.prepared: dict[Hashable, Call] = {}  # from the one that has waited longest for a use
        self.checked: dict[Hashable, tuple[object, Call]] = {}  # by layout, with the last change before the check
        self._revision, self._in_use = revision, _InUse()

    def find(self, model: Layer, x: DeviceArray, layout: Hashable, tf32: bool) -> Call:
        """The call for the model as it is now. The device of `x` must be current."""
        if call := self._valid(self._key(model, layout)):
            return call
        with Changes.lock:  # one for all models, since they may share parameters and kernels
            if call := self._valid(key := self._key(model, layout)):  # another thread was first
                return call
            if self._revision != key[0]:
                self._start(revision=key[0])
            call = self._prepare(model, x, tf32)
            if len(self.prepared) >= _MOST_CALLS_KEPT:
                self._evict()
            if self._key(model, layout) == key:  # or another thread changed one layer meanwhile
                self.prepared[key] = call
        return call

    def _key(self, model: Layer, layout: Hashable) -> tuple[int, tuple[bool, ...], Hashable]:
        layers = (model, *self._inner)
        return sum([layer.revision for layer in layers]), tuple([layer.training for layer in layers]), layout

    def _valid(self, key: Hashable) -> Call | None:
        call = self.prepared.get(key)
        return call if call and all(statistic.moves == moves for statistic, moves in call.statistics) else None

    def _evict(self) -> None:
        """A warm call records nothing, but those since the last eviction are the ones that have been checked."""
        checked, self.checked = self.checked.copy(), {}
        recent = {call for _, call in checked.values()}
        self.prepared = dict(sorted(self.prepared.items(), key=lambda item: item[1] in recent)[1:])

    def _prepare(self, model: Layer, x: DeviceArray, tf32: bool) -> Call:
        device = x.data.device_id
        planned = plan(model, input_tensor(model, x), gpu.device_target(device), tf32)
        buffers = [buffer for launch in planned.program.launches for buffer in launch.buffers()]
        stored = {buffer: device_copy(buffer) for buffer in buffers if isinstance(buffer, Stored)}
        tables = {buffer: pair_order(device) for buffer in buffers if isinstance(buffer, PairOrder)}
        self._in_use.copies.update({(buffer, device): array for buffer, array in stored.items()})
        statistics = [each.parameter for each in stored if isinstance(each.parameter, Statistic)]
        executable = Executable(planned.program, dict([*stored.items(), *tables.items()]), step_names(planned))
        moves = [(each, each.moves) for each in statistics]
        return Call(Output(planned.output), executable, self._in_use, moves, bytes_spanned(x))
