"""The launches of a norm: one read wherever a group fits on the chip, and otherwise two."""

from dataclasses import replace

from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Divisor, Extension, Fill, Function, Kernel, Launch
from rawfuse.plan.memory import Address, Scratch, Tensor
from rawfuse.plan.schedule.columns import columns_kernel
from rawfuse.plan.schedule.endings import STATISTICS, tracking_channels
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

_SHORTEST_RUN = 256  # bytes; rows made of shorter runs would waste much of each cache line that they touch
_SMALL_SLAB = 512  # values; a tile has one slab, so fewer would leave its block nearly idle
_MOST_CACHED_BYTES = 16 << 20  # of parameters that every group reads


def schedule_norm(pending: Pending, norm: Normalise, after: Chain, result: Tensor, target: Target) -> list[Launch]:
    shape, split = pending.shape, norm.split
    result = replace(result, shape=shape, strides=result.strides_in(shape))  # drops any new leading axes of 1
    if split:
        after, result = with_tensors(after, lambda tensor: tensor.split(shape, split)), result.split(shape, split)
    pending, real = pending.split(split), result.element.real
    grouping = Grouping.of(pending.shape, norm.axes, result.order_in(pending.shape))
    tracking, averaging = _tracking(norm, grouping, real, target)
    statistic, layers = {"REDUCTION": norm.statistic, "APPLY": norm.method}, origins(*pending.chain, norm, *after)

    if kernel := _one_read(pending, grouping, after, result, target):
        kernel = tracking.added_to(kernel.extended(statistic, {"eps": norm.eps}, {}, layers))
        launches = _exchanging(kernel, norm, grouping, real, target) if kernel.constants.get("EXCHANGE") else [kernel]
        return [*launches, *averaging]

    measure = Measure.of(norm, pending.shape, real, grouping.kept)
    # With several slabs a map would load the normalisers for every value, as they do not repeat.
    if grouping.outer and (kernel := columns_kernel(pending, grouping, after, result, target, measured=True)):
        second = kernel.extended(statistic, dict(measure.normaliser), {}, layers)
    else:
        second = schedule_map(replace(pending, chain=(*pending.chain, measure.second_half, *after)), result)
    return [*schedule_measure(pending, measure, target, tracking), second, *averaging]


def _one_read(pending: Pending, grouping: Grouping, after: Chain, result: Tensor, target: Target) -> Kernel | None:
    """None if a group, with the parameters that it needs, outgrows the chip, or if two reads are faster."""
    if kernel := staged(pending, grouping):
        writing = Function(after, kernel.functions["source"].frame)
        return kernel.extended({"NORMALISE": 1}, {"result": result}, {"after": writing})
    if _rereads_too_much(pending.chain + after, grouping):
        return None
    near, far = grouping.size(grouping.near), grouping.size(grouping.far)
    long_runs = near * result.element.size >= _SHORTEST_RUN and (near % QUAD == 0 or far < 2 * QUAD)
    small_slabs = grouping.outer and near > 1 and far * grouping.size(grouping.beside) * near < _SMALL_SLAB
    as_rows = far == 1 or long_runs or small_slabs
    return (rows_kernel if as_rows else columns_kernel)(pending, grouping, after, result, target)


def _exchanging(kernel: Kernel, norm: Normalise, grouping: Grouping, real: Element, target: Target) -> list[Launch]:
    """Adds the board of kernels/exchange.cuh, and launches only as many blocks as can run at once."""
    parts = kernel.arguments["parts"]
    assert isinstance(parts, Divisor)
    normaliser_bytes, partial_bytes = 4 * real.size, STATISTICS[norm.statistic] // 8 * real.size  # Reals, not doubles
    nbytes = normaliser_bytes + grouping.groups * (normaliser_bytes + parts.value * partial_bytes)
    board, blocks = Address(Scratch(nbytes)), min(kernel.blocks, target.sm_count * int(kernel.constants["RESIDENT"]))
    kernel = kernel.extended({"PARTIAL_BYTES": partial_bytes}, {"board": board})
    return [Fill(board, nbytes, 0xFF), replace(kernel, blocks=blocks, cooperative=True)]


def _rereads_too_much(chain: Chain, grouping: Grouping) -> bool:
    """Whether every group would fetch the same parameters from memory. A second read of the input costs less."""
    shared = [each for each in tensors(chain) if not any(each.strides_in(grouping.shape)[at] for at in grouping.kept)]
    return grouping.groups > 2 and sum(each.reach * each.element.size for each in shared) > _MOST_CACHED_BYTES


def _tracking(norm: Normalise, grouping: Grouping, real: Element, target: Target) -> tuple[Extension, list[Launch]]:
    """How the norm keeps running statistics, and any launches after it that average them over the samples."""
    running = norm.running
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
    return Extension({"TRACK_EACH": 1}, dict(arguments)), launches
