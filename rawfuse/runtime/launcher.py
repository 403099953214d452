"""Launches a compiled kernel through the driver, since CuPy cannot let one kernel start before another has ended."""

import ctypes
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import cupy as cp

from rawfuse.plan.launches import Kernel
from rawfuse.runtime.driver import Handle, driver_function
from rawfuse.runtime.gpu import device_target, require

_OLDEST_THAT_OVERLAPS = 90  # see follow_earlier_kernels in kernels/basics.cuh
_Listing = ctypes.c_char_p * 1  # of a kernel's arguments


class Launcher:
    """Build and call it with its device current."""

    def __init__(self, kernel: Kernel, source: str) -> None:
        driver, device = require("cuda.bindings.driver"), cp.cuda.runtime.getDevice()
        compiled = _compile(source, kernel.name, kernel.arch, kernel.shared_bytes, device)
        self._function = Handle(compiled.kernel.ptr, compiled)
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
            return Handle(config.getPtr(), config)

        self._configuration, self._kernel = configuration, kernel

    def prepare(self, arguments: bytes, stream: int) -> Callable[[], object]:
        """A call that queues the kernel, with nothing left to convert."""
        return partial(
            driver_function("cuLaunchKernelEx"), self._configuration(stream), self._function, _Listing(arguments), None
        )

    def node(self, arguments: bytes) -> "KernelNode":
        kernel, listing = self._kernel, _Listing(arguments)
        parameters = require("cuda.bindings.driver").CUDA_KERNEL_NODE_PARAMS()
        parameters.func, parameters.kernelParams = self._function.value, ctypes.addressof(listing)
        parameters.gridDimX, parameters.gridDimY, parameters.gridDimZ = kernel.blocks, 1, 1
        parameters.blockDimX, parameters.blockDimY, parameters.blockDimZ = kernel.threads, 1, 1
        parameters.sharedMemBytes = kernel.shared_bytes
        return KernelNode(arguments, parameters, kernel.cooperative, listing)


class KernelNode(NamedTuple):
    """A launch as a graph takes it."""

    arguments: bytes
    parameters: Any
    cooperative: bool
    listing: object  # that the parameters point to


@lru_cache(maxsize=1024)
def _compile(source: str, name: str, arch: str | None, shared_bytes: int, device: int) -> Any:
    """`device` is part of the key because a function's attributes are set for each device."""
    function = cp.RawModule(code=source, options=(f"-arch={arch}",) if arch else ()).get_function(name)
    # CuPy gives every launch of one source the same function.
    function.max_dynamic_shared_size_bytes = max(shared_bytes, function.max_dynamic_shared_size_bytes)
    if arch:  # Hopper, whose clusters may then have 16 blocks
        driver = require("cuda.bindings.driver")
        large_clusters = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        driver.cuFuncSetAttribute(function.kernel.ptr, large_clusters, 1)
    return function
