"""A kernel's one argument, `struct Args`: its declaration and its bytes, from the same list of fields."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Divisor, TensorMap
from rawfuse.plan.memory import Address, Tensor
from rawfuse.plan.tiles import round_up

_ALIGNMENT = 64  # a TensorMap's


@dataclass(frozen=True)
class Arguments:
    """`template` has every number in place. The runtime fills in the `addresses` and `tensor_maps`, by byte offset."""

    declaration: str
    template: bytes
    addresses: Mapping[int, Address]
    tensor_maps: Mapping[int, TensorMap]


def lay_out(fields: Mapping[str, Argument], wide_index: bool, real: Element) -> Arguments:
    lines, template, addresses, tensor_maps = [], bytearray(), {}, {}
    for name, value in fields.items():
        c_type, alignment, data = _encode(value, 64 if wide_index else 32, real)
        template += bytes(-len(template) % alignment)
        if isinstance(value, Tensor | Address):
            addresses[len(template)] = value if isinstance(value, Address) else Address(value.buffer)
        elif isinstance(value, TensorMap):
            tensor_maps[len(template)] = value
        template += data
        lines.append(f"  {c_type} {name};")
    size = round_up(len(template), _ALIGNMENT)
    declaration = "\n".join(["struct Args {", *lines, "};", f"static_assert(sizeof(Args) <= {size});"])
    return Arguments(declaration, bytes(template.ljust(size, b"\0")), addresses, tensor_maps)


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
            return "TensorMap", _ALIGNMENT, bytes(128)
