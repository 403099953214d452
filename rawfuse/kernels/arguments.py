"""A kernel's one argument, `struct Args`: its declaration and its bytes, from the same list of fields."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Divisor, TensorMap
from rawfuse.plan.memory import Address, Tensor


class Arguments:
    """`template` has every number in place. The runtime fills in the `pointers`, by byte offset."""

    def __init__(self, fields: Mapping[str, "Argument | Array"], wide_index: bool, real: Element) -> None:
        self.template, self.alignment = b"", 8
        self.pointers: dict[int, Address | TensorMap] = {}
        lines = []
        for name, value in fields.items():
            if isinstance(value, Array):
                lines.append(f"  {value.c_type} {name}[{len(value.items)}];")
                for item in value.items:
                    self._append(item.template, item.alignment, item.pointers)
            else:
                c_type, alignment, data = _encode(value, 64 if wide_index else 32, real)
                lines.append(f"  {c_type} {name};")
                pointer = Address(value.buffer) if isinstance(value, Tensor) else value
                self._append(data, alignment, {0: pointer} if isinstance(pointer, Address | TensorMap) else {})
        self._append(b"", self.alignment, {})
        size = f"static_assert(sizeof(Args) == {len(self.template)});"
        self.declaration = "\n".join([f"struct alignas({self.alignment}) Args {{", *lines, "};", size])

    def _append(self, data: bytes, alignment: int, pointers: Mapping[int, Address | TensorMap]) -> None:
        self.alignment = max(self.alignment, alignment)
        self.template += bytes(-len(self.template) % alignment)
        self.pointers |= {len(self.template) + at: each for at, each in pointers.items()}
        self.template += data


@dataclass(frozen=True)
class Array:
    """Structs of one layout."""

    c_type: str
    items: Sequence[Arguments]


def _encode(value: Argument, bits: int, real: Element) -> tuple[str, int, bytes]:
    """A field's C type, alignment and bytes."""

    def indices(*numbers: int) -> bytes:
        return struct.pack(f"{len(numbers)}{'Q' if bits == 64 else 'I'}", *(number % 2**bits for number in numbers))

    match value:
        case int():
            return "Index", bits // 8, indices(value)
        case float():
            with np.errstate(over="ignore"):
                return "Real", real.size, np.array(value, real.name).tobytes()
        case Divisor(divisor):
            shift = (divisor - 1).bit_length()
            return "Divisor", bits // 8, indices(divisor, ((2**shift - divisor) << bits) // divisor + 1, shift)
        case Tensor():
            return f"{value.element.cuda}*", 8, bytes(8)
        case Address():
            return "char*", 8, bytes(8)
        case TensorMap():
            return "TensorMap", 64, bytes(128)
