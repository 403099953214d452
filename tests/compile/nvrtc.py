"""Compiles a planned kernel as CuPy would, but for any architecture and with no GPU."""

import re
from dataclasses import dataclass
from functools import cache

from cuda.bindings import nvrtc

from rawfuse.kernels import assemble


@dataclass(frozen=True)
class Build:
    log: str
    cubin: bytes

    @property
    def spilled_bytes(self):
        return sum(map(int, re.findall(r"(\d+) bytes spill", self.log)))

    @property
    def static_shared_bytes(self):
        return sum(map(int, re.findall(r"(\d+) bytes smem", self.log)))


def build(kernel, arch):
    return _compile(assemble(kernel).source, kernel.name, arch)


@cache
def _compile(source, name, arch):
    # A build from the driver's cache would have no log.
    options = [f"-arch={arch}", "-std=c++17", "-default-device", "-ftz=true", "--ptxas-options=-v", "--no-cache"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), f"{name}.cu".encode(), 0, [], [])
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert not failed, log.decode()
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    return Build(log.decode(), bytes(cubin))
