import gc
import sys
from importlib.metadata import version
from importlib.util import find_spec

import pytest

from benchmarks.floors import copy_rate, float16_rate
from rawfuse.runtime import gpu


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="for the shapes and layers that are drawn at random")


def pytest_benchmark_update_machine_info(config, machine_info):
    try:
        device, cupy = gpu.current_device(), gpu.require("cupy")
    except gpu.NoGpuError:
        return
    cuda = "{}.{}".format(*cupy.cuda.nvrtc.getVersion())
    peers = {"torch": "PyTorch", "jax": "JAX"}
    versions = [
        f"CuPy {cupy.__version__}",
        *(f"{name} {version(peer)}" for peer, name in peers.items() if find_spec(peer)),
    ]
    machine_info["rawfuse"] = {
        "Card": cupy.cuda.runtime.getDeviceProperties(device)["name"].decode(),
        "Host": f"{machine_info['cpu'].get('brand_raw')}, {machine_info['cpu'].get('count')} cores",
        "Versions": ", ".join([f"Python {machine_info['python_version']}", f"CUDA {cuda}", *versions]),
        "Rates of the floor": f"{copy_rate() / 1e12:.2f} TB/s, {2 * float16_rate() / 1e12:.0f} TFLOP/s",
    }


@pytest.fixture
def seed(request, benchmark):
    benchmark.extra_info["seed"] = request.config.getoption("--seed")
    return benchmark.extra_info["seed"]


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
