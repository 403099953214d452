"""Chooses the way to run a product and its tail: shallow, streamed, on our Hopper kernel, or on cuBLAS."""

import math

from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Launch
from rawfuse.plan.memory import Tensor
from rawfuse.plan.schedule.cublas import as_matrix, microseconds_on_cublas, on_cublas
from rawfuse.plan.schedule.hopper import on_hopper
from rawfuse.plan.schedule.operands import possible_forms
from rawfuse.plan.schedule.pointwise import transposing
from rawfuse.plan.schedule.shallow import is_shallow, shallow_kernel
from rawfuse.plan.schedule.stream import Streaming, streaming
from rawfuse.plan.schedule.tail import STRIP_ROWS, Tail
from rawfuse.plan.schedule.tiling import Extent, choose_tiling
from rawfuse.plan.steps import Pending, Product, Stage, as_chain
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import DEEPEST_SPLIT_PRODUCT

_TMA_LIMIT = 1 << 30  # its coordinates are 32-bit, signed, and count halves
_DEEPEST_PLAIN_SUM = 160  # beyond it, cuBLAS's float32 sums could pass the bound on our products' error
_TURNING, _TURNING_A_BYTE = 2.0, 7.4e-7  # microseconds


def schedule_product(
    pending: Pending, product: Product, stages: tuple[Stage, ...], result: Tensor, target: Target
) -> list[Launch]:
    if is_shallow(product, stages):
        return [shallow_kernel(pending, product, as_chain(stages), result, target)]
    tail = Tail.of((*pending.shape[:-1], product.cols), product, stages, result)
    stream = streaming(pending, product, target)
    if stream and stream.few_inputs:
        return _streamed(stream, tail, target)

    # Our kernels would waste most of each sector on rows that do not lie along memory, so those are turned first.
    turned = Pending(Tensor.scratch(pending.shape, product.element), (), pending.shape)
    turn = transposing(pending, turned.source)
    if turn and stream and not (stream.is_small or stream.fills_sectors):
        return [turn, *schedule_product(turned, product, stages, result, target)]
    cublas_spares_turn = turn and _cublas_is_exact_enough(product, target) and as_matrix(pending, product)
    if not _fits_wgmma(product, tail, target):
        if stream and (stream.is_small or not cublas_spares_turn):
            return _streamed(stream, tail, target)
        return on_cublas(pending, product, tail, target)

    rows = turned if turn else pending
    tiling = choose_tiling(possible_forms(rows, product), Extent.of(tail), target)
    turning = _TURNING + math.prod(pending.shape) * product.element.size * _TURNING_A_BYTE if turn else 0
    tiled, streamed = turning + tiling.microseconds(), stream.microseconds() if stream else math.inf
    if cublas_spares_turn and microseconds_on_cublas(product, tail) < min(tiled, streamed):
        return on_cublas(pending, product, tail, target)
    if stream and streamed <= tiled:
        return _streamed(stream, tail, target)
    return [*([turn] if turn else []), *on_hopper(rows, product, tail, tiling, target)]


def _cublas_is_exact_enough(product: Product, target: Target) -> bool:
    bounded = target.split_product and product.element is Element.float32 and not product.tf32
    return not bounded or product.depth <= _DEEPEST_PLAIN_SUM


def _fits_wgmma(product: Product, tail: Tail, target: Target) -> bool:
    too_deep = product.element is Element.float32 and product.depth > DEEPEST_SPLIT_PRODUCT
    too_long = max(tail.view.rows, product.features, product.depth) >= _TMA_LIMIT
    return target.split_product and product.element is not Element.float64 and not too_deep and not too_long


def _streamed(stream: Streaming, tail: Tail, target: Target) -> list[Launch]:
    if tail.result and tail.is_pointwise and stream.slices == 1:
        return [stream.kernel(tail.chains["after_product"], tail.result)]
    product = stream.product
    sums = Tensor.scratch((stream.slices, tail.view.rows, product.features), product.element.real)
    return [stream.kernel((), sums), *tail.after_sums(sums, stream.slices, STRIP_ROWS, target)]
