import gc
import sys

import pytest

from rawfuse.runtime import gpu


@pytest.fixture
def cp():
    """CuPy. Each contender starts with the card's memory free."""
    try:
        gpu.current_device()
    except gpu.NoGpuError as error:
        pytest.skip(str(error))
    cupy = gpu.require("cupy")
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    return cupy
