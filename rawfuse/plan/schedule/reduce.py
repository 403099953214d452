"""The launches of a reduction or a measurement: one kernel, and a second if the first leaves partial results."""

from dataclasses import dataclass, field

from rawfuse.plan.addressing import Frame, Lanes, View
from rawfuse.plan.launches import Argument, Divisor, Extension, Function, Kernel, Launch, reading
from rawfuse.plan.memory import Axes, Tensor
from rawfuse.plan.schedule.endings import (
    STATISTICS,
    Ending,
    measuring,
    schedule_finish,
    storing,
    tracking_channels,
)
from rawfuse.plan.schedule.grouping import Grouping
from rawfuse.plan.schedule.staged import staged
from rawfuse.plan.steps import Chain, Measure, Pending, Reduce, origins
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import QUAD, SHORTEST_RAGGED_ROW, WARP, ceil_div, coarsely, power_of_two, vector_width

_THREADS = 256
_THREADS_WANTED_PER_SM = 4096  # a few waves, so that the last one is a small part of the work
_LONGEST_ROUNDS = 8  # for the same reason
_SHORTEST_ROUNDS = 4  # of a chunk, which must pay for its partial result
_THREADS_OF_A_WAVE = 512  # an SM, where each has several statistics in its registers
_ROUNDS_OF_A_LAUNCH, _SMALL_BYTES = 20, 8 << 20  # within both, a second kernel would cost more than it saves
_BYTES_AT_ONCE = 128  # that a thread loads
_MOST_AT_ONCE = 16  # vectors
_ROW_SEGMENT = 512  # bytes of neighbouring outputs that a block takes
_SHORT_COLUMN = 256
_SHORTEST_RUN = 32  # values, for a team to follow a group from one run to the next


@dataclass(frozen=True)
class _Teams:
    """How threads share `lines` reductions of `length` values each. kernels/reduce.cu explains `along`."""

    frame: Frame
    lines: int
    length: int
    size: int
    batch: int  # vectors that a thread loads at once
    values_at_once: int  # of each line, by the whole team
    per_chunk: int
    along: bool
    arguments: dict[str, Argument] = field(default_factory=dict)
    parts: int = 1  # neighbouring lines that belong to one output


def schedule_reduce(pending: Pending, reduce: Reduce, after: Chain, result: Tensor, target: Target) -> list[Launch]:
    pending = pending.split(reduce.split)
    grouping = _grouping(pending, reduce.axes, result)
    return _launches(pending, grouping, storing(reduce, grouping.group_size, after, result), target)


def schedule_measure(
    pending: Pending, measure: Measure, target: Target, tracking: Extension | None = None
) -> list[Launch]:
    grouping = _grouping(pending, measure.norm.axes, measure.normaliser[0][1])
    return _launches(pending, grouping, measuring(measure, tracking or tracking_channels(measure.norm.running)), target)


def _grouping(pending: Pending, axes: Axes, result: Tensor) -> Grouping:
    """Follows the source through memory, except that groups go in the result's order."""
    order = [axis for axis in pending.source.order_in(pending.shape) if pending.shape[axis] > 1]
    long_in_result = [axis for axis, size in enumerate(result.shape) if size > 1]
    as_kept = dict(zip(long_in_result, sorted(set(order) - set(axes)), strict=True))
    kept = (as_kept[axis] for axis in result.order_in(result.shape) if axis in as_kept)
    return Grouping.of(pending.shape, axes, tuple(axis if axis in axes else next(kept) for axis in order))


def _launches(pending: Pending, grouping: Grouping, ending: Ending, target: Target) -> list[Launch]:
    if kernel := staged(pending, grouping):
        return [kernel.extended(ending.constants, ending.arguments, ending.functions(1), ending.layers)]

    teams = _teams(pending.source, grouping, target)
    chunk_length = _chunk_length(teams, pending, ending.reduction, target)
    chunks = ceil_div(teams.length, chunk_length)

    finish: list[Launch] = []
    if (count := chunks * teams.lines // ending.outputs) > 1:
        partials = ending.partials(count)
        finish.append(schedule_finish(partials, count // teams.parts, teams.parts, ending, target))
        ending = ending.put_off(partials, teams.lines)
    ragged, overlap = teams.frame.anchor is not None, teams.frame.anywhere
    kernel = Kernel(
        "reduce",
        blocks=ceil_div(chunks * teams.per_chunk * teams.size, _THREADS),
        threads=_THREADS,
        constants={
            "TEAM": teams.size,
            "VECTOR": teams.frame.vector,
            "BATCH": teams.batch,
            "ALONG": teams.along,
            "RAGGED": ragged,
            "OVERLAP": overlap,
            "WHOLE_LINES": not teams.along,
        },
        arguments={
            "length": teams.length,
            "chunks": chunks,
            "chunk_length": chunk_length,
            "teams_per_chunk": Divisor(teams.per_chunk),
            **teams.arguments,
        },
        functions=reading(pending, teams.frame) | {"source_at": Function(pending.source, teams.frame, locates=True)},
        layers=origins(*pending.chain),
    )
    after = ending.functions(1 if teams.along or overlap else teams.frame.vector)
    return [kernel.extended(ending.constants, ending.arguments, after, ending.layers), *finish]


def _chunk_length(teams: _Teams, pending: Pending, reduction: str, target: Target) -> int:
    rounds = ceil_div(teams.length, teams.values_at_once)
    threads, wave = teams.per_chunk * teams.size, target.sm_count * _THREADS_OF_A_WAVE
    small = rounds <= _ROUNDS_OF_A_LAUNCH and teams.lines * teams.length * pending.source.element.size <= _SMALL_BYTES
    # Partial results of short columns are much of the traffic, and plain loads keep memory busy with few threads.
    enough = threads >= (2 * wave if pending.chain or reduction in STATISTICS else wave * 2 // 5)
    if small or (not teams.along and enough and (teams.length <= 2 * _SHORT_COLUMN or threads <= wave * 3 // 2)):
        chunks = 1
    elif not teams.along and reduction in STATISTICS and wave % threads <= wave // 6:
        chunks = wave // threads  # merging these lane by lane is slow, so only one full wave of blocks does it
    else:
        chunks = ceil_div(target.sm_count * _THREADS_WANTED_PER_SM, threads)
        chunks = max(chunks, rounds // _LONGEST_ROUNDS if teams.along else 1)
    return ceil_div(rounds, max(min(chunks, rounds // _SHORTEST_ROUNDS), 1)) * teams.values_at_once


def _teams(source: Tensor, grouping: Grouping, target: Target) -> _Teams:
    near, far = grouping.size(grouping.near), grouping.size(grouping.far)
    if far == 1 or (near >= _SHORTEST_RUN and near % source.element.widest_vector == 0):
        return _along(source, grouping.as_rows(), grouping.spans_batch)
    # A group in several odd runs is reduced in one direction, the longer, and its partial results in the other.
    if near > far:
        return _along(source, View(grouping.shape, grouping.far + grouping.kept, grouping.near), spans_batch=False)
    return _across(source, grouping, target)


def _batch(source: Tensor, frame: Frame) -> int:
    doubled = frame.access(source).lanes is Lanes.unaligned  # which loads each vector as two
    return min(_BYTES_AT_ONCE // (frame.vector * source.element.size * (1 + doubled)), _MOST_AT_ONCE)


def _even_batch(vectors: int, most: int, spans_batch: bool) -> int:
    """How many of its vectors a thread loads at once. Few loads are wasted, unless that would follow the batch size."""
    return most if spans_batch or vectors > 2 * most else coarsely(ceil_div(vectors, ceil_div(vectors, most)))


def _along(source: Tensor, view: View, spans_batch: bool) -> _Teams:
    length, vector = view.cols, source.element.widest_vector
    unaligned = length % vector or Frame(view, vector).access(source).lanes is Lanes.unaligned
    if unaligned and length >= SHORTEST_RAGGED_ROW:
        frame, fewest = Frame(view, vector, anchor=source), 2 * vector
    else:
        frame = Frame(view, vector_width(length, vector))
        fewest = min(power_of_two(length // frame.vector), 4)  # threads, so that a load fills its sectors
    vectors, most = length // frame.vector, _batch(source, frame)
    size = max(power_of_two(ceil_div(vectors, most)), fewest)
    size = _THREADS if size >= _THREADS else min(size, WARP)
    batch = _even_batch(ceil_div(vectors, size), most, spans_batch)
    return _Teams(frame, view.rows, length, size, batch, size * batch * frame.vector, view.rows, along=True)


def _across(source: Tensor, grouping: Grouping, target: Target) -> _Teams:
    view, length, parts = grouping.as_slabs(), grouping.size(grouping.far), grouping.size(grouping.near)
    cols, widest = view.cols, min(source.element.widest_vector, QUAD)
    vector = widest if cols >= WARP else vector_width(cols, widest)
    frame, across = Frame(view, vector, anywhere=cols % vector > 0), ceil_div(cols, vector)
    slabs, most = view.rows // length, _batch(source, frame)
    side_by_side = min(power_of_two(across), _ROW_SEGMENT // (vector * source.element.size))
    size = min(_THREADS // side_by_side, power_of_two(ceil_div(length, most)))
    if across >= WARP:
        # Teams only make more work to share out, and merging costs as much as a short column.
        enough = power_of_two(ceil_div(target.sm_count * _THREADS_WANTED_PER_SM // 2, slabs * across))
        size = min(size, ceil_div(enough, 2)) if length <= _SHORT_COLUMN or enough == 1 else size
    batch = _even_batch(ceil_div(length, size), most, grouping.spans_batch and length >= most)
    arguments: dict[str, Argument] = {"cols": cols, "vectors_across": Divisor(across)}
    return _Teams(frame, slabs * cols, length, size, batch, size * batch, slabs * across, False, arguments, parts)
