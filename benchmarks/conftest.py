import gc
import sys

import pytest

from rawfuse.runtime import gpu


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="for the shapes and layers that are drawn at random")


@pytest.fixture(scope="session")
def cupy():
    try:
        gpu.current_device()
    except gpu.NoGpuError as error:
        pytest.skip(str(error))
    return gpu.require("cupy")


@pytest.fixture
def cp(cupy):
    """CuPy. Each contender starts with the card's memory free."""
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    return cupy
