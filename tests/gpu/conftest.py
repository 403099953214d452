import pytest
from filelock import FileLock

from rawfuse.runtime import gpu
from tests.gpu.helpers import take_path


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
    """Runs a test as planned for this GPU, then as for the oldest one. It can also ask for any of tests/paths.py."""
    take_path(monkeypatch, request.param)


@pytest.fixture
def needs_memory(cp, tmp_path_factory):
    """Skips unless the card has this many GiB. Such tests run one at a time, also across pytest-xdist's workers."""

    def require(gibibytes):
        if cp.cuda.Device().mem_info[1] < gibibytes * 2**30:
            pytest.skip(f"needs a GPU with {gibibytes} GiB")

    with FileLock(tmp_path_factory.getbasetemp().parent / "gpu-memory.lock"):
        yield require
        cp.get_default_memory_pool().free_all_blocks()
