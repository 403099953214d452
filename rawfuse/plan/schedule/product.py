"""Chooses the way to run a product and its tail: shallow, streamed, on our Hopper kernel, or on cuBLAS."""

import math

from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Launch
from rawfuse.plan.memory import Tensor
from rawfuse.plan.schedule.after_sums import after_sums, is_narrow
from rawfuse.plan.schedule.cublas import as_matrix, microseconds_on_cublas, on_cublas
from rawfuse.plan.schedule.hopper import on_hopper
from rawfuse.plan.schedule.operands import pitch_in_place, possible_forms
from rawfuse.plan.schedule.pointwise import transposing
from rawfuse.plan.schedule.shallow import is_shallow, shallow_kernel
from rawfuse.plan.schedule.stream import Streaming, must_stream, streaming
from rawfuse.plan.schedule.tail import STRIP_ROWS, Tail
from rawfuse.plan.schedule.tiling import Extent, choose_tiling
from rawfuse.plan.steps import Pending, Product, Stage, as_chain
from rawfuse.plan.target import Target

_DEEPEST_PLAIN_SUM, _DEEPEST_COARSE_SUM = 160, 32768  # beyond them, cuBLAS's one running sum could pass our bounds
_MOST_FLOAT64_STREAMED = 4  # columns; cuBLAS has tensor cores for more

# What the models of our own kernels leave out, in microseconds and as a factor. They are fitted as in cublas.py.
_TURNING_A_VALUE, _PADDING_A_VALUE = 2.6e-6, 1.4e-6
_READING_A_BYTE, _STORING_A_BYTE, _STORING_AN_ODD_VALUE = 3.3e-7, 1.4e-7, 1.2e-6
_SLACK, _DOUBT = 1.25, 0.6


def schedule_product(
    pending: Pending, product: Product, stages: tuple[Stage, ...], result: Tensor, target: Target
) -> list[Launch]:
    if is_shallow(product, stages):
        return [shallow_kernel(pending, product, as_chain(stages), result, target)]
    tail = Tail.of((*pending.shape[:-1], product.cols), product, stages, result)
    on_wgmma = target.split_product and product.element is not Element.float64
    if not on_wgmma and is_shallow(product, ()):
        sums = Tensor.scratch(tail.view.shape, product.element.real)
        return [shallow_kernel(pending, product, (), sums, target), *after_sums(sums, tail, target)]
    stream = streaming(pending, product, target)
    if stream and (stream.few_inputs or must_stream(pending, product, target)):
        return _streamed(stream, tail, target)

    # Our kernels would waste most of each sector on rows that do not lie along memory, so those are turned first.
    turned = Pending(Tensor.scratch(pending.shape, product.element), (), pending.shape)
    turn = transposing(pending, turned.source)
    if turn and stream and not (stream.is_small or stream.fills_sectors):
        return [turn, *schedule_product(turned, product, stages, result, target)]
    matrix = as_matrix(pending, product)
    if not on_wgmma:
        wide_float64 = product.element is Element.float64 and product.features > _MOST_FLOAT64_STREAMED
        cublas_reads_faster = matrix and (turn or wide_float64)
        if stream and (stream.is_small or not cublas_reads_faster):
            return _streamed(stream, tail, target)
        return on_cublas(pending, product, tail, target)

    rows = turned if turn else pending
    tiling = choose_tiling(possible_forms(rows, product), Extent.of(tail), target)
    padded = not (tiling.form.scaled or pitch_in_place(rows, product))
    copying = math.prod(pending.shape) * (_TURNING_A_VALUE * bool(turn) + _PADDING_A_VALUE * padded)
    tiled, streamed = tiling.microseconds() + copying, stream.microseconds() if stream else math.inf
    ours = _at_worst(min(tiled, streamed), product, tail)
    if _may_use_cublas(pending, product, tail) and microseconds_on_cublas(matrix, product, tail) < ours:
        return on_cublas(pending, product, tail, target)
    if stream and streamed <= tiled:
        return _streamed(stream, tail, target)
    return [*([turn] if turn else []), *on_hopper(rows, product, tail, tiling, target)]


def _at_worst(microseconds: float, product: Product, tail: Tail) -> float:
    """The models of our kernels leave out the stores, and are often too hopeful about what is not bound by memory."""
    rows, size = tail.view.rows, product.element.size
    storing = rows * product.cols * (_STORING_AN_ODD_VALUE if product.cols % 2 else _STORING_A_BYTE * size)
    beyond_reading = max(microseconds - rows * product.depth * size * _READING_A_BYTE, 0)
    fuses = len(tail.stages) > bool(product.branches[0].bias)
    return _SLACK * microseconds + storing + beyond_reading * (0 if fuses else _DOUBT)


def _may_use_cublas(pending: Pending, product: Product, tail: Tail) -> bool:
    """Beside our Hopper kernel, only where it is as exact, and little fusion is lost."""
    deepest = _DEEPEST_COARSE_SUM if product.element.size == 2 or product.tf32 else _DEEPEST_PLAIN_SUM
    return product.depth <= deepest and tail.branches == 1 and not tail.normalises and not pending.chain


def _streamed(stream: Streaming, tail: Tail, target: Target) -> list[Launch]:
    if tail.result and tail.is_pointwise and stream.slices == 1:
        return [stream.kernel(tail.chains["after_product"], tail.result)]
    product = stream.product
    sums = Tensor.scratch((stream.slices, tail.view.rows, product.features), product.element.real)
    if stream.slices == 1 and is_narrow(tail):
        return [stream.kernel((), sums), *after_sums(sums, tail, target)]
    return [stream.kernel((), sums), *tail.on_sums(sums, stream.slices, STRIP_ROWS, target)]
