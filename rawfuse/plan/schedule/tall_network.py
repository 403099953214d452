"""The launch of kernels/tall_network.cu, and a model of its time on an H100."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rawfuse.plan.addressing import Frame
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Function, Kernel, Part
from rawfuse.plan.memory import Address, Scratch, Tensor
from rawfuse.plan.packing import Form
from rawfuse.plan.passes import Pass, passes_of
from rawfuse.plan.schedule.hopper import wgmma
from rawfuse.plan.schedule.operands import Weights
from rawfuse.plan.schedule.parts import part_for, within_warp
from rawfuse.plan.schedule.strips import SHARED_BYTES, Strip
from rawfuse.plan.steps import Pending, Product, Step
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import DEEPEST_TALL_NETWORK, SECTOR_BYTES, WARP, ceil_div, round_up, vector_width

_STRIP_ROWS, _WARPS = 16, 4  # the most rows of a warp, and the warps of a warpgroup
_CHUNK, _STEP = 64, 16  # the columns and the values of K of one wgmma
_USUAL_RUN, _LONGEST_RUN = 4, 5  # steps that the tensor cores add up
_STAGE_BYTES, _BARRIER_BYTES, _FEWEST_STAGES, _USUAL_STAGES = 16 << 10, 128, 3, 4
# For rows of up to so many values: the warpgroups that multiply, and the registers of their threads.
_SHAPES = {64: (4, 112), 128: (3, 160), DEEPEST_TALL_NETWORK: (2, 232)}
_MOST_CODE = 1536  # the summed K of products that differ, which is some ten seconds of compiling

# In microseconds, fitted as in short_network.py. The warpgroups of a round wait at the same time, but work in turn.
_START, _WAITING_A_PRODUCT, _WAITING_A_VALUE = 3.6, 0.59, 0.0043
_A_PRODUCT, _A_VALUE, _A_WEIGHT, _A_REDUCED_VALUE = 0.1, 0.0029, 4.7e-5, 0.014


@dataclass(frozen=True)
class TallNetwork:
    passes: list[Pass]
    strip: Strip
    bulk_stores: bool  # whether the last pass is one
    warpgroups: int
    target: Target

    @property
    def rows(self) -> int:
        return self.passes[0].before.rows

    @property
    def fits(self) -> bool:
        shapes = {(each.depth, each.cols) for each in _products(self.passes)}
        return sum(depth for depth, _ in shapes) <= _MOST_CODE and self.warpgroups <= _most_warpgroups(
            self.passes, self.strip
        )

    def microseconds(self) -> float:
        waiting = working = 0.0
        for each in self.passes:
            depth, cols = each.before.cols, each.after.cols
            values = (depth + cols) * self.strip.rows / _STRIP_ROWS
            if isinstance(core := each.step.core, Product):
                waiting += _WAITING_A_PRODUCT + values * _WAITING_A_VALUE
                working += _A_PRODUCT + values * _A_VALUE + depth * cols * _A_WEIGHT * _form(core).products / 3
            elif core:
                working += depth * self.strip.rows / _STRIP_ROWS * _A_REDUCED_VALUE
        tiles = ceil_div(self.rows, self.target.sm_count * _WARPS * self.strip.rows)
        return _START + ceil_div(tiles, self.warpgroups) * waiting + tiles * working

    def kernel(self) -> Kernel:
        products, depth = _products(self.passes), _depth(self.passes)
        compiled_for, registers = _shape_for(depth)
        blocks = min(ceil_div(self.rows, _WARPS * self.strip.rows), self.target.sm_count)
        spare_pitch = round_up(depth, 8)
        spare = Address(Scratch(4 * blocks * compiled_for * _WARPS * self.strip.rows * spare_pitch))

        parts = []
        for each in map(self.strip.holding, self.passes):
            if isinstance(core := each.step.core, Product):
                parts.append(_multiplying(each, core, spare))
            elif self.bulk_stores and len(parts) + 1 == len(self.passes):
                parts.append(part_for(each, "pass_store", {}, {}, {}, 1))
            else:
                parts.append(within_warp(each, self.strip.rows))

        # What the stages leave of shared memory is L1, where biases and other operands should stay.
        strips_bytes = self.warpgroups * _bytes_a_warpgroup(self.strip)
        wanted = max(_USUAL_STAGES, *(2 * _stages_a_chunk(each) for each in products))
        stages = min((SHARED_BYTES - _BARRIER_BYTES - strips_bytes) // _STAGE_BYTES, wanted)
        first = self.passes[0].step.input
        return Kernel(
            "tall_network",
            blocks=blocks,
            threads=(compiled_for + 1) * _WARPS * WARP,
            constants={
                "WARPGROUPS": compiled_for,
                "REGISTERS": registers,
                "STAGES": stages,
                "BULK_STORES": self.bulk_stores,
                "STRIPS_FROM": stages * _STAGE_BYTES + _BARRIER_BYTES,
                "STRIP_ROWS": self.strip.rows,
                "STRIP_VALUES": self.strip.values,
                "SPARE_PITCH": spare_pitch,
                "OPERAND": products[0].element.cuda,
                **_form(products[0]).constants,
            },
            arguments={
                "rows": self.rows,
                "passes": len(parts),
                "warpgroups": self.warpgroups,
                "stages_a_round": sum(ceil_div(each.cols, _chunk(each)) * _stages_a_chunk(each) for each in products),
                "input": first.source,
                "row_bytes": first.shape[-1] * first.source.element.size * first.source.is_dense_in(first.shape),
            },
            shared_bytes=stages * _STAGE_BYTES + _BARRIER_BYTES + strips_bytes,
            arch="sm_90a",
            parts=tuple(parts),
        )


def tall_networks(steps: Sequence[Step], target: Target) -> Iterator[TallNetwork]:
    """Every way to run `steps` on this kernel, if it fits."""
    passes = passes_of(steps)
    if _depth(passes) > DEEPEST_TALL_NETWORK:
        return
    # Warps with half of their rows waste tensor cores, but finish sooner.
    few = passes[0].before.rows <= target.sm_count * _WARPS * _STRIP_ROWS // 2
    for rows in (_STRIP_ROWS // 2, _STRIP_ROWS) if few else (_STRIP_ROWS,):
        laid_out = _laid_out(passes, rows)
        yield from (TallNetwork(*laid_out, count + 1, target) for count in range(_shape_for(_depth(passes))[0]))


def _laid_out(passes: list[Pass], rows: int) -> tuple[list[Pass], Strip, bool]:
    """With a pass of bulk stores where a last product would store parts of sectors, if there is room for that."""
    (*earlier, last), strip = passes, Strip.of(passes, rows, {})
    ragged = last.result.element is Element.float32 and 4 * last.after.cols % SECTOR_BYTES
    if ragged and isinstance(last.step.core, Product):
        staged = Tensor.scratch(last.result.shape, Element.float32)
        copy = Pass(Step(Pending(staged, (), staged.shape), None, (), last.result), last.result, last.after, last.after)
        longer = [*earlier, replace(last, result=staged), copy]
        larger = Strip.of(longer, rows, {}, dense=staged.buffer)
        if _most_warpgroups(longer, larger) >= min(_most_warpgroups(passes, strip), 2):
            return longer, larger, True
    return passes, strip, False


def _products(passes: list[Pass]) -> list[Product]:
    return [each.step.core for each in passes if isinstance(each.step.core, Product)]


def _depth(passes: list[Pass]) -> int:
    return max(each.depth for each in _products(passes))


def _shape_for(depth: int) -> tuple[int, int]:
    return next(shape for deepest, shape in _SHAPES.items() if depth <= deepest)


def _bytes_a_warpgroup(strip: Strip) -> int:
    return 4 * strip.values * _WARPS


def _most_warpgroups(passes: list[Pass], strip: Strip) -> int:
    room = SHARED_BYTES - _BARRIER_BYTES - _FEWEST_STAGES * _STAGE_BYTES
    return min(room // max(_bytes_a_warpgroup(strip), 1), _shape_for(_depth(passes))[0])


def _form(product: Product) -> Form:
    scaled = product.element is Element.float32
    return Form(product.depth, 2 if scaled and not product.tf32 else 1, scaled, raw_input=True)


def _chunk(product: Product) -> int:
    return round_up(ceil_div(product.cols, ceil_div(product.cols, _CHUNK)), 8)


def _stages_a_chunk(product: Product) -> int:
    return ceil_div(product.depth, 2 * _form(product).block_depth)


def _multiplying(each: Pass, product: Product, spare: Address) -> Part:
    form, chunk, steps = _form(product), _chunk(product), ceil_div(product.depth, _STEP)
    weights = Weights(product, form)
    arguments: dict[str, Argument] = {"weight_map": weights.tensor_map(chunk), "rows": each.before.rows}
    if form.scaled:
        arguments |= {**weights.for_guard(), "factors": weights.factors, "spare": spare}
    runs = 1 if form.halves == 1 or steps <= _LONGEST_RUN else ceil_div(steps, _USUAL_RUN)
    constants: dict[str, int | str] = {
        "DEPTH": product.depth,
        "COLS": product.cols,
        "CHUNK": chunk,
        "CHUNK_STAGES": _stages_a_chunk(product),
        "RUN_STEPS": ceil_div(steps, runs),
        "HAS_BIAS": "bias" in arguments,
        **wgmma(chunk, product.element, from_registers=True),
    }
    vector = vector_width(product.depth, 2)
    functions = {
        "before": Function(each.step.input.chain, Frame(each.before, vector)),
        "after": Function(each.chain, Frame(each.after, vector_width(product.cols, 2))),
    }
    return part_for(each, "pass_wgmma", constants, arguments, functions, vector)
