"""The kernel of a product with few rows or few columns, which is bound by reading its other operand."""

from dataclasses import dataclass, replace

from rawfuse.layers.arrays import Shape
from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Divisor, Function, Kernel, reading
from rawfuse.plan.memory import Stored, Tensor
from rawfuse.plan.steps import Chain, Pending, Product, origins
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import WARP, ceil_div, power_of_two, round_up

_WARPS = 8
_SHALLOWEST = 128  # for few columns; below it, most of the work would be adding up and storing
_MOST_SLICES = 64  # they are added one after another
_SHORTEST_SLICE = 4096


@dataclass(frozen=True)
class _Warps:
    """kernels/stream.cu explains these. Warps that are not deep share the few rows in L1."""

    few: int
    each: int
    batch: int
    deep: int
    resident: int
    tensor_cores: bool = False

    def run(self, vector: int) -> int:
        return self.batch * vector * (4 if self.tensor_cores else WARP)


_PLAIN = (_Warps(1, 2, 4, 8, 3), _Warps(2, 4, 2, 8, 3), _Warps(4, 4, 2, 4, 2), _Warps(8, 4, 1, 2, 2))
_ON_TENSOR_CORES = (_Warps(8, 16, 4, 8, 2, True), _Warps(16, 32, 2, 8, 2, True))
_MOST_PLAIN = 4


class Streaming:
    """How kernels/stream.cu shares out a product, if it `applies`."""

    def __init__(self, pending: Pending, product: Product, target: Target) -> None:
        self._pending, self._product, self._vector = pending, product, product.element.widest_vector
        self._rows, (self._cols, self._depth) = View.last_axis(pending.shape).rows, product.weight.shape
        has_tf32 = target.capability >= 80 and product.element is not Element.float64
        choices = (*(each for each in _PLAIN if each.few <= _MOST_PLAIN), *_ON_TENSOR_CORES) if has_tf32 else _PLAIN
        self._few_inputs = self._rows <= choices[-1].few
        few, many = (self._rows, self._cols) if self._few_inputs else (self._cols, self._rows)
        self.applies = self._few_inputs or (few <= choices[-1].few and self._depth >= _SHALLOWEST)

        warps = next((each for each in choices if few <= each.few), choices[-1])
        runs = self._depth // warps.run(self._vector)
        # Sharing K makes more blocks, which end closer together, but each warp has its own sums to add up.
        filled = ceil_div(many, warps.each * _WARPS) >= target.sm_count
        deep = min(warps.deep, runs // (8 if warps.tensor_cores else 2)) if filled else min(_WARPS, runs)
        self._warps = warps = replace(warps, deep=power_of_two(deep + 1) // 2 or 1)
        self._blocks = ceil_div(many, warps.each * _WARPS // warps.deep)
        slices = max(1, min(target.sm_count // self._blocks, self._depth // _SHORTEST_SLICE, _MOST_SLICES))
        self._slice_depth = round_up(ceil_div(self._depth, slices), warps.deep * warps.run(self._vector))
        self.slices = ceil_div(self._depth, self._slice_depth)

    def kernel(self, after: Chain, result: Tensor) -> Kernel:
        pending, product, warps, padding = self._pending, self._product, self._warps, -self._depth % self._vector
        stored = Stored(product.weight, product.element, padding=padding)
        weight = Tensor(stored, product.weight.shape, (self._depth + padding, 1), product.element)
        split_weight = product.element is Element.float32
        split_input = pending.source.element is Element.float32 or bool(pending.chain)

        def along_depth(shape: Shape) -> Frame:
            return Frame(View.last_axis(shape), self._vector)

        return Kernel(
            "stream",
            blocks=self._blocks * self.slices,
            threads=_WARPS * WARP,
            constants={
                "FEW": warps.few,
                "FEW_INPUTS": self._few_inputs,
                "EACH": warps.each,
                "DEEP": warps.deep,
                "VECTOR": self._vector,
                "BATCH": warps.batch,
                "RESIDENT": warps.resident,
                "TENSOR_CORES": warps.tensor_cores,
                "SPLIT_FEW": split_input if self._few_inputs else split_weight,
                "SPLIT_MANY": split_weight if self._few_inputs else split_input,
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
