"""Finds CuPy and the GPU, and says what to install when either is missing."""

from functools import cache
from importlib import import_module
from typing import Any

from rawfuse.plan.target import OLDEST_CAPABILITY, Target

_INSTALL = 'install rawfuse with its "cuda13" extra, or "cuda12" for a driver older than 580'
_OLDEST_NVRTC_FOR_WGMMA = (12, 9)  # earlier ones refuse sm_90a beside the architecture that CuPy names


class NoGpuError(RuntimeError):
    """Something that kernels need is missing."""


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise NoGpuError(f"rawfuse cannot import {module} ({error}): {_INSTALL}") from error


def current_device() -> int:
    cupy = require("cupy")
    try:
        return int(cupy.cuda.runtime.getDevice())
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise NoGpuError(f"rawfuse found no NVIDIA GPU with a working driver ({error})") from error


@cache
def device_target(device: int) -> Target:
    cupy = require("cupy")
    properties = cupy.cuda.runtime.getDeviceProperties(device)
    capability = properties["major"] * 10 + properties["minor"]
    if capability < OLDEST_CAPABILITY:
        raise NoGpuError(
            f"rawfuse needs a GPU of sm_{OLDEST_CAPABILITY} or later, and device {device} is sm_{capability}"
        )
    try:
        nvrtc = cupy.cuda.nvrtc.getVersion()
    except (OSError, RuntimeError) as error:
        raise NoGpuError(f"rawfuse cannot load NVRTC ({error}): {_INSTALL}") from error
    return Target(
        capability,
        sm_count=properties["multiProcessorCount"],
        shared_bytes_per_sm=properties["sharedMemPerMultiprocessor"],
        split_product=capability == 90 and nvrtc >= _OLDEST_NVRTC_FOR_WGMMA,
    )
