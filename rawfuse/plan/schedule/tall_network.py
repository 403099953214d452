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
from rawfuse.plan.steps import Normalise, Pending, Product, Step
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import DEEPEST_TALL_NETWORK, SECTOR_BYTES, ceil_div, round_up, vector_width

_STRIP_ROWS, _WARPGROUP_ROWS, _WARPGROUP = 16, 64, 128
_CHUNK, _STEP, _LONGEST_RUN = 64, 16, 4  # the columns and values of K of one wgmma, and how many of those add up
_STAGE_BYTES, _BARRIER_BYTES, _FEWEST_STAGES, _USUAL_STAGES = 16 << 10, 128, 3, 4
# For rows of up to so many values: the warpgroups that multiply, and the registers of their threads.
_SHAPES = {64: (4, 112), 128: (3, 160), DEEPEST_TALL_NETWORK: (2, 232)}
_OTHER_REGISTERS = 24

# In microseconds, fitted as in short_network.py. The warpgroups of a round wait at the same time, but work in turn.
_START, _WAITING_A_PRODUCT, _WAITING_A_VALUE = 3.1, 0.59, 0.0043
_A_PRODUCT, _A_VALUE, _A_WEIGHT, _A_REDUCED_VALUE = 0.1, 0.0029, 4.7e-5, 0.014


@dataclass(frozen=True)
class _Chunking:
    """How a product's columns and K are taken. kernels/pass_wgmma.cuh explains the terms."""

    product: Product
    form: Form
    normalised: bool  # whether the next pass undoes any shrinking of the sums
    registers: int

    @property
    def steps(self) -> int:
        return ceil_div(self.product.depth, _STEP)

    @property
    def small_apart(self) -> bool:
        return self.form.halves == 2 and not self.normalised and self.steps < _LONGEST_RUN

    @property
    def run_steps(self) -> int:
        """Truncation shrinks every sum a little, which adds up from layer to layer, unlike rounding."""
        if self.form.halves == 1 or self.small_apart:
            return self.steps
        return min(self.steps if self.normalised else ceil_div(self.steps, 2), _LONGEST_RUN)

    @property
    def chunk(self) -> int:
        room = self.registers - _OTHER_REGISTERS - 4 * self.form.halves * self.steps
        one_sum = self.run_steps == self.steps and not self.small_apart
        widest = _CHUNK if one_sum or room >= _CHUNK else _CHUNK // 2
        return round_up(ceil_div(self.product.cols, ceil_div(self.product.cols, widest)), 8)

    @property
    def chunks(self) -> int:
        return ceil_div(self.product.cols, self.chunk)

    @property
    def stages_a_chunk(self) -> int:
        return ceil_div(self.product.depth, 2 * self.form.block_depth)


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
        return self.warpgroups <= _most_warpgroups(self.passes, self.strip)

    def microseconds(self) -> float:
        waiting = working = 0.0
        for each in self.passes:
            depth, cols = each.before.cols, each.after.cols
            if isinstance(core := each.step.core, Product):
                waiting += _WAITING_A_PRODUCT + (depth + cols) * _WAITING_A_VALUE
                working += _A_PRODUCT + (depth + cols) * _A_VALUE + depth * cols * _A_WEIGHT * _form(core).products / 3
            elif core:
                working += depth * _A_REDUCED_VALUE
        tiles = ceil_div(self.rows, self.target.sm_count * _WARPGROUP_ROWS)
        return _START + ceil_div(tiles, self.warpgroups) * waiting + tiles * working

    def kernel(self) -> Kernel:
        (product, *_), depth = _products(self.passes), _depth(self.passes)
        compiled_for, registers = _shape_for(depth)
        blocks = min(ceil_div(self.rows, _WARPGROUP_ROWS), self.target.sm_count)
        spare_pitch = round_up(depth, 8)
        spare = Address(Scratch(4 * blocks * compiled_for * _WARPGROUP_ROWS * spare_pitch))

        parts, chunkings = [], []
        for each, following in zip(map(self.strip.holding, self.passes), [*self.passes[1:], None], strict=True):
            if isinstance(core := each.step.core, Product):
                chunkings.append(_Chunking(core, _form(core), _normalises(following), registers))
                parts.append(_multiplying(each, chunkings[-1], spare))
            elif self.bulk_stores and not following:
                parts.append(part_for(each, "pass_store", {}, {}, {}, 1))
            else:
                parts.append(within_warp(each, _STRIP_ROWS))

        # What the stages leave of shared memory is L1, where biases and other operands should stay.
        strips_bytes = self.warpgroups * _bytes_a_warpgroup(self.strip)
        wanted = max(_USUAL_STAGES, *(2 * each.stages_a_chunk for each in chunkings))
        stages = min((SHARED_BYTES - _BARRIER_BYTES - strips_bytes) // _STAGE_BYTES, wanted)
        first = self.passes[0].step.input
        return Kernel(
            "tall_network",
            blocks=blocks,
            threads=(compiled_for + 1) * _WARPGROUP,
            constants={
                "WARPGROUPS": compiled_for,
                "REGISTERS": registers,
                "STAGES": stages,
                "BULK_STORES": self.bulk_stores,
                "STRIPS_FROM": stages * _STAGE_BYTES + _BARRIER_BYTES,
                "STRIP_ROWS": _STRIP_ROWS,
                "STRIP_VALUES": self.strip.values,
                "SPARE_PITCH": spare_pitch,
                "OPERAND": product.element.cuda,
                **_form(product).constants,
            },
            arguments={
                "rows": self.rows,
                "passes": len(parts),
                "warpgroups": self.warpgroups,
                "stages_a_round": sum(each.chunks * each.stages_a_chunk for each in chunkings),
                "input": first.source,
                "row_bytes": first.shape[-1] * first.source.element.size * first.source.is_dense_in(first.shape),
            },
            shared_bytes=stages * _STAGE_BYTES + _BARRIER_BYTES + strips_bytes,
            arch="sm_90a",
            parts=tuple(parts),
        )


def tall_networks(steps: Sequence[Step], target: Target) -> Iterator[TallNetwork]:
    """Every way to run `steps` on this kernel, if it fits."""
    *earlier, last = passes = passes_of(steps)
    if _depth(passes) > DEEPEST_TALL_NETWORK:
        return
    strip, bulk_stores = Strip.of(passes, _STRIP_ROWS, {}), False
    # Straight from a product's registers, such rows would be stored in parts of sectors.
    ragged = last.result.element is Element.float32 and 4 * last.after.cols % SECTOR_BYTES
    if ragged and isinstance(last.step.core, Product):
        staged = Tensor.scratch(last.result.shape, Element.float32)
        copy = Pass(Step(Pending(staged, (), staged.shape), None, (), last.result), last.result, last.after, last.after)
        longer = [*earlier, replace(last, result=staged), copy]
        larger = Strip.of(longer, _STRIP_ROWS, {}, dense=staged.buffer)
        if _most_warpgroups(longer, larger) >= min(_most_warpgroups(passes, strip), 2):
            passes, strip, bulk_stores = longer, larger, True
    for warpgroups in range(1, _shape_for(_depth(passes))[0] + 1):
        yield TallNetwork(passes, strip, bulk_stores, warpgroups, target)


def _products(passes: list[Pass]) -> list[Product]:
    return [each.step.core for each in passes if isinstance(each.step.core, Product)]


def _depth(passes: list[Pass]) -> int:
    return max(each.depth for each in _products(passes))


def _shape_for(depth: int) -> tuple[int, int]:
    return next(shape for deepest, shape in _SHAPES.items() if depth <= deepest)


def _bytes_a_warpgroup(strip: Strip) -> int:
    return 4 * strip.values * _WARPGROUP_ROWS // _STRIP_ROWS


def _most_warpgroups(passes: list[Pass], strip: Strip) -> int:
    room = SHARED_BYTES - _BARRIER_BYTES - _FEWEST_STAGES * _STAGE_BYTES
    return min(room // max(_bytes_a_warpgroup(strip), 1), _shape_for(_depth(passes))[0])


def _form(product: Product) -> Form:
    scaled = product.element is Element.float32
    return Form(product.depth, 2 if scaled and not product.tf32 else 1, scaled, raw_input=True)


def _normalises(each: Pass | None) -> bool:
    return each is not None and isinstance(each.step.core, Normalise) and "Softmax" not in each.step.core.statistic


def _multiplying(each: Pass, chunking: _Chunking, spare: Address) -> Part:
    product, weights = chunking.product, Weights(chunking.product, chunking.form)
    arguments: dict[str, Argument] = {"weight_map": weights.tensor_map(chunking.chunk), "rows": each.before.rows}
    if chunking.form.scaled:
        arguments |= {**weights.for_guard(), "factors": weights.factors, "spare": spare}
    constants: dict[str, int | str] = {
        "DEPTH": product.depth,
        "COLS": product.cols,
        "CHUNK": chunking.chunk,
        "RUN_STEPS": chunking.run_steps,
        "SMALL_APART": chunking.small_apart,
        "HAS_BIAS": "bias" in arguments,
        **wgmma(chunking.chunk, product.element, from_registers=True),
    }
    vector = vector_width(product.depth, 2)
    functions = {
        "before": Function(each.step.input.chain, Frame(each.before, vector)),
        "after": Function(each.chain, Frame(each.after, vector_width(product.cols, 2))),
    }
    return part_for(each, "pass_wgmma", constants, arguments, functions, vector)
