"""Array types and tests that need no CuPy import."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Shape: TypeAlias = tuple[int, ...]
Dtype: TypeAlias = np.dtype[Any]
Floats: TypeAlias = NDArray[np.float64]
DeviceArray: TypeAlias = Any  # cupy.ndarray, which has no type stubs


def on_device(value: object) -> bool:
    """Whether `value` is a CuPy array. If nobody has imported CuPy, it is not."""
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def on_host(value: object) -> bool:
    """Whether `value` is a NumPy array. A masked one does not count, since its mask would be lost."""
    return isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray)


def is_floating(dtype: Dtype) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"
