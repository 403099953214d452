"""Describes a GPU array through DLPack's C interface, in a fifth of the time of PyTorch's `__dlpack__`."""

import ctypes
from ctypes import POINTER, PYFUNCTYPE, c_char_p, c_int, c_int32, c_int64, c_uint32, c_uint64, c_void_p, py_object
from functools import cache
from typing import Any, TypeAlias

Layout: TypeAlias = tuple[Any, ...]  # the address, the device, the dtype's name, the sizes, and the strides in values

GPU_MEMORY = (2, 13)  # DLPack's kinds: plain and managed
_MAJOR_VERSION = 1
# By a DLDataType's one lane, bits and code, as one word.
_DTYPES = {0x1_10_02: "float16", 0x1_20_02: "float32", 0x1_40_02: "float64", 0x1_10_04: "bfloat16"}


class _Tensor(ctypes.Structure):
    """DLTensor."""

    _fields_ = (
        *(("data", c_uint64), ("kind", c_int32), ("device", c_int32), ("rank", c_int32), ("dtype", c_uint32)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


class _Interface(ctypes.Structure):
    """DLPackExchangeAPI. A function that fails sets an exception, which ctypes raises."""

    _fields_ = (
        *(("major", c_uint32), ("minor", c_uint32), ("unused", c_void_p * 4)),
        ("describe", PYFUNCTYPE(c_int, py_object, POINTER(_Tensor))),
        ("current_stream", PYFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_uint64))),
    )


def described(producer: Any) -> tuple[Layout, int] | None:
    """With the producer's current stream. None leaves it to `__dlpack__`, which also refuses what needs a gradient."""
    if not (functions := _functions_of(producer.__class__)) or getattr(producer, "requires_grad", False):
        return None
    describe, current_stream = functions
    try:
        describe(producer, tensor := _Tensor())
    except RuntimeError:  # `__dlpack__` says why more clearly
        return None
    data, kind, device, rank, strides = tensor.data, tensor.kind, tensor.device, tensor.rank, tensor.strides
    if not (kind in GPU_MEMORY and data and strides and (dtype := _DTYPES.get(tensor.dtype))):
        return None
    layout = data + tensor.byte_offset, device, dtype, *tensor.shape[:rank], *strides[:rank]
    current_stream(kind, device, stream := c_uint64())
    return layout, stream.value


@cache
def _functions_of(kind: type) -> tuple[Any, Any] | None:
    """A subclass may keep its values elsewhere, so what it inherits does not count."""
    if (capsule := vars(kind).get("__dlpack_c_exchange_api__")) is None:
        return None
    address_in = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    interface = _Interface.from_address(address_in(capsule, b"dlpack_exchange_api"))
    usable = interface.major == _MAJOR_VERSION and interface.describe
    return (interface.describe, interface.current_stream) if usable else None
