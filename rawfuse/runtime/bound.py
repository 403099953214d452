"""Launches that are compiled, with all arguments built but the addresses of a call."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeAlias

import cupy as cp

from rawfuse.kernels import assemble
from rawfuse.plan.launches import Fill, Gemm, Kernel, TensorMap
from rawfuse.plan.memory import Address, Port
from rawfuse.runtime import tensor_maps
from rawfuse.runtime.cublas import Multiplier
from rawfuse.runtime.launcher import Launcher

# Every address is an offset from one of a call's bases: the input's, the output's, the scratch's, or zero.
SCRATCH, ZERO = len(Port), len(Port) + 1
Bases: TypeAlias = tuple[int, int, int, int]
Locate: TypeAlias = Callable[[Address], tuple[int, int]]  # which base, and how far from it
ADDRESSES_KEPT = 8  # a loop of calls gets the same few from the pool
_BRIEF_BYTES = 64 << 20  # a kernel on fewer may end before the host has queued the next

_pack_pointer = struct.Struct("Q").pack


class Bound(Protocol):
    def prepare(self, bases: Bases, stream: int) -> Callable[[], object]:
        """The call that queues the work."""


class BoundKernel:
    def __init__(self, kernel: Kernel, locate: Locate) -> None:
        assembly = assemble(kernel)
        self.launcher, self._template = Launcher(kernel, assembly.source), bytearray(assembly.arguments.template)
        self._fields: list[tuple[int, int, int, Callable[[int], bytes]]] = []
        for at, field in assembly.arguments.pointers.items():
            if isinstance(field, TensorMap):
                sizes = field.rows, field.halves, field.pitch, field.box_rows, field.fetch_bytes
                self._add_field(at, *locate(field.address), partial(tensor_maps.encode, *sizes))
            else:
                self._add_field(at, *locate(field), _pack_pointer)
        self.uses_ports = any(base < SCRATCH for _, base, _, _ in self._fields)
        self.is_brief = sum(each.reach * each.element.size for each in set(kernel.tensors())) < _BRIEF_BYTES

    def _add_field(self, at: int, base: int, offset: int, encode: Callable[[int], bytes]) -> None:
        if base == ZERO:
            _put(self._template, at, encode(offset))
        else:
            self._fields.append((at, base, offset, encode))

    def arguments(self, bases: Bases) -> bytes:
        data = self._template.copy()
        for at, base, offset, encode in self._fields:
            _put(data, at, encode(bases[base] + offset))
        return bytes(data)

    def prepare(self, bases: Bases, stream: int) -> Callable[[], object]:
        return self.launcher.prepare(self.arguments(bases), stream)


class BoundFill:
    def __init__(self, fill: Fill, locate: Locate) -> None:
        self.fill, (self._base, self._offset) = fill, locate(fill.address)
        self.uses_ports = self._base < SCRATCH

    def address(self, bases: Bases) -> int:
        return bases[self._base] + self._offset

    def prepare(self, bases: Bases, stream: int) -> Callable[[], object]:
        return partial(cp.cuda.runtime.memsetAsync, self.address(bases), self.fill.byte, self.fill.nbytes, stream)


class BoundGemm:
    def __init__(self, gemm: Gemm, locate: Locate) -> None:
        buffers = gemm.input.buffer, gemm.weight.buffer, gemm.result.buffer, gemm.workspace
        self._places = [locate(Address(buffer)) for buffer in buffers]
        self._multiplier = Multiplier(gemm, bias=locate(Address(gemm.bias))[1] if gemm.bias else None)

    def prepare(self, bases: Bases, stream: int) -> Callable[[], object]:
        return self._multiplier.prepare(stream, *(bases[base] + offset for base, offset in self._places))


def _put(data: bytearray, at: int, field: bytes) -> None:
    data[at : at + len(field)] = field
