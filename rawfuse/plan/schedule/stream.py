"""The kernel of a product that is small, or has few rows or columns, and so is not worth packing for."""

import math
from dataclasses import dataclass, replace

from rawfuse.layers.arrays import Shape
from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Divisor, Function, Kernel, reading
from rawfuse.plan.memory import Tensor
from rawfuse.plan.steps import Chain, Pending, Product, origins
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import DEEPEST_SPLIT_PRODUCT, LONGEST_SIDE, WARP, ceil_div, round_down_to_power_of_two, round_up

_SHALLOWEST = 128  # for few columns; below it, most of the work would be adding up and storing
_SIDE_BY_SIDE = 8  # rows
_NARROW = 64  # columns
_SMALL_PRODUCT, _DEPTH_OF_AN_OUTPUT = 1 << 26, 64  # multiply-adds; a quarter as many without tensor cores
_MOST_SLICES = 64  # they are added one after another
_SHORTEST_SLICE = 4096
_START, _BYTES_A_MICROSECOND, _FREE_COLUMNS = 3.0, 2.5e6, 36  # with more columns, arithmetic is the limit


@dataclass(frozen=True)
class _Warps:
    """kernels/stream.cu explains these."""

    few: int
    each: int
    batch: int
    deep: int
    resident: int
    tensor_cores: bool = False
    count: int = 8

    def run(self, vector: int) -> int:
        """How much of K a warp takes at once."""
        return self.batch * vector * (4 if self.tensor_cores else WARP)


_PLAIN = _Warps(1, 2, 4, 8, 3), _Warps(2, 4, 2, 8, 3), _Warps(4, 4, 2, 4, 2)
_WITHOUT_TF32 = (*_PLAIN, _Warps(8, 4, 1, 2, 2))
_WITH_TF32 = (*_PLAIN, _Warps(8, 16, 4, 8, 2, True), _Warps(16, 16, 4, 8, 2, True))
_TALL = _Warps(32, 32, 2, 4, 3, True, count=4)


@dataclass(frozen=True)
class Streaming:
    pending: Pending
    product: Product
    few_inputs: bool
    warps: _Warps
    blocks: int  # a slice
    abreast: int
    slice_depth: int

    @property
    def slices(self) -> int:
        return ceil_div(self.pending.shape[-1], self.slice_depth)

    @property
    def is_small(self) -> bool:
        return _is_small(self.pending, self.product, self.warps)

    @property
    def fills_sectors(self) -> bool:
        """Whether neighbouring rows of the input lie side by side, as a warp reads them if K does not."""
        return _rows_lie_side_by_side(self.pending)

    def microseconds(self) -> float:
        """On an H100, for few columns."""
        input_bytes = math.prod(self.pending.shape) * self.product.element.size
        return _START + input_bytes / _BYTES_A_MICROSECOND * max(self.product.features / _FREE_COLUMNS, 1)

    def kernel(self, after: Chain, result: Tensor) -> Kernel:
        pending, product, warps, element = self.pending, self.product, self.warps, self.product.element
        cols, depth, vector, weight = product.features, product.depth, element.widest_vector, product.weights()
        round_weight = element is Element.float32
        round_input = pending.source.element is Element.float32 or bool(pending.chain)

        def along_depth(shape: Shape) -> Frame:
            return Frame(View.last_axis(shape), vector)

        return Kernel(
            "stream",
            blocks=self.blocks * self.slices,
            threads=warps.count * WARP,
            constants={
                "FEW": warps.few,
                "FEW_INPUTS": self.few_inputs,
                "EACH": warps.each,
                "DEEP": warps.deep,
                "VECTOR": vector,
                "BATCH": warps.batch,
                "RESIDENT": warps.resident,
                "TENSOR_CORES": warps.tensor_cores,
                "ROUND_FEW": round_input if self.few_inputs else round_weight,
                "ROUND_MANY": round_weight if self.few_inputs else round_input,
                "LOW_PARTS": not product.tf32,
                "WHOLE_LINES": 1,
                "SPLIT_DEPTH": self.slices > 1,
            },
            arguments={
                "result": result,
                "rows": View.last_axis(pending.shape).rows,
                "cols": cols,
                "depth": depth,
                "slice_depth": self.slice_depth,
                "blocks_a_slice": Divisor(self.blocks),
                "abreast": Divisor(self.abreast),
            },
            functions={
                **reading(pending, along_depth(pending.shape)),
                "weight": Function(weight, along_depth(weight.shape)),
                "after": Function(after, Frame(View.last_axis((*pending.shape[:-1], cols)), 1)),
            },
            layers=tuple(dict.fromkeys(origins(*pending.chain) + product.layers + origins(*after))),
        )


def streaming(pending: Pending, product: Product, target: Target) -> Streaming | None:
    """None unless one of the operands has few enough rows, or the whole product is small or huge."""
    rows, cols, depth = View.last_axis(pending.shape).rows, product.features, product.depth
    choices = _WITH_TF32 if target.capability >= 80 and product.element is not Element.float64 else _WITHOUT_TF32
    # The plain warps take too few rows to fill a sector with them.
    as_if_cols = max(cols, _SIDE_BY_SIDE) if choices is _WITH_TF32 and _rows_lie_side_by_side(pending) else cols
    for few_inputs, few in ((True, rows), (False, as_if_cols)):
        if few <= choices[-1].few and (few_inputs or depth >= _SHALLOWEST):
            return _arranged(pending, product, few_inputs, next(each for each in choices if few <= each.few), target)
    # Otherwise cuBLAS costs the host twice as much, and packing costs a launch and two more passes over the input.
    packs = target.split_product and product.element is Element.float32
    read_as_they_are = target.split_product and product.element.size == 2
    if must_stream(pending, product, target) or (_is_small(pending, product, choices[-1]) and not read_as_they_are):
        return _arranged(pending, product, rows <= cols, choices[-1], target)
    if packs and cols <= _NARROW and depth >= _SHALLOWEST * ceil_div(cols, choices[-1].few):
        tall = rows >= _TALL.each * target.sm_count
        return _arranged(pending, product, False, _TALL if tall else choices[-1], target)
    return None


def must_stream(pending: Pending, product: Product, target: Target) -> bool:
    """Whether it is too deep or too long for any other way."""
    too_deep = target.split_product and product.element is Element.float32 and product.depth > DEEPEST_SPLIT_PRODUCT
    return too_deep or max(View.last_axis(pending.shape).rows, product.features, product.depth) >= LONGEST_SIDE


def _rows_lie_side_by_side(pending: Pending) -> bool:
    view = View.last_axis(pending.shape)
    return any(stride == 1 and size >= _SIDE_BY_SIDE for size, stride in view.runs(pending.source, view.row_axes)[-1:])


def _is_small(pending: Pending, product: Product, warps: _Warps) -> bool:
    multiply_adds = View.last_axis(pending.shape).rows * product.features * (product.depth + _DEPTH_OF_AN_OUTPUT)
    return multiply_adds <= _SMALL_PRODUCT // (1 if warps.tensor_cores else 4)


def _arranged(pending: Pending, product: Product, few_inputs: bool, warps: _Warps, target: Target) -> Streaming:
    rows, depth = View.last_axis(pending.shape).rows, product.depth
    few, many = (rows, product.features) if few_inputs else (product.features, rows)
    abreast = ceil_div(few, warps.few)
    run = warps.run(product.element.widest_vector)
    # Sharing K makes more blocks, which end closer together, but each warp has its own sums to add up.
    if ceil_div(many, warps.each * warps.count) * abreast < target.sm_count:
        deep = min(warps.count, depth // run)
    else:
        deep = min(warps.deep, depth // run // (8 if warps.tensor_cores else 2))
    warps = replace(warps, deep=round_down_to_power_of_two(deep))
    blocks = ceil_div(many, warps.each * warps.count // warps.deep) * abreast
    slices = max(1, min(target.sm_count // blocks, depth // _SHORTEST_SLICE, _MOST_SLICES))
    slice_depth = round_up(ceil_div(depth, slices), warps.deep * run)
    return Streaming(pending, product, few_inputs, warps, blocks, abreast, slice_depth)
