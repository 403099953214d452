"""What every pass of a network needs (kernels/pass.cuh), and the passes that both of its kernels have."""

import math
from collections.abc import Mapping

from rawfuse.plan.addressing import Frame
from rawfuse.plan.launches import Argument, Function, Part
from rawfuse.plan.memory import OnChip
from rawfuse.plan.passes import Pass
from rawfuse.plan.steps import Normalise, Reduce, tensors
from rawfuse.plan.tiles import QUAD, WARP, ceil_div, power_of_two, round_up, vector_width

_VALUES_EACH = 16
_PRELOADED_VALUES = 48  # in a thread's registers


def part_for(
    each: Pass,
    name: str,
    constants: Mapping[str, int | str],
    arguments: Mapping[str, Argument],
    functions: Mapping[str, Function],
    vector: int,
) -> Part:
    """Adds its result, and its source, which it reads `vector` values at a time."""
    source, result = each.step.input.source, each.result
    constants, arguments = {**constants, "ON_CHIP": isinstance(result.buffer, OnChip)}, dict(arguments)
    operands = (tensor for function in functions.values() for tensor in function.tensors())
    constants["OPERANDS_ON_CHIP"] = any(isinstance(tensor.buffer, OnChip) for tensor in operands)
    if isinstance(result.buffer, OnChip):
        constants["RESULT_PITCH"], arguments["result"] = result.buffer.pitch, result.buffer.offset
    else:
        constants["RESULT_PITCH"], arguments["result"] = each.after.cols, result
    if isinstance(source.buffer, OnChip) and source.is_dense_in(each.before.shape):
        constants["SOURCE_PITCH"], arguments["source"] = source.buffer.pitch, source.buffer.offset
    else:
        constants["SOURCE_PITCH"], functions = 0, {**functions, "source": Function(source, Frame(each.before, vector))}
    return Part(name, constants, arguments, functions)


def within_warp(each: Pass, strip_rows: int) -> Part:
    """A pass that is not a product."""
    before, core, cols = each.step.input.chain, each.step.core, each.before.cols
    assert isinstance(core, Normalise | Reduce | None)
    values_each = min(ceil_div(strip_rows * cols, WARP), _VALUES_EACH)  # fewer with few rows, so no thread is idle
    group = (core.split.size if core.split else cols) if core else min(cols, WARP * _VALUES_EACH)
    vector = vector_width(math.gcd(group, cols), min(power_of_two(values_each), QUAD))
    team = min(power_of_two(ceil_div(group, round_up(values_each, vector))), WARP)
    frame = Frame(each.before, vector)
    constants: dict[str, int | str] = {"GROUP": group, "TEAM": team, "VECTOR": vector}
    if isinstance(core, Reduce):
        constants |= {"GROUPS": each.after.cols, "REDUCTION": core.reduction}
        functions = {"before": Function(before, frame), "after": Function(each.chain, Frame(each.after, 1))}
        return part_for(each, "pass_reduce", constants, {}, functions, vector)

    constants |= {"COLS": cols, "TILE_COLS": group * min(WARP // team, ceil_div(cols, group))}
    arguments, chains = {}, {"after_product": before + each.chain}
    if core:
        constants |= {"NORMALISE": 1, "STATISTIC": core.statistic, "APPLY": core.method}
        arguments, chains = {"eps": core.eps}, {"after_product": before, "after_norm": each.chain}
    functions, room = {}, _PRELOADED_VALUES // round_up(ceil_div(group, team), vector)
    for name, chain in chains.items():
        functions[name] = Function(chain, frame, preloaded=room)
        room = max(room - len(list(tensors(chain))), 0)
    return part_for(each, "pass_sweep", constants, arguments, functions, vector)
