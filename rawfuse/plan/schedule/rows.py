"""The kernel of a norm whose groups are rows, by how much of the chip one row needs."""

from dataclasses import replace

from rawfuse.plan.addressing import Frame, Lanes
from rawfuse.plan.launches import Kernel
from rawfuse.plan.memory import Tensor
from rawfuse.plan.schedule.grouping import Grouping
from rawfuse.plan.schedule.holding import Holding, Keeping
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

_LARGEST_TEAM = 512
_SHARED_BYTES_RESERVED = 512
_FEW_VALUES = 256


def rows_kernel(pending: Pending, grouping: Grouping, after: Chain, result: Tensor, target: Target) -> Kernel:
    frame = _frame(grouping, pending.chain + after, result)
    team, holding = _team(Keeping.of(pending, frame), frame, follows_batch=bool(grouping.far), target=target)
    chunks = frame.view.rows * holding.parts
    kernel = holding.kernel("normalise_rows", 1, pending, after, result, frame)
    return replace(kernel, blocks=ceil_div(chunks * team, holding.threads)).extended(
        {"TEAM": team, "RAGGED": frame.anchor is not None}, {"length": frame.view.cols, "chunks": chunks}
    )


def _team(keeping: Keeping, frame: Frame, follows_batch: bool, target: Target) -> tuple[int, Holding]:
    """How many threads take a row or a part of one, and what they hold."""
    vector, vectors, each = frame.vector, frame.view.cols // frame.vector, keeping.most()
    if vectors > _LARGEST_TEAM * each:
        team = keeping.budget.threads
        return team, Holding.parked(keeping, team, ceil_div(vectors, team), _SHARED_BYTES_RESERVED, target)

    if vectors <= WARP * each:
        # A short row gets more threads than it needs, so that a warp's loads cover whole cache lines.
        team = team_for(vectors * vector, vector, 16 if frame.view.cols < _FEW_VALUES else each * vector)
        team = max(team, 2 * vector if frame.anchor else 1)
    else:
        team = round_up(ceil_div(vectors, each), WARP)
        if follows_batch:
            team = power_of_two(team)  # so that a new batch size seldom needs a new kernel
        elif team <= 4 * WARP and 4 * vectors <= 5 * each * (team - WARP):
            team -= WARP  # a little more for each thread is better than a small team that is half empty
    return team, Holding.in_registers(keeping, block_for(team), ceil_div(vectors, team), roomy=vectors > team * each)


def _frame(grouping: Grouping, formulas: Chain, result: Tensor) -> Frame:
    view, run, widest = grouping.as_rows(), grouping.size(grouping.near or grouping.far), result.element.widest_vector
    # Eight halves would need two loads of each parameter, and each of those would use half of its cache lines.
    operands = [each for each in tensors(formulas) if each.element.size > result.element.size]
    if run % widest == QUAD or any(Frame(view, 1).access(each).lanes is Lanes.adjacent for each in operands):
        widest = min(widest, QUAD)
    if run % widest and run >= SHORTEST_RAGGED_ROW and not grouping.far:
        return Frame(view, widest, anchor=result)
    return Frame(view, vector_width(run, widest))
