"""The launches of a norm: one read wherever a group fits on the chip, and otherwise two."""

from dataclasses import replace

from rawfuse.plan.launches import Divisor, Fill, Function, Kernel, Launch
from rawfuse.plan.memory import Address, Scratch, Tensor
from rawfuse.plan.schedule.columns import columns_kernel
from rawfuse.plan.schedule.endings import PARTIAL_BYTES, Tracking, tracking_channels
from rawfuse.plan.schedule.grouping import Grouping
from rawfuse.plan.schedule.pointwise import schedule_map
from rawfuse.plan.schedule.reduce import schedule_measure, schedule_reduce
from rawfuse.plan.schedule.rows import rows_kernel
from rawfuse.plan.schedule.staged import staged
from rawfuse.plan.steps import (
    Chain,
    Formula,
    Measure,
    Normalise,
    Pending,
    Reduce,
    kept_shape,
    origins,
    tensors,
    with_tensors,
)
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import QUAD

_GIVEN = False
_EXTRA = 0.8
_SHORTEST_RUN = 256  # bytes; rows made of shorter runs would waste much of each cache line that they touch
_MOST_CACHED_BYTES = 16 << 20  # of parameters that every group reads


def schedule_norm(pending: Pending, norm: Normalise, after: Chain, result: Tensor, target: Target) -> list[Launch]:
    shape, split = pending.shape, norm.split
    result = replace(result, shape=shape, strides=result.strides_in(shape))  # drops any new leading axes of 1
    if split:
        after, result = with_tensors(after, lambda tensor: tensor.split(shape, split)), result.split(shape, split)
    pending = pending.split(split)
    grouping = Grouping.of(pending.shape, norm.axes, result.order_in(pending.shape))
    tracking, averaging = _tracking(norm, grouping, result, target)

    launches = _one_read(pending, norm, after, result, grouping, tracking, target)
    if launches is None:
        measure = Measure.of(norm, pending.shape, result.element.real, grouping.kept)
        if _is_rows(grouping, result) or not (grouping.outer or _GIVEN):
            second = schedule_map(replace(pending, chain=(*pending.chain, measure.second_half, *after)), result)
        else:  # each sample has its own normalisers, which a map would load for every value
            second = columns_kernel(pending, grouping, after, result, target, given=True)
            constants = {"REDUCTION": norm.statistic, "APPLY": norm.method}
            second = second.extended(constants, dict(measure.normaliser), {}, origins(*pending.chain, norm, *after))
        launches = [*schedule_measure(pending, measure, target, tracking), second]
    return launches + averaging


def _one_read(
    pending: Pending,
    norm: Normalise,
    after: Chain,
    result: Tensor,
    grouping: Grouping,
    tracking: Tracking,
    target: Target,
) -> list[Launch] | None:
    """None if a group, with the parameters that it needs, outgrows the chip."""
    if kernel := staged(pending, grouping):
        writing = Function(after, kernel.functions["source"].frame)
        kernel = kernel.extended({"NORMALISE": 1}, {"result": result}, {"after": writing})
    else:
        kernel = (rows_kernel if _is_rows(grouping, result) else columns_kernel)(
            pending, grouping, after, result, target
        )
    constants = {"REDUCTION": norm.statistic, "APPLY": norm.method, **tracking.constants}
    kernel = kernel.extended(
        constants, {"eps": norm.eps, **tracking.arguments}, {}, origins(*pending.chain, norm, *after)
    )
    if not kernel.constants.get("EXCHANGE"):
        return [kernel]

    parts = kernel.arguments["parts"]
    assert isinstance(parts, Divisor)
    resident = target.sm_count * int(kernel.constants["RESIDENT"])
    if parts.value > resident * (int(kernel.constants["DEPTH"]) + _EXTRA) or _rereads_too_much(pending.chain + after, grouping):
        return None
    normaliser_bytes = 4 * result.element.real.size
    nbytes = normaliser_bytes + grouping.groups * (normaliser_bytes + parts.value * PARTIAL_BYTES[norm.statistic])
    board = Address(Scratch(nbytes))
    kernel = kernel.extended({"PARTIAL_BYTES": PARTIAL_BYTES[norm.statistic]}, {"board": board, "groups": grouping.groups})
    return [Fill(board, nbytes, 0xFF), _cooperative(kernel, resident)]


def _cooperative(kernel: Kernel, resident: int) -> Kernel:
    return replace(kernel, blocks=min(kernel.blocks, resident), cooperative=True)


def _is_rows(grouping: Grouping, result: Tensor) -> bool:
    near, far = grouping.size(grouping.near), grouping.size(grouping.far)
    long_runs = near * result.element.size >= _SHORTEST_RUN
    return far == 1 or (long_runs and (near % QUAD == 0 or far < 2 * QUAD))


def _rereads_too_much(chain: Chain, grouping: Grouping) -> bool:
    """Whether every group would fetch the same parameters from memory. A second read of the input costs less."""
    shared = [each for each in tensors(chain) if not any(each.strides_in(grouping.shape)[at] for at in grouping.kept)]
    return grouping.groups > 2 and sum(each.reach * each.element.size for each in shared) > _MOST_CACHED_BYTES


def _tracking(norm: Normalise, grouping: Grouping, result: Tensor, target: Target) -> tuple[Tracking, list[Launch]]:
    """How the norm keeps running statistics, and any launches after it that average them over the samples."""
    running, real = norm.running, result.element.real
    if running is None or running.batches is not None:
        return tracking_channels(running), []
    shape, launches, arguments = kept_shape(grouping.shape, norm.axes), [], {}
    for name, statistic in (("means", running.mean), ("variances", running.variance)):
        arguments[name] = each = Tensor.scratch(shape, real, grouping.kept)
        old = Tensor.of(statistic, real, updated=True)
        operands = ("old", old), ("share", running.momentum or 0.0)
        move = Formula(norm.origin, "return (1 - share) * old + share * x;", operands)
        average = Reduce(norm.origin, "Mean", (0, *norm.axes), len(shape))
        launches += schedule_reduce(Pending(each, (), shape), average, (move,), old, target)
    return Tracking({"TRACK_EACH": 1}, dict(arguments)), launches
