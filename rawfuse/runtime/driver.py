"""The driver's own functions, for a warm call, since the bindings' wrappers convert every argument every time."""

import ctypes
from functools import cache
from typing import Any

from rawfuse.runtime.gpu import NoGpuError, require

_INTERFACE = 12000


class Handle(ctypes.c_void_p):
    """An address that keeps its owner alive."""

    def __init__(self, address: int, owner: object = None) -> None:
        super().__init__(address)
        self.owner = owner


def require_success(status: int, name: str) -> None:
    if status:
        result = require("cuda.bindings.driver").CUresult
        error = MemoryError if status == result.CUDA_ERROR_OUT_OF_MEMORY else RuntimeError
        raise error(f"{name} failed with {result(status)!r}")


@cache
def driver_function(name: str) -> Any:
    """It takes ctypes values, and raises if it fails."""
    status, address, _ = require("cuda.bindings.driver").cuGetProcAddress(name.encode(), _INTERFACE, 0)
    if status or not address:
        raise NoGpuError("rawfuse needs a driver for CUDA 12 or later")
    function: Any = ctypes.CFUNCTYPE(ctypes.c_int)(address)
    function.errcheck = lambda status, *_: require_success(status, name) if status else None
    return function
