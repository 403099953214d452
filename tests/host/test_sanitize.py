"""The sanitizer's cases leave out no file of CUDA source."""

import re
from importlib.resources import files

from rawfuse.kernels import assemble
from rawfuse.plan import typical_target
from rawfuse.plan.launches import Kernel
from rawfuse.plan.packing import Form, Packing
from tests.sanitize import CASES


def test_every_kernel_and_header_is_in_some_case():
    kernels = [kernel for case in CASES for kernel in case.plan(typical_target("sm_90a")).kernels]
    assert any(kernel.cooperative for kernel in kernels)
    assert any(kernel.constants.get("RAW_INPUT") for kernel in kernels)
    assert any(kernel.constants.get("ABREAST") == 2 for kernel in kernels)  # which runs locate.cu first
    assert any(each.get("first_rows", 1e9) < each.get("rows", 0) for each in (kernel.arguments for kernel in kernels))
    kernels += [launch for launch in Packing(9, Form(9, 2)).pack_weights() if isinstance(launch, Kernel)]
    used = {name for kernel in kernels for name in re.findall(r'#line 1 "(.+\.cuh?)"', assemble(kernel).source)}
    assert {each.name for each in files("rawfuse.kernels").iterdir() if ".cu" in each.name} - used == {"locate.cu"}
