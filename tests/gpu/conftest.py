import dataclasses

import pytest
from filelock import FileLock

from rawfuse.plan import typical_target
from rawfuse.plan.schedule import product
from rawfuse.runtime import gpu
from tests import networks
from tests.tilings import force

_TILINGS = {"whole": "widest", "sliced": "widest, last wave sliced", "raw": "widest, raw"}


@pytest.fixture(autouse=True)
def cp(request):
    """CuPy, with a GPU behind it."""
    try:
        gpu.device_target(gpu.current_device())
    except gpu.NoGpuError as error:
        if request.config.getoption("--require-gpu"):
            pytest.fail(str(error))
        pytest.skip("needs an NVIDIA GPU (--require-gpu makes this a failure)")
    return gpu.require("cupy")


@pytest.fixture(params=["native", "cublas"])
def path(request, cp, monkeypatch):
    """Runs a test as planned for this GPU, then as for the oldest one: cuBLAS, and little shared memory.

    A test can also ask for a split product that is "whole", "sliced" along K, or of "raw" input where it can be.
    Only the native path streams a product of few rows or columns. The paths of tests/networks.py put all that they can
    on one kind of network kernel, and "steps" nothing.
    """
    if request.param in networks.KINDS:
        networks.force(monkeypatch, request.param)
    if request.param in _TILINGS:
        force(monkeypatch, _TILINGS[request.param])
    if request.param == "cublas":
        monkeypatch.setattr(product, "streaming", lambda *_: None)
        sm_count = gpu.device_target(gpu.current_device()).sm_count
        oldest = dataclasses.replace(typical_target("sm_75"), sm_count=sm_count)
        monkeypatch.setattr(gpu, "device_target", lambda device: oldest)


@pytest.fixture
def needs_memory(cp, tmp_path_factory):
    """Skips unless the card has this many GiB. Such tests run one at a time, also across pytest-xdist's workers."""

    def require(gibibytes):
        if cp.cuda.Device().mem_info[1] < gibibytes * 2**30:
            pytest.skip(f"needs a GPU with {gibibytes} GiB")

    with FileLock(tmp_path_factory.getbasetemp().parent / "gpu-memory.lock"):
        yield require
        cp.get_default_memory_pool().free_all_blocks()
