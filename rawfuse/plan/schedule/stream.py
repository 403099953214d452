"""The kernel of a product with few rows or few columns, which is bound by reading its other operand."""

from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.launches import Divisor, Function, Kernel, reading
from rawfuse.plan.memory import Tensor
from rawfuse.plan.steps import Chain, Pending, Product, origins
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import QUAD, WARP, ceil_div, power_of_two, round_up, vector_width

_WARPS = 8
_MOST_FEW = 16
_SHALLOWEST = 128  # for few columns; below it a warp would have lanes to spare on each of many rows
_MOST_SLICES = 64  # they are added one after another
_SHORTEST_SLICE = 16384
_EACH = {1: 2, 2: 4, 4: 4, 8: 4, 16: 4}
_DEEP = {1: 8, 2: 8, 4: 4, 8: 2, 16: 1}
_LOADS = {1: 8, 2: 8, 4: 8, 8: 8, 16: 4}
_RESIDENT = {1: 4, 2: 3, 4: 2, 8: 2, 16: 2}


class Streaming:
    """How kernels/stream.cu shares out a product."""

    def __init__(self, pending: Pending, product: Product, target: Target) -> None:
        self._pending, self._product = pending, product
        self._rows, (self._cols, self._depth) = View.last_axis(pending.shape).rows, product.weight.shape
        self._few_inputs = self._rows <= _MOST_FEW or self._cols > _MOST_FEW
        few, many = (self._rows, self._cols) if self._few_inputs else (self._cols, self._rows)
        most = _MOST_FEW * 4 // product.element.real.size
        self.applies = few <= most and (self._few_inputs or self._depth >= _SHALLOWEST)

        self._few = min(power_of_two(few), 16)
        widest = product.element.widest_vector if self._few <= 2 else min(product.element.widest_vector, QUAD)
        self._vector = widest if self._depth >= widest else vector_width(self._depth, widest)
        self._each = _EACH[self._few]
        self._batch = max(_LOADS[self._few] // self._each, 1)
        # Warps of a block that work side by side share the few rows in L1. Those that share K end at the same time.
        deepest = min(power_of_two(self._depth // (WARP * self._vector * self._batch) + 1) // 2 or 1, _WARPS)
        unfilled = ceil_div(many, self._each * _WARPS) < target.sm_count
        self._deep = deepest if unfilled else min(deepest, _DEEP[self._few])
        self._blocks = ceil_div(many, self._each * _WARPS // self._deep)
        slices = max(1, min(2 * target.sm_count // self._blocks, self._depth // _SHORTEST_SLICE, _MOST_SLICES))
        self._slice_depth = round_up(ceil_div(self._depth, slices), self._deep * WARP * self._vector * self._batch)
        self.slices = ceil_div(self._depth, self._slice_depth)

    def kernel(self, after: Chain, result: Tensor) -> Kernel:
        pending, product, weight = self._pending, self._product, self._product.weights

        def along_depth(shape: tuple[int, ...]) -> Frame:
            return Frame(View.last_axis(shape), self._vector, anywhere=self._depth % self._vector > 0)

        return Kernel(
            "stream",
            blocks=self._blocks * self.slices,
            threads=_WARPS * WARP,
            constants={
                "FEW": self._few,
                "FEW_INPUTS": self._few_inputs,
                "EACH": self._each,
                "DEEP": self._deep,
                "VECTOR": self._vector,
                "BATCH": self._batch,
                "RESIDENT": _RESIDENT[self._few],
                "SPLIT_DEPTH": self.slices > 1,
            },
            arguments={
                "result": result,
                "rows": self._rows,
                "cols": self._cols,
                "depth": self._depth,
                "slice_depth": self._slice_depth,
                "blocks_a_slice": Divisor(self._blocks),
            },
            functions={
                **reading(pending, along_depth(pending.shape)),
                "weight": Function(weight, along_depth(weight.shape)),
                "after": Function(after, Frame(View.last_axis((*pending.shape[:-1], self._cols)), 1)),
            },
            layers=origins(*pending.chain, product, *after),
        )
