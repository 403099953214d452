"""What both kernels of a network share (kernels/network.cuh): a place on the chip for each result, and most passes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from rawfuse.plan.addressing import Frame
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Function, Part, reading
from rawfuse.plan.memory import Buffer, OnChip, Tensor
from rawfuse.plan.passes import Pass
from rawfuse.plan.program import first_gap
from rawfuse.plan.steps import Normalise, Pending, Product, Reduce, with_tensors
from rawfuse.plan.tiles import QUAD, WARP, ceil_div, power_of_two, round_up, vector_width

SHARED_BYTES = 227 << 10  # that a block may have
_VALUES_EACH = 8
_PRELOADED_VALUES = 48  # in a thread's registers


def pitch_for(width: int) -> int:
    """An odd number of vectors spreads neighbouring rows over the banks."""
    return round_up(width, 2 * QUAD) + QUAD


def place_results(
    passes: list[Pass], strip_rows: int, fixed: Mapping[Buffer, OnChip]
) -> tuple[dict[Buffer, OnChip], int]:
    """Where each result but the last lies in a strip, and the strip's length. Nothing overlaps a `fixed` place."""
    last_read = {tensor.buffer: at for at, each in enumerate(passes) for tensor, _ in each.reads()}
    places = dict(fixed)
    live: dict[Buffer, int] = {}  # with the width of each

    def spans(buffers: Iterable[Buffer]) -> list[tuple[int, int]]:
        return [(places[buffer].offset, strip_rows * places[buffer].pitch) for buffer in buffers]

    reserved = set(spans(fixed))
    for at, each in enumerate(passes[:-1]):
        core, result, width = each.step.core, each.result.buffer, each.after.cols
        dying = [buffer for buffer in live if last_read.get(buffer, 0) <= at]
        if result not in fixed:
            # A value may replace the one in its own place, and a product has read all of its input before it stores.
            twins = [buffer for buffer in dying if live[buffer] == width and not isinstance(core, Reduce)]
            late = {
                tensor.buffer for tensor, view in each.reads() if view is each.after or not isinstance(core, Product)
            }
            taken = [*reserved, *spans(buffer for buffer in live if buffer not in dying or buffer in late)]
            offset = places[twins[0]].offset if twins else first_gap(strip_rows * pitch_for(width), taken, QUAD)
            places[result], live[result] = OnChip(offset, pitch_for(width)), width
        for buffer in dying:
            del live[buffer]
    return places, max((offset + length for offset, length in spans(places)), default=0)


def on_chip(each: Pass, places: Mapping[Buffer, OnChip]) -> Pass:
    def moved(tensor: Tensor) -> Tensor:
        place = places.get(tensor.buffer)
        return replace(tensor, buffer=place, element=Element.float32) if place else tensor

    pending = each.step.input
    pending = Pending(moved(pending.source), with_tensors(pending.chain, moved), pending.shape)
    step = replace(each.step, input=pending, tail=with_tensors(each.chain, moved))
    return replace(each, step=step, result=moved(each.result))


def within_warp(each: Pass, strip_rows: int) -> Part:
    """A pass that is not a product."""
    pending, core, cols = each.step.input, each.step.core, each.before.cols
    assert isinstance(core, Normalise | Reduce | None)
    # With few rows, a thread takes fewer values so that none is idle.
    values_each = min(ceil_div(strip_rows * cols, WARP), _VALUES_EACH)
    group = (core.split.size if core.split else cols) if core else min(cols, WARP * _VALUES_EACH)
    vector = vector_width(math.gcd(group, cols), min(power_of_two(values_each), QUAD))
    team = min(power_of_two(ceil_div(group, round_up(values_each, vector))), WARP)
    constants: dict[str, int | str] = {"GROUP": group, "TEAM": team, "VECTOR": vector}
    before, result_at = Frame(each.before, vector), Function(each.result, Frame(each.after, 1), locates=True)
    if isinstance(core, Reduce):
        constants |= {"GROUPS": each.after.cols, "REDUCTION": core.reduction}
        functions = {"after": Function(each.chain, Frame(each.after, 1)), "result_at": result_at}
        return Part("pass_reduce", constants, {}, {**reading(pending, before), **functions})

    arguments: dict[str, Argument] = {}
    chains = {"after_product": pending.chain + each.chain}
    if core:
        constants |= {"NORMALISE": 1, "STATISTIC": core.statistic, "APPLY": core.method}
        arguments, chains = {"eps": core.eps}, {"after_product": pending.chain, "after_norm": each.chain}
    preloaded = _PRELOADED_VALUES // round_up(ceil_div(group, team), vector) // len(chains)
    functions = {name: Function(chain, before, preloaded=preloaded) for name, chain in chains.items()}
    constants |= {"COLS": cols, "TILE_COLS": group * min(WARP // team, ceil_div(cols, group))}
    functions |= {"source": Function(pending.source, before), "result_at": result_at}
    return Part("pass_sweep", constants, arguments, functions)
