"""A product as passes of kernels/tall_network.cu (kernels/pass_wgmma.cuh)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from rawfuse.plan.addressing import Frame
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Function, Part
from rawfuse.plan.memory import Address, Tensor
from rawfuse.plan.packing import LINE_HALVES, Form
from rawfuse.plan.passes import Pass
from rawfuse.plan.schedule.operands import Weights, usual_form
from rawfuse.plan.schedule.parts import part_for
from rawfuse.plan.schedule.warpgroups import wgmma
from rawfuse.plan.steps import Chain, Formula, Product
from rawfuse.plan.tiles import ceil_div, round_up, vector_width

MOST_SLICES = 4  # the guard lets each lose as much as a whole product may
_CHUNK, _STEP = 64, 16  # the columns and the values of K of one wgmma
_USUAL_RUN, _LONGEST_RUN = 4, 5  # steps that the tensor cores add up
_LINES_A_STAGE = 2


@dataclass(frozen=True)
class Multiplying:
    """A pass whose core is `product`."""

    each: Pass
    product: Product

    @property
    def depth(self) -> int:
        return len(self.each.taken)

    @property
    def form(self) -> Form:
        return replace(usual_form(self.product), raw_input=True)

    @property
    def chunk(self) -> int:
        return round_up(ceil_div(self.product.cols, ceil_div(self.product.cols, _CHUNK)), 8)

    @property
    def stages_a_chunk(self) -> int:
        return ceil_div(self.depth, _LINES_A_STAGE * self.form.block_depth)

    @property
    def stages(self) -> int:
        return ceil_div(self.product.cols, self.chunk) * self.stages_a_chunk

    def part(self, spare: Address) -> Part:
        each, product, form = self.each, self.product, self.form
        weights, steps, vector = Weights(product, form), ceil_div(self.depth, _STEP), vector_width(product.depth, 2)
        arguments: dict[str, Argument] = {"weight_map": weights.tensor_map(self.chunk), "rows": each.before.rows}
        if form.scaled:
            arguments |= {**weights.for_guard(), "factors": weights.factors, "spare": spare}
        runs = 1 if form.halves == 1 or steps <= _LONGEST_RUN else ceil_div(steps, _USUAL_RUN)
        constants: dict[str, int | str] = {
            "FIRST": each.taken.start,
            "DEPTH": self.depth,
            "DEPTH_VECTOR": vector,
            "WEIGHT_PITCH": product.weights().strides[0],
            "COLS": product.cols,
            "CHUNK": self.chunk,
            "CHUNK_STAGES": self.stages_a_chunk,
            "RUN_STEPS": ceil_div(steps, runs),
            "HAS_BIAS": "bias" in arguments,
            **wgmma(self.chunk, product.element, from_registers=True),
        }
        functions = {
            "before": Function(each.step.input.chain, Frame(each.before, vector)),
            "after": Function(each.chain, Frame(each.after, vector_width(product.cols, 2))),
        }
        return part_for(each, "pass_wgmma", constants, arguments, functions, vector)


def products_of(passes: list[Pass]) -> list[Multiplying]:
    return [Multiplying(each, each.step.core) for each in passes if isinstance(each.step.core, Product)]


def in_slices(each: Pass, product: Product, deepest: int) -> Iterator[Pass]:
    """Passes of at most `deepest` values of K, each of which adds its sums to those of the one before."""
    size = round_up(ceil_div(product.depth, ceil_div(product.depth, deepest)), LINE_HALVES)
    *earlier, last = (each.taken[first : first + size] for first in range(0, product.depth, size))
    adding: Chain = ()
    for taken in earlier:
        sums = Tensor.scratch(each.result.shape, Element.float32)
        yield replace(each, step=replace(each.step, tail=adding), result=sums, taken=taken)
        adding = (Formula(product.origin, "return earlier + x;", (("earlier", sums),)),)
    yield replace(each, step=replace(each.step, tail=adding + each.chain), taken=last)
