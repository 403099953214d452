"""The launches of a product on cuBLAS, and a model of their time on an H100."""

import math
from dataclasses import replace

from rawfuse.plan.addressing import View
from rawfuse.plan.elements import VECTOR_BYTES, Element
from rawfuse.plan.launches import Gemm, Launch
from rawfuse.plan.memory import Scratch, Stored, Tensor
from rawfuse.plan.schedule.after_sums import after_sums, is_narrow
from rawfuse.plan.schedule.operands import copying_rows
from rawfuse.plan.schedule.tail import Tail
from rawfuse.plan.steps import Pending, Product
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import round_up

_WORKSPACE_BYTES, _HOPPER_WORKSPACE_BYTES = 4 << 20, 32 << 20  # as NVIDIA advises
_WORKSPACE_BYTES_WITH_BIAS = 1 << 20  # with more, its choice among these kernels measured up to twice as slow
_DEEP_FLOAT64, _WIDE_FLOAT64 = 160, 32  # its kernels with a bias multiply at half the rate, which tells beyond both
_DEEP_HALVES = 3072  # from here it often slices K, and needs room for float32 sums of each slice
_MANY_MULTIPLY_ADDS = {2: 1 << 30, 8: 1 << 29}  # by the size of a value
# Tensor cores are slow on unaligned rows, but with fewer features than these an aligned copy costs more.
_FEWEST_FEATURES_TO_ALIGN_FOR, _FEWEST_FEATURES_TO_TURN_FOR = 128, 512

# In microseconds, fitted to the times of 130 random shapes.
_START, _HOSTS_TIME, _AN_OPERAND_BYTE, _A_SUM_BYTE, _A_LATER_PASS, _TILE = 8.0, 16.0, 3e-7, 6e-7, 2.8e-6, 64
# By the bytes that all rows are aligned to.
_A_MULTIPLY_ADD = {"half": {2: 2e-8, 4: 9e-9, 8: 9e-9, 16: 2e-9}, "tf32": {4: 1.9e-8, 8: 1.9e-8, 16: 4.4e-9}}
_A_FLOAT32_MULTIPLY_ADD, _COPYING_A_VALUE = 3.5e-8, 3e-6


def on_cublas(pending: Pending, product: Product, tail: Tail, target: Target) -> list[Launch]:
    launches: list[Launch] = []
    weight = product.weights(aligned=False)
    if not (matrix := as_matrix(pending, product)):
        weight = product.weights(aligned=_wants_aligning(product))
        copy = Tensor.scratch((*pending.shape[:-1], weight.strides[0]), product.element)
        launches.append(copying_rows(pending, copy))
        matrix = Tensor.dense(copy.buffer, (tail.view.rows, copy.shape[-1]), copy.element)
        weight = replace(weight, shape=(product.features, copy.shape[-1]))

    element = product.element if _does_everything(product, tail) else product.element.real
    workspace, bias = Scratch(_HOPPER_WORKSPACE_BYTES if target.capability >= 90 else _WORKSPACE_BYTES), None
    if (parameter := product.branches[0].bias) and _adds_bias(product, tail):
        bias = Stored(parameter, element)
        if element.size > 2 or product.depth < _DEEP_HALVES:
            workspace = Scratch(_WORKSPACE_BYTES_WITH_BIAS)
    sums = Tensor.scratch((tail.view.rows, product.features), element)
    replaces = tail.is_pointwise or not (tail.branches > 1 or tail.pool or is_narrow(tail))  # each value in its place
    if tail.result and tail.result.element is element and replaces:
        sums = replace(sums, buffer=tail.result.buffer)
    gemm = Gemm(product.layers, matrix, weight, bias, sums, workspace, product.tf32)
    return [*launches, gemm, *([] if _does_everything(product, tail) else after_sums(sums, tail, target))]


def as_matrix(pending: Pending, product: Product) -> Tensor | None:
    """The input as cuBLAS can read it in place: rows by K, with a stride of 1 along one of the two."""
    rows, depth, element = View.last_axis(pending.shape).rows, product.depth, product.element
    matrix = pending.source.reshaped(pending.shape, (rows, depth))
    if pending.chain or not matrix or matrix.element is not element:
        return None
    down, along = matrix.strides[0] if rows > 1 else depth, matrix.strides[1] if depth > 1 else 1
    matrix = replace(matrix, strides=(down, along))
    aligned = math.gcd(matrix.alignment, depth * element.size) == VECTOR_BYTES
    if not aligned and _wants_aligning(product) and (along == 1 or product.features >= _FEWEST_FEATURES_TO_TURN_FOR):
        return None
    return matrix if (along == 1 and down >= depth) or (down == 1 and along >= rows) else None


def _wants_aligning(product: Product) -> bool:
    """Whether a copy with aligned rows would pay. It cannot unless the result's are aligned too."""
    features = product.features
    return product.element.size == 2 and features >= _FEWEST_FEATURES_TO_ALIGN_FOR and features % 8 == 0


def microseconds_on_cublas(matrix: Tensor | None, product: Product, tail: Tail) -> float:
    """In any dtype but float64. With no `matrix` to read in place, the input is copied."""
    rows, size, later = tail.view.rows, product.element.size, not _does_everything(product, tail)
    alignment = math.gcd(matrix.alignment if matrix else VECTOR_BYTES, product.depth * size, product.features * size)
    rates = _A_MULTIPLY_ADD.get("half" if size == 2 else "tf32" if product.tf32 else "", {})
    time = _START + (rows + product.features) * product.depth * size * _AN_OPERAND_BYTE
    time += rows * product.features * (size * _A_SUM_BYTE + later * _A_LATER_PASS)
    time += rows * product.depth * round_up(product.features, _TILE) * rates.get(alignment, _A_FLOAT32_MULTIPLY_ADD)
    return max(time + (0 if matrix else rows * product.depth * _COPYING_A_VALUE), _HOSTS_TIME)


def _adds_bias(product: Product, tail: Tail) -> bool:
    """Fewer of its kernels can, so it does only where that spares a pass. The bias must have the result's dtype."""
    bias, element = product.branches[0].bias, product.element
    if not bias or tail.branches > 1 or len(tail.stages) > 1 or _slices_slowly(product, tail):
        return False
    slow = element is Element.float64 and product.depth > _DEEP_FLOAT64 and product.cols > _WIDE_FLOAT64
    return bias.dtype.name == element.name if element.size == 2 else not (slow and _is_long(product, tail))


def _does_everything(product: Product, tail: Tail) -> bool:
    """If not, later stages get sums that are not rounded to 16 bits."""
    return tail.branches == 1 and len(tail.stages) == _adds_bias(product, tail) and not _slices_slowly(product, tail)


def _slices_slowly(product: Product, tail: Tail) -> bool:
    """On unaligned halves, its fast way to slice K adds the slices up in the result, so that must be float32."""
    unaligned = product.features % 8 or (product.depth % 8 and not _wants_aligning(product))
    return product.element.size == 2 and product.depth >= _DEEP_HALVES and bool(unaligned) and _is_long(product, tail)


def _is_long(product: Product, tail: Tail) -> bool:
    """Whether a faster kernel could pay for one more launch."""
    return tail.view.rows * product.depth * product.features >= _MANY_MULTIPLY_ADDS[product.element.size]
