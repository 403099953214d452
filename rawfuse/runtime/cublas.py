"""cuBLAS's product, bound directly: CuPy's binding obeys CUPY_TF32 and refuses to run in a graph capture."""

import ctypes
import threading
from ctypes import POINTER, c_double, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Gemm
from rawfuse.runtime.gpu import require

_PLAIN, _TRANSPOSED = 0, 1
_ALLOCATION_FAILED = 3
_DATA_TYPES = {Element.float32: 0, Element.float64: 1, Element.float16: 2, Element.bfloat16: 14}
_ARITHMETIC = {Element.float32: (68, c_float), Element.float64: (70, c_double)}  # and the type of the two factors
_TF32 = 77
_ANY_ALGORITHM = -1
_MATRIX = [c_void_p, c_int, c_int64]  # an address, a data type and a leading dimension
_SIGNATURES: dict[str, list[Any]] = {
    "cublasCreate_v2": [POINTER(c_void_p)],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmEx_64": [
        *[c_void_p, c_int, c_int, c_int64, c_int64, c_int64],
        *[c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int],
    ],
}


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(require("cuda.pathfinder").load_nvidia_dynamic_lib("cublas").abs_path)
    for name, signature in _SIGNATURES.items():
        function = getattr(library, name)
        function.argtypes, function.errcheck = signature, _raise_on_failure
    return library


def _raise_on_failure(status: int, function: Any, _: object) -> None:
    if status:
        error = MemoryError if status == _ALLOCATION_FAILED else RuntimeError
        raise error(f"{function.__name__} failed with cuBLAS status {status}")


class Cublas:
    """A handle for the current device. A new one computes in true float32."""

    def __init__(self) -> None:
        self._handle = c_void_p()
        self._lock = threading.Lock()  # the stream and the workspace are the handle's state
        _library().cublasCreate_v2(self._handle)

    def multiply(self, gemm: Gemm, stream: int, x: int, weight: int, result: int, workspace: int) -> None:
        library, (arithmetic, factor) = _library(), _ARITHMETIC[gemm.element.real]
        operands, sums = _DATA_TYPES[gemm.element], _DATA_TYPES[gemm.element.real]
        with self._lock:
            library.cublasSetStream_v2(self._handle, stream)
            library.cublasSetWorkspace_v2(self._handle, workspace, gemm.workspace_bytes)
            # cuBLAS is column-major, so this is result.T = weight @ x.T.
            library.cublasGemmEx_64(
                *(self._handle, _TRANSPOSED, _PLAIN, gemm.cols, gemm.rows, gemm.depth),
                *(ctypes.byref(factor(1)), weight, operands, gemm.depth, x, operands, gemm.depth),
                *(ctypes.byref(factor(0)), result, sums, gemm.cols, _TF32 if gemm.tf32 else arithmetic, _ANY_ALGORITHM),
            )


@cache
def handle_for(device: int) -> Cublas:
    """The device must be current."""
    return Cublas()
