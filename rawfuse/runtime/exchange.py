"""Views an array through DLPack's C interface, which takes a tenth of the time of PyTorch's `__dlpack__`."""

import ctypes
from ctypes import (
    POINTER,
    PYFUNCTYPE,
    byref,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)
from functools import cache, lru_cache
from typing import Any

import cupy as cp
import numpy as np

from rawfuse.layers.arrays import DeviceArray
from rawfuse.runtime.gpu import require

_MAJOR_VERSION = 1
# By a DLDataType's code, bits and one lane, as one word.
_DTYPES = {0x1_10_02: "float16", 0x1_20_02: "float32", 0x1_40_02: "float64", 0x1_10_04: "bfloat16"}
_capsule_pointer = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class _Tensor(ctypes.Structure):
    """DLTensor."""

    _fields_ = (
        *(("data", c_uint64), ("kind", c_int32), ("device", c_int32), ("ndim", c_int32), ("dtype", c_uint32)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


class _Interface(ctypes.Structure):
    """DLPackExchangeAPI. A function that fails sets an exception, which ctypes raises."""

    _fields_ = (
        *(("major", c_uint32), ("minor", c_uint32), ("unused", c_void_p * 4)),
        ("describe", PYFUNCTYPE(c_int, py_object, c_void_p)),
        ("current_stream", PYFUNCTYPE(c_int, c_int32, c_int32, c_void_p)),
    )


def exchanged(producer: Any) -> tuple[DeviceArray, int] | None:
    """A view that does not own its memory, and the producer's stream. None if it must go through `__dlpack__`."""
    if not (functions := _functions_of(producer.__class__)) or getattr(producer, "requires_grad", False):
        return None
    describe, current_stream = functions
    describe(producer, byref(tensor := _Tensor()))
    if tensor.dtype not in _DTYPES or not tensor.data or not tensor.strides:
        return None
    rank, device = tensor.ndim, tensor.device
    current_stream(tensor.kind, device, byref(stream := c_uint64()))
    address = tensor.data + tensor.byte_offset
    return _view(address, device, tensor.dtype, *tensor.shape[:rank], *tensor.strides[:rank]), stream.value


@cache
def _functions_of(kind: type) -> tuple[Any, Any] | None:
    """A subclass may keep its values elsewhere, so what it inherits does not count."""
    if (capsule := vars(kind).get("__dlpack_c_exchange_api__")) is None:
        return None
    interface = _Interface.from_address(_capsule_pointer(capsule, b"dlpack_exchange_api"))
    usable = interface.major == _MAJOR_VERSION and interface.describe
    return (interface.describe, interface.current_stream) if usable else None


@lru_cache(maxsize=64)  # a loop of calls sees the same few addresses
def _view(address: int, device: int, code: int, *layout: int) -> DeviceArray:
    name, rank = _DTYPES[code], len(layout) // 2
    dtype = np.dtype(require("ml_dtypes").bfloat16 if name == "bfloat16" else name)
    memory = cp.cuda.MemoryPointer(cp.cuda.UnownedMemory(address, 0, None, device), 0)
    return cp.ndarray(layout[:rank], dtype, memory, [stride * dtype.itemsize for stride in layout[rank:]])
