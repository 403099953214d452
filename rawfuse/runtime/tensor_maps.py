"""TMA descriptors for packed operands."""

import ctypes
from functools import lru_cache

import cupy as cp

from rawfuse.runtime.gpu import require

_BOX = (64, 128)  # halves by rows


@lru_cache(maxsize=1024)  # the pool hands out the same few addresses again and again
def encode(address: int, rows: int, halves: int) -> bytes:
    driver = require("cuda.bindings.driver")
    cp.cuda.runtime.setDevice(cp.cuda.runtime.getDevice())  # a new thread has no context until then
    status, encoded = driver.cuTensorMapEncodeTiled(
        driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        2,
        address,
        [driver.cuuint64_t(halves), driver.cuuint64_t(rows)],
        [driver.cuuint64_t(2 * halves)],
        [driver.cuuint32_t(size) for size in _BOX],
        [driver.cuuint32_t(1)] * 2,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status:
        raise RuntimeError(f"cuTensorMapEncodeTiled failed with {status!r} for {rows} rows of {halves} halves")
    return ctypes.string_at(encoded.getPtr(), 128)
