"""cuBLASLt's product, bound directly: CuPy's cuBLAS obeys CUPY_TF32, adds no bias, and refuses a graph capture."""

import ctypes
import weakref
from collections.abc import Callable
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p, sizeof
from functools import cache, partial
from typing import Any

import cupy as cp

from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Gemm
from rawfuse.plan.memory import Tensor
from rawfuse.runtime.gpu import require

# From cublasLt.h.
_ALLOCATION_FAILED = 3
_DATA_TYPES = {Element.float32: 0, Element.float64: 1, Element.float16: 2, Element.bfloat16: 14}
_ARITHMETIC, _TF32 = {Element.float32: 68, Element.float64: 70}, 77
_TRANSPOSE_A, _TRANSPOSE_B, _EPILOGUE, _BIAS_POINTER, _ADD_BIAS = 3, 4, 7, 8, 4
_WORKSPACE_BYTES, _REDUCTIONS, _ALIGNMENTS = 1, 3, (5, 6, 7, 8)
_ANY_REDUCTION, _REDUCTION_IN_FULL_PRECISION = 7, 2
_Heuristic = c_uint64 * 12  # starts with the algorithm


class Multiplier:
    """A product with its algorithm chosen, for the current device. It never changes, so threads can share it."""

    def __init__(self, gemm: Gemm, bias: int | None) -> None:
        real, self._handle = gemm.element.real, _handle(cp.cuda.runtime.getDevice())
        self._operation = self._create("MatmulDesc", _TF32 if gemm.tf32 else _ARITHMETIC[real], _DATA_TYPES[real])
        # cuBLAS is column-major, so this is result.T = weight @ input.T.
        settings: dict[int, Any] = {_TRANSPOSE_A: c_int(1), _TRANSPOSE_B: c_int(_is_column_major(gemm.input))}
        if bias is not None:
            settings |= {_EPILOGUE: c_int(_ADD_BIAS), _BIAS_POINTER: c_void_p(bias)}
        _set("MatmulDesc", self._operation, settings)
        matrices = gemm.weight, gemm.input, gemm.result, gemm.result
        self._layouts = [self._layout(matrix) for matrix in matrices]
        self._one, self._zero = (byref((c_float if real is Element.float32 else c_double)(each)) for each in (1, 0))
        self._workspace_bytes = c_size_t(gemm.workspace.nbytes)

        reductions = _ANY_REDUCTION if gemm.result.element is real else _REDUCTION_IN_FULL_PRECISION
        wishes = {_WORKSPACE_BYTES: self._workspace_bytes, _REDUCTIONS: c_int(reductions)}
        wishes |= {key: c_int(matrix.alignment) for key, matrix in zip(_ALIGNMENTS, matrices, strict=True)}
        _set("MatmulPreference", preference := self._create("MatmulPreference"), wishes)
        self._algorithm, found = _Heuristic(), c_int()
        choose = _function("MatmulAlgoGetHeuristic")
        choose(self._handle, self._operation, *self._layouts, preference, 1, self._algorithm, byref(found))
        if not found:
            raise RuntimeError(f"cuBLAS has no kernel for {gemm.input.shape} by {gemm.weight.shape[::-1]}")

    def prepare(self, stream: int, x: int, weight: int, result: int, workspace: int) -> Callable[[], object]:
        """A call that queues the product. It is valid for as long as this object."""
        a, b, c, d = zip(map(c_void_p, (weight, x, result, result)), self._layouts, strict=True)
        operands = self._handle, self._operation, self._one, *a, *b, self._zero, *c, *d, self._algorithm
        return partial(_function("Matmul"), *operands, c_void_p(workspace), self._workspace_bytes, c_void_p(stream))

    def _layout(self, matrix: Tensor) -> c_void_p:
        step = 1 if _is_column_major(matrix) else -1
        sizes = *matrix.shape[::step], matrix.strides[::step][1]
        return self._create("MatrixLayout", _DATA_TYPES[matrix.element], *map(c_int64, sizes))

    def _create(self, kind: str, *arguments: object) -> c_void_p:
        _function(f"{kind}Create")(byref(created := c_void_p()), *arguments)
        weakref.finalize(self, _function(f"{kind}Destroy"), created).atexit = False
        return created


def _is_column_major(matrix: Tensor) -> bool:
    return matrix.strides[1] != 1


def _set(kind: str, target: c_void_p, attributes: dict[int, Any]) -> None:
    for key, value in attributes.items():
        _function(f"{kind}SetAttribute")(target, key, byref(value), c_size_t(sizeof(value)))


@cache
def _handle(device: int) -> c_void_p:
    """The device must be current."""
    _function("Create")(byref(handle := c_void_p()))
    return handle


@cache
def _function(name: str) -> Any:
    library = ctypes.CDLL(require("cuda.pathfinder").load_nvidia_dynamic_lib("cublasLt").abs_path)
    function = getattr(library, f"cublasLt{name}")
    function.errcheck = _raise_on_failure
    return function


def _raise_on_failure(status: int, function: Any, _: object) -> None:
    if status:
        error = MemoryError if status == _ALLOCATION_FAILED else RuntimeError
        raise error(f"{function.__name__} failed with cuBLAS status {status}")
