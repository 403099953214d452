"""The launches of a product on cuBLAS, and a model of their time on an H100."""

import math
from dataclasses import replace

from rawfuse.plan.addressing import View
from rawfuse.plan.elements import VECTOR_BYTES, Element
from rawfuse.plan.launches import Gemm, Launch
from rawfuse.plan.memory import Scratch, Stored, Tensor
from rawfuse.plan.schedule.pointwise import schedule_map
from rawfuse.plan.schedule.tail import Tail
from rawfuse.plan.steps import Pending, Product
from rawfuse.plan.target import Target

_TAIL_BYTES = 256  # down a tile's column
_WORKSPACE_BYTES, _HOPPER_WORKSPACE_BYTES = 4 << 20, 32 << 20  # as NVIDIA advises
_FEWEST_FEATURES_TO_ALIGN_FOR = 128  # tensor cores are slow on unaligned rows, but with fewer a copy costs more

# In microseconds.
_START, _A_BYTE = 4.0, 3.7e-7
_A_MULTIPLY_ADD = {"float32": 4.0e-8, "tf32": 5.7e-9, "float16": 2.8e-9, "bfloat16": 2.8e-9}


def on_cublas(pending: Pending, product: Product, tail: Tail, target: Target) -> list[Launch]:
    launches: list[Launch] = []
    if not (matrix := as_matrix(pending, product)):
        matrix = Tensor.scratch((tail.view.rows, product.depth), product.element)
        launches.append(schedule_map(pending, Tensor.dense(matrix.buffer, pending.shape, product.element)))

    element, bias = _element_of_sums(product, tail), None
    if (parameter := product.branches[0].bias) and element is product.element and tail.branches == 1:
        bias, tail = Stored(parameter, element), tail.without_bias()
    in_place = tail.result and tail.result.element is element and tail.branches == 1 and not tail.pool
    sums = Tensor.scratch((tail.view.rows, product.features), element)
    sums = replace(sums, buffer=tail.result.buffer) if tail.result and in_place else sums
    workspace = Scratch(_HOPPER_WORKSPACE_BYTES if target.capability >= 90 else _WORKSPACE_BYTES)
    launches.append(Gemm(product.layers, matrix, product.weights(aligned=False), bias, sums, workspace, product.tf32))

    if not (tail.result and tail.is_pointwise):
        return launches + tail.after_sums(sums, 1, _TAIL_BYTES // element.real.size, target)
    rest = Pending(Tensor.dense(sums.buffer, tail.view.shape, element), tail.chains["after_product"], tail.view.shape)
    result = Tensor.dense(tail.result.buffer, rest.shape, tail.result.element)
    return launches if in_place and not rest.chain else [*launches, schedule_map(rest, result)]


def as_matrix(pending: Pending, product: Product) -> Tensor | None:
    """The input as cuBLAS can read it in place: rows by K, with a stride of 1 along one of the two."""
    rows, depth, element = View.last_axis(pending.shape).rows, product.depth, product.element
    matrix = pending.source.reshaped(pending.shape, (rows, depth))
    if pending.chain or not matrix or matrix.element is not element:
        return None
    down, along = matrix.strides[0] if rows > 1 else depth, matrix.strides[1] if depth > 1 else 1
    matrix = replace(matrix, strides=(down, along))
    on_tensor_cores = (element.size == 2 or product.tf32) and product.features >= _FEWEST_FEATURES_TO_ALIGN_FOR
    if on_tensor_cores and matrix.alignment < math.gcd(depth * element.size, VECTOR_BYTES):
        return None
    return matrix if (along == 1 and down >= depth) or (down == 1 and along >= rows) else None


def microseconds_on_cublas(product: Product, tail: Tail) -> float:
    """For an input that it reads in place, in any dtype but float64."""
    rows, element = tail.view.rows, _element_of_sums(product, tail)
    input_bytes, sums_bytes = rows * product.depth * product.element.size, rows * product.features * element.size
    a_multiply_add = _A_MULTIPLY_ADD["tf32" if product.tf32 else product.element.name]
    time = _START + max((input_bytes + sums_bytes) * _A_BYTE, rows * product.depth * product.features * a_multiply_add)
    stages = len(tail.chains["after_product"]) - bool(product.branches[0].bias)
    is_all = tail.is_pointwise and not stages and element is product.element
    return time if is_all else time + _START + sums_bytes * (1 + bool(tail.result)) * _A_BYTE


def _element_of_sums(product: Product, tail: Tail) -> Element:
    """A Linear's result is stored in 16 bits, as between any two steps, unless that would cost more than its rounding.

    It would for a norm, and for a bias of another dtype, since cuBLAS takes the bias in that of its result.
    """
    bias, element = product.branches[0].bias, product.element
    normalises = tail.norm or (tail.ending and tail.result)
    return element.real if normalises or tail.branches > 1 or (bias and bias.dtype.name != element.name) else element
