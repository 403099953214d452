"""A program made ready for one device: compiled, with all arguments built but the addresses of a call."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, TypeAlias

import cupy as cp

from rawfuse.kernels import assemble
from rawfuse.layers.arrays import DeviceArray
from rawfuse.plan.launches import Fill, Gemm, Kernel, Launch
from rawfuse.plan.memory import Address, Buffer, Port, Scratch
from rawfuse.plan.program import Program
from rawfuse.runtime import cublas, tensor_maps
from rawfuse.runtime.launcher import Launcher

# Every address is an offset from one of a call's bases: the input's, the output's, the scratch's, or zero.
_SCRATCH, _ZERO = len(Port), len(Port) + 1
_Bases: TypeAlias = tuple[int, int, int, int]
_Bound: TypeAlias = Callable[[_Bases, int], Callable[[], object]]  # gives the call that queues a launch on a stream

# A graph has no way to say that it is gone, so what a capture touched stays for the life of the process.
_captured: list[object] = []


def keep_if_capturing(stream: Any, *things: object) -> bool:
    if capturing := bool(stream.ptr) and stream.is_capturing():
        _captured.append(things)
    return capturing


class Executable:
    """Build and call it with its device current. `stored` has the buffers that outlive a call."""

    def __init__(self, program: Program, stored: Mapping[Buffer, DeviceArray]) -> None:
        self._offsets, self._stored, self._scratch_bytes = program.offsets, stored, program.scratch_bytes
        launches = [self._bind(launch) for launch in program.launches]
        # A loop of calls gets the same few addresses from the pool.
        self._calls = lru_cache(maxsize=8)(lambda bases, stream: [launch(bases, stream) for launch in launches])

    def __call__(self, x: DeviceArray, out: DeviceArray) -> None:
        stream = cp.cuda.get_current_stream()
        # The pool reuses memory in stream order, so the scratch can go back to it as soon as the work is queued.
        scratch = cp.cuda.alloc(self._scratch_bytes)
        keep_if_capturing(stream, self, scratch, x, out)
        for call in self._calls((x.data.ptr, out.data.ptr, scratch.ptr, 0), stream.ptr):
            call()

    def _locate(self, address: Address) -> tuple[int, int]:
        """Which base, and how far from it."""
        buffer = address.buffer
        if isinstance(buffer, Port):
            return buffer.value, address.offset
        if isinstance(buffer, Scratch):
            return _SCRATCH, self._offsets[buffer] + address.offset
        return _ZERO, self._stored[buffer].data.ptr + address.offset

    def _bind(self, launch: Launch) -> _Bound:
        match launch:
            case Kernel():
                return self._bind_kernel(launch)
            case Fill(address, nbytes, byte):
                base, offset = self._locate(address)
                memset = cp.cuda.runtime.memsetAsync
                return lambda bases, stream: partial(memset, bases[base] + offset, byte, nbytes, stream)
            case Gemm():
                multiply = partial(cublas.handle_for(cp.cuda.runtime.getDevice()).multiply, launch)
                places = [self._locate(each) for each in (launch.input, launch.weight, launch.result, launch.workspace)]
                return lambda bases, stream: partial(multiply, stream, *(bases[at] + by for at, by in places))

    def _bind_kernel(self, kernel: Kernel) -> _Bound:
        assembly = assemble(kernel)
        launcher, template = Launcher(kernel, assembly.source), assembly.arguments.template
        addresses = [(at // 8, *self._locate(address)) for at, address in assembly.arguments.addresses.items()]
        maps = [(at, *self._locate(each.address), each) for at, each in assembly.arguments.tensor_maps.items()]

        def prepare(bases: _Bases, stream: int) -> Callable[[], object]:
            data = bytearray(template)
            words = memoryview(data).cast("Q")
            for word, base, offset in addresses:
                words[word] = bases[base] + offset
            for at, base, offset, each in maps:
                sizes = each.rows, each.halves, each.pitch, each.box_rows, each.fetch_bytes
                data[at : at + 128] = tensor_maps.encode(bases[base] + offset, *sizes)
            return launcher.prepare(data, stream)

        return prepare
