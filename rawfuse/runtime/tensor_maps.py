"""TMA descriptors for the product's operands."""

import ctypes
from functools import lru_cache

from rawfuse.plan.packing import LINE_HALVES
from rawfuse.runtime.gpu import require


@lru_cache(maxsize=1024)  # the pool hands out the same few addresses again and again
def encode(rows: int, halves: int, pitch: int, box_rows: int, fetch_bytes: int, address: int) -> bytes:
    driver = require("cuda.bindings.driver")
    status, encoded = driver.cuTensorMapEncodeTiled(
        driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        2,
        address,
        [driver.cuuint64_t(halves), driver.cuuint64_t(rows)],
        [driver.cuuint64_t(2 * pitch)],
        [driver.cuuint32_t(LINE_HALVES), driver.cuuint32_t(box_rows)],
        [driver.cuuint32_t(1)] * 2,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        getattr(driver.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{fetch_bytes}B"),
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status:
        raise RuntimeError(f"cuTensorMapEncodeTiled failed with {status!r} for {rows} rows of {halves} halves")
    return ctypes.string_at(encoded.getPtr(), 128)
