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


@cache
def driver_function(name: str) -> Any:
    """It takes ctypes values, and raises if it fails."""
    driver = require("cuda.bindings.driver")

    def raise_on_failure(status: int, *_: object) -> None:
        if status:
            error = MemoryError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else RuntimeError
            raise error(f"{name} failed with {driver.CUresult(status)!r}")

    status, address, _ = driver.cuGetProcAddress(name.encode(), _INTERFACE, 0)
    if status or not address:
        raise NoGpuError("rawfuse needs a driver for CUDA 12 or later")
    function: Any = ctypes.CFUNCTYPE(ctypes.c_int)(address)
    function.errcheck = raise_on_failure
    return function
