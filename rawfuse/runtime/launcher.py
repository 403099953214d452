"""Launches a compiled kernel through the driver, since CuPy cannot let one kernel start before another has ended."""

import ctypes
from functools import lru_cache
from typing import Any

import cupy as cp

from rawfuse.plan.launches import Kernel
from rawfuse.runtime.gpu import device_target, require

_OLDEST_THAT_OVERLAPS = 90  # see follow_earlier_kernels in kernels/basics.cuh


class Parameters:
    """A kernel's one argument, as the driver takes it."""

    def __init__(self, data: bytearray) -> None:
        self._data = (ctypes.c_char * len(data)).from_buffer(data)
        self._pointer = ctypes.c_void_p(ctypes.addressof(self._data))
        self.address = ctypes.addressof(self._pointer)


class Launcher:
    """Build and call it with its device current."""

    def __init__(self, kernel: Kernel, source: str) -> None:
        driver, device = require("cuda.bindings.driver"), cp.cuda.runtime.getDevice()
        self._name, self._launch = kernel.name, driver.cuLaunchKernelEx
        self._compiled = _compile(source, kernel.name, kernel.arch, kernel.shared_bytes, device)
        self._function = driver.CUfunction(self._compiled.kernel.ptr)
        blocks, threads, shared_bytes = kernel.blocks, kernel.threads, kernel.shared_bytes

        attribute = driver.CUlaunchAttribute()
        if kernel.cooperative:
            attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            attribute.value.cooperative = 1
        elif device_target(device).capability >= _OLDEST_THAT_OVERLAPS:
            attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            attribute.value.programmaticStreamSerializationAllowed = 1

        @lru_cache(maxsize=8)
        def configuration(stream: int) -> Any:
            config = driver.CUlaunchConfig()
            config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
            config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
            config.sharedMemBytes, config.hStream = shared_bytes, driver.CUstream(stream)
            config.attrs, config.numAttrs = [attribute], 1
            return config

        self._configuration = configuration

    def __call__(self, parameters: Parameters, stream: int) -> None:
        (status,) = self._launch(self._configuration(stream), self._function, parameters.address, 0)
        if status:
            raise RuntimeError(f"launching the {self._name} kernel failed with {status!r}")


@lru_cache(maxsize=1024)
def _compile(source: str, name: str, arch: str | None, shared_bytes: int, device: int) -> Any:
    """`device` is part of the key because a function's attributes are set for each device."""
    function = cp.RawModule(code=source, options=(f"-arch={arch}",) if arch else ()).get_function(name)
    function.max_dynamic_shared_size_bytes = shared_bytes
    return function
