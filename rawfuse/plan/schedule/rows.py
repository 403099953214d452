"""The kernel of a norm whose groups are rows, by how much of the chip one row needs."""

from rawfuse.plan.addressing import Frame, Lanes
from rawfuse.plan.launches import Function, Kernel, reading
from rawfuse.plan.memory import Tensor
from rawfuse.plan.schedule import holding
from rawfuse.plan.schedule.grouping import Grouping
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
_CLUSTER_TEAM = 256
_LARGEST_CLUSTER_TEAM = 384
_SHARED_BYTES_RESERVED = 512
_EASY_LOAD = 0.4
_SLACK = 1.25


def rows_kernel(pending: Pending, grouping: Grouping, after: Chain, result: Tensor, target: Target) -> Kernel:
    frame = _frame(grouping, pending.chain + after, result)
    view, vector = frame.view, frame.vector
    team, held = _team(pending, frame, follows_batch=bool(grouping.far), target=target)
    threads, chunks = block_for(team), view.rows * held.parts
    return Kernel(
        "normalise_rows",
        blocks=ceil_div(chunks * team, threads),
        threads=threads,
        constants={"VECTOR": vector, "TEAM": team, "RAGGED": frame.anchor is not None, "BOARD_TEAM": threads, **held.constants},
        arguments={"length": view.cols, "chunks": chunks, **held.arguments},
        functions={
            **reading(pending, frame),
            "after": Function(after, frame),
            "result_at": Function(result, frame, locates=True),
        },
        shared_bytes=held.shared_bytes,
    )


def _team(pending: Pending, frame: Frame, follows_batch: bool, target: Target) -> tuple[int, holding.Holding]:
    """How many threads take a row or a part of one, and what they hold."""
    vector, vectors = frame.vector, frame.view.cols // frame.vector
    each = holding.REGISTER_BYTES // (vector * pending.source.element.real.size)
    if vectors <= WARP * each:
        team = team_for(vectors * vector, vector, each * vector // (2 if vectors < 8 * each else 1))
        team = max(team, 2 * vector if frame.anchor else 1)
        return team, holding.in_registers(ceil_div(vectors, team), block_for(team))

    # A little more than `each` is better than a warp, or a block, that is half empty.
    fewest, cluster = ceil_div(vectors, int(each * _SLACK)), holding.largest_cluster(target)
    if vectors <= _LARGEST_TEAM * each or fewest <= _LARGEST_CLUSTER_TEAM * cluster:
        parts = 1 if vectors <= _LARGEST_TEAM * each else min(ceil_div(fewest, _CLUSTER_TEAM), cluster)
        team = max(round_up(ceil_div(fewest, parts), WARP), vectors // (parts * each * WARP) * WARP)
        if team > _LARGEST_CLUSTER_TEAM:  # only one roomy block of this size would fit an SM
            team = round_up(ceil_div(vectors, parts * each), WARP)
        team = min(power_of_two(team) if follows_batch else team, _LARGEST_TEAM)  # a new batch size seldom recompiles
        return team, holding.in_registers(ceil_div(vectors, team), block_for(team), parts, vectors > team * parts * each)

    for budget in holding.BUDGETS:
        team = budget.threads
        held = holding.parked(ceil_div(vectors, team), vector, team, budget, pending, _SHARED_BYTES_RESERVED, target)
        if held.load(target) <= _EASY_LOAD:
            break
    return team, held


def _frame(grouping: Grouping, formulas: Chain, result: Tensor) -> Frame:
    view, run, widest = grouping.as_rows(), grouping.size(grouping.near or grouping.far), result.element.widest_vector
    # Eight halves would need two loads of each parameter, and each of those would use half of its cache lines.
    operands = [each for each in tensors(formulas) if each.element.size > result.element.size]
    if run % widest == QUAD or any(Frame(view, 1).access(each).lanes is Lanes.adjacent for each in operands):
        widest = min(widest, QUAD)
    if run % widest and run >= SHORTEST_RAGGED_ROW and not grouping.far:
        return Frame(view, widest, anchor=result)
    return Frame(view, vector_width(run, widest))
