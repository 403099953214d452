"""The launches of a product and its tail: streamed, on our Hopper kernel, or on cuBLAS."""

from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Gemm, Launch
from rawfuse.plan.memory import Address, Scratch, Tensor
from rawfuse.plan.schedule.hopper import on_hopper
from rawfuse.plan.schedule.operands import possible_forms
from rawfuse.plan.schedule.pointwise import schedule_map
from rawfuse.plan.schedule.stream import Streaming, streaming
from rawfuse.plan.schedule.tail import STRIP_ROWS, Tail
from rawfuse.plan.schedule.tiling import choose_tiling
from rawfuse.plan.steps import Pending, Product, Stage
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import DEEPEST_SPLIT_PRODUCT

_TMA_LIMIT = 1 << 30  # its coordinates are 32-bit, signed, and count halves
_CUBLAS_TAIL_BYTES = 256  # down a tile's column
_CUBLAS_WORKSPACE_BYTES = 4 << 20


def schedule_product(
    pending: Pending, product: Product, stages: tuple[Stage, ...], result: Tensor, target: Target
) -> list[Launch]:
    tail = Tail.of((*pending.shape[:-1], product.cols), product, stages, result)
    stream = streaming(pending, product, target)
    longest = max(tail.view.rows, product.features, product.depth)
    fits_wgmma = product.element is not Element.float64 and longest < _TMA_LIMIT
    too_deep = product.element is Element.float32 and product.depth > DEEPEST_SPLIT_PRODUCT
    if target.split_product and fits_wgmma and not too_deep and not (stream and stream.few_inputs):
        tiling = choose_tiling(possible_forms(pending, product), tail, target)
        if not stream or tiling.microseconds() < stream.microseconds():
            return on_hopper(pending, product, tiling, target)
    return _streamed(stream, tail, target) if stream else _on_cublas(pending, product, tail, target)


def _streamed(stream: Streaming, tail: Tail, target: Target) -> list[Launch]:
    if tail.result and tail.is_pointwise and stream.slices == 1:
        return [stream.kernel(tail.chains["after_product"], tail.result)]
    product = stream.product
    sums = Tensor.scratch((stream.slices, tail.view.rows, product.features), product.element.real)
    return [stream.kernel((), sums), *tail.after_sums(sums, stream.slices, STRIP_ROWS, target)]


def _on_cublas(pending: Pending, product: Product, tail: Tail, target: Target) -> list[Launch]:
    launches: list[Launch] = []
    source, element, rows = pending.source, product.element, tail.view.rows
    if pending.chain or source.element is not element or not source.is_dense_in(pending.shape):
        source = Tensor.scratch(pending.shape, element)
        launches.append(schedule_map(pending, source))

    sums = Tensor.scratch((rows, product.features), element.real)
    if tail.result and tail.result.element is sums.element and tail.branches == 1 and not tail.pool:
        sums = tail.result
    operands = Address(source.buffer), Address(product.weights(aligned=False).buffer), Address(sums.buffer)
    workspace = Address(Scratch(_CUBLAS_WORKSPACE_BYTES))
    sizes = _CUBLAS_WORKSPACE_BYTES, rows, product.features, product.depth
    launches.append(Gemm(product.layers, element, product.tf32, *operands, workspace, *sizes))
    if sums is tail.result and tail.is_pointwise and not tail.chains["after_product"]:
        return launches
    return launches + tail.after_sums(sums, 1, _CUBLAS_TAIL_BYTES // element.real.size, target)
