"""The kernel of a norm whose groups are rows, by how much of the chip one row needs."""

from rawfuse.plan.addressing import Frame, Lanes
from rawfuse.plan.launches import Kernel
from rawfuse.plan.memory import Tensor
from rawfuse.plan.schedule.grouping import Grouping
from rawfuse.plan.schedule.holding import LARGE_CHUNKS, PARKING_THREADS, SMALL_CHUNKS, Holding, Keeping
from rawfuse.plan.steps import Chain, Pending, tensors
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import (
    QUAD,
    SHORTEST_RAGGED_ROW,
    WARP,
    block_for,
    ceil_div,
    power_of_two,
    round_up,
    team_for,
    vector_width,
)

_LARGEST_TEAM = 512  # so that two blocks take turns on an SM
_SHORT_ROW, _VALUES_OF_A_SHORT_ROW = 256, 16  # more threads than it needs, so that a warp's loads fill cache lines
_SHARED_BYTES_RESERVED = 512
_FEW_ROUNDS = 24  # chunks a block; with fewer, the first and the last are much of the time


def rows_kernel(pending: Pending, grouping: Grouping, after: Chain, result: Tensor, target: Target) -> Kernel | None:
    """None if a row outgrows the chip."""
    frame = _frame(grouping, pending.chain + after, result)
    keeping, rows, vectors = Keeping.of(pending, frame, grouping), frame.view.rows, frame.view.cols // frame.vector
    if vectors <= _LARGEST_TEAM * keeping.most():
        team = _team(frame, keeping)
        each = ceil_div(vectors, team)
        holding = Holding.in_registers(keeping, block_for(team), each, roomy=each > keeping.most())
    else:
        team = PARKING_THREADS
        holding = _parked(keeping, rows, ceil_div(vectors, team), target)
    if not holding.fits(1, target):
        return None
    chunks = ceil_div(rows * team, holding.threads) * holding.parts
    kernel = holding.kernel("normalise_rows", chunks, 1, pending, after, result, frame)
    return kernel.extended(
        {"TEAM": team, "RAGGED": frame.anchor is not None}, {"length": frame.view.cols, "groups": rows}
    )


def _frame(grouping: Grouping, formulas: Chain, result: Tensor) -> Frame:
    view, run, widest = grouping.as_rows(), grouping.size(grouping.near or grouping.far), result.element.widest_vector
    # Eight halves would need two loads of each parameter, and each of those would use half of its cache lines.
    wider = [each for each in tensors(formulas) if each.element.size > result.element.size]
    if run % widest == QUAD or any(Frame(view, 1).access(each).lanes is Lanes.adjacent for each in wider):
        widest = min(widest, QUAD)
    if run % widest and run >= SHORTEST_RAGGED_ROW and not grouping.far:
        return Frame(view, widest, anchor=result)
    return Frame(view, vector_width(run, widest))


def _team(frame: Frame, keeping: Keeping) -> int:
    """How many threads take a row."""
    vector, vectors, each = frame.vector, frame.view.cols // frame.vector, keeping.most()
    if 2 * WARP <= vectors <= WARP * each and not (frame.anchor or keeping.packed or keeping.spans_batch):
        each //= 2  # such plain rows come closest to a copy with more threads
    if vectors <= WARP * each:
        values = _VALUES_OF_A_SHORT_ROW if frame.view.cols < _SHORT_ROW else each * vector
        return max(team_for(vectors * vector, vector, values), 2 * vector if frame.anchor else 1)
    team = round_up(ceil_div(vectors, each), WARP)
    if keeping.spans_batch:
        return power_of_two(team)  # so that a new batch size seldom needs a new kernel
    # A quarter more for each thread is better than a small team whose last warp is nearly empty.
    return team - WARP if team <= 4 * WARP and 4 * vectors <= 5 * each * (team - WARP) else team


def _parked(keeping: Keeping, rows: int, vectors: int, target: Target) -> Holding:
    small, large = (
        Holding.parked(keeping, PARKING_THREADS, vectors, parking, _SHARED_BYTES_RESERVED, target)
        for parking in (SMALL_CHUNKS, LARGE_CHUNKS)
    )
    brief = rows * small.parts < _FEW_ROUNDS * target.sm_count * small.resident
    return small if (keeping.packed or brief) and small.seldom_waits(target) else large
