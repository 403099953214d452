"""Array types and tests that need no CuPy import."""

import sys
from contextlib import nullcontext
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.exchange import GPU_MEMORY, described

Shape: TypeAlias = tuple[int, ...]
Dtype: TypeAlias = np.dtype[Any]
Floats: TypeAlias = NDArray[np.float64]
DeviceArray: TypeAlias = Any  # cupy.ndarray, which has no type stubs


def on_device(value: Any) -> bool:
    """Whether `value` is a CuPy array."""
    return is_cupys(value.__class__)


@cache
def is_cupys(kind: type) -> bool:
    """If nobody has imported CuPy, it is not."""
    return issubclass(kind, getattr(sys.modules.get("cupy"), "ndarray", ()))


def on_host(value: object) -> bool:
    """Whether `value` is a NumPy array. A masked one does not count, since its mask would be lost."""
    return isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray)


def _dlpack_device(value: Any) -> tuple[int, int] | None:
    """The kind of memory and the GPU that `value` is on, if it says so by DLPack."""
    kind, number = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (0, 0)
    return (kind, number) if kind in GPU_MEMORY else None


@cache  # so that a call pays for no import
def _foreign() -> Any:
    from rawfuse.runtime.gpu import require

    return require("rawfuse.runtime.foreign")


def as_array(value: Any) -> Any:
    """For `with`: another library's array as CuPy's or NumPy's, with no copy. Anything else is left as it is."""
    if description := described(value):
        return _foreign().by_exchange(value, *description)
    if isinstance(value, np.ndarray) or on_device(value):
        return nullcontext(value)
    if device := _dlpack_device(value):
        return _foreign().by_dlpack(value, device)
    if hasattr(value, "__cuda_array_interface__"):
        return _foreign().by_interface(value)
    if not hasattr(value, "__dlpack__"):
        return nullcontext(value)
    if "bfloat16" in str(getattr(value, "dtype", "")):  # which NumPy's DLPack and PyTorch's __array__ both lack
        from ml_dtypes import bfloat16

        return nullcontext(np.asarray(value.float() if hasattr(value, "float") else value).astype(bfloat16))
    return nullcontext(np.from_dlpack(value))


def is_floating(dtype: Dtype) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"
