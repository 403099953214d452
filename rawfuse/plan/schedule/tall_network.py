"""The launch of kernels/tall_network.cu, and a model of its time on an H100."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Kernel
from rawfuse.plan.memory import Address, Scratch, Tensor
from rawfuse.plan.passes import Pass, passes_of
from rawfuse.plan.schedule.operands import pitch_in_place
from rawfuse.plan.schedule.parts import part_for, within_warp
from rawfuse.plan.schedule.strips import SHARED_BYTES, Strip
from rawfuse.plan.schedule.wgmma_pass import MOST_SLICES, Multiplying, in_slices, products_of
from rawfuse.plan.steps import Pending, Product, Step
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import DEEPEST_TALL_NETWORK, SECTOR_BYTES, WARP, ceil_div, round_up

_STRIP_ROWS, _WARPS = 16, 4  # the most rows of a warp, and the warps of a warpgroup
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
        code = sum(depth for depth, _ in {(each.depth, each.product.cols) for each in products_of(self.passes)})
        return code <= _MOST_CODE and self.warpgroups <= _most_warpgroups(self.passes, self.strip)

    def microseconds(self) -> float:
        waiting = working = 0.0
        for each in self.passes:
            depth, cols = len(each.taken), each.after.cols
            values = (depth + cols) * self.strip.rows / _STRIP_ROWS
            if isinstance(core := each.step.core, Product):
                waiting += _WAITING_A_PRODUCT + values * _WAITING_A_VALUE
                thirds = Multiplying(each, core).form.products
                working += _A_PRODUCT + values * _A_VALUE + depth * cols * _A_WEIGHT * thirds / 3
            elif core:
                working += depth * self.strip.rows / _STRIP_ROWS * _A_REDUCED_VALUE
        tiles = ceil_div(self.rows, self.target.sm_count * _WARPS * self.strip.rows)
        return _START + ceil_div(tiles, self.warpgroups) * waiting + tiles * working

    def kernel(self) -> Kernel:
        products, depth = products_of(self.passes), _depth(self.passes)
        compiled_for, registers = _shape_for(depth)
        blocks = min(ceil_div(self.rows, _WARPS * self.strip.rows), self.target.sm_count)
        spare_pitch = round_up(depth, 8)
        spare = Address(Scratch(4 * blocks * compiled_for * _WARPS * self.strip.rows * spare_pitch))

        parts = []
        for each in map(self.strip.holding, self.passes):
            if isinstance(core := each.step.core, Product):
                parts.append(Multiplying(each, core).part(spare))
            elif self.bulk_stores and len(parts) + 1 == len(self.passes):
                parts.append(part_for(each, "pass_store", {}, {}, {}, 1))
            else:
                parts.append(within_warp(each, self.strip.rows))

        # What the stages leave of shared memory is L1, where biases and other operands should stay.
        strips_bytes = self.warpgroups * _bytes_a_warpgroup(self.strip)
        wanted = max(_USUAL_STAGES, *(2 * each.stages_a_chunk for each in products))
        stages = min((SHARED_BYTES - _BARRIER_BYTES - strips_bytes) // _STAGE_BYTES, wanted)
        first = self.passes[0].step.input
        # Wider rows would push each other out of L2.
        prefetch = first.source.is_dense_in(first.shape) and first.shape[-1] <= DEEPEST_TALL_NETWORK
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
                "OPERAND": products[0].product.element.cuda,
                **products[0].form.constants,
            },
            arguments={
                "rows": self.rows,
                "passes": len(parts),
                "warpgroups": self.warpgroups,
                "stages_a_round": sum(each.stages for each in products),
                "input": first.source,
                "row_bytes": first.shape[-1] * first.source.element.size if prefetch else 0,
            },
            shared_bytes=stages * _STAGE_BYTES + _BARRIER_BYTES + strips_bytes,
            arch="sm_90a",
            parts=tuple(parts),
        )


def tall_networks(steps: Sequence[Step], target: Target) -> Iterator[TallNetwork]:
    """Every way to run `steps` on this kernel, if it fits."""
    passes = list(_sliced(passes_of(steps)))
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
        copy = Step(Pending(staged, (), staged.shape), None, (), last.result)
        longer = [*earlier, replace(last, result=staged), *passes_of([copy])]
        larger = Strip.of(longer, rows, {}, dense=staged.buffer)
        if _most_warpgroups(longer, larger) >= min(_most_warpgroups(passes, strip), 2):
            return longer, larger, True
    return passes, strip, False


def _sliced(passes: list[Pass]) -> Iterator[Pass]:
    """Slices each product of a wide input, unless TMA can copy that, which makes it faster as a step of its own."""
    results = {each.result.buffer for each in passes}

    def is_wide(each: Pass) -> bool:
        pending, core = each.step.input, each.step.core
        # Formulas before the product would be in every slice, which can take a minute to compile.
        if not isinstance(core, Product) or core.depth <= DEEPEST_TALL_NETWORK or pending.chain:
            return False
        return pending.source.buffer not in results and not pitch_in_place(pending, core)

    needed = max(ceil_div(of.depth, MOST_SLICES if is_wide(of.each) else 1) for of in products_of(passes))
    deepest = next((depth for depth in _SHAPES if depth >= needed), DEEPEST_TALL_NETWORK)
    for each in passes:
        core = each.step.core
        yield from in_slices(each, core, deepest) if isinstance(core, Product) and is_wide(each) else [each]


def _depth(passes: list[Pass]) -> int:
    return max(each.depth for each in products_of(passes))


def _shape_for(depth: int) -> tuple[int, int]:
    return next(shape for deepest, shape in _SHAPES.items() if depth <= deepest)


def _bytes_a_warpgroup(strip: Strip) -> int:
    return 4 * strip.values * _WARPS


def _most_warpgroups(passes: list[Pass], strip: Strip) -> int:
    room = SHARED_BYTES - _BARRIER_BYTES - _FEWEST_STAGES * _STAGE_BYTES
    return min(room // max(_bytes_a_warpgroup(strip), 1), _shape_for(_depth(passes))[0])
