"""The kernel of a norm whose groups are rows, by how much of the chip one row needs."""

from dataclasses import replace

from rawfuse.plan.addressing import Frame, Lanes
from rawfuse.plan.launches import Divisor, Function, Kernel, reading
from rawfuse.plan.memory import Tensor
from rawfuse.plan.schedule import holding
from rawfuse.plan.schedule.grouping import Grouping
from rawfuse.plan.steps import Chain, Pending, tensors, weight_of
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import QUAD, SHORTEST_RAGGED_ROW, WARP, block_for, ceil_div, team_for, vector_width

_LARGEST_REGISTER_ROW = 64 << 10  # bytes
_SHARED_BYTES_RESERVED = 1024
_WIDEST = QUAD
_PREFETCH = 0
_EACH = 16, 32
_THREADS_PER_SM = 1024


def rows_kernel(pending: Pending, grouping: Grouping, after: Chain, result: Tensor, target: Target) -> Kernel:
    view, real = grouping.as_rows(), result.element.real
    length, vector = view.cols, min(result.element.widest_vector, _WIDEST)
    ragged = length % vector > 0 and length >= SHORTEST_RAGGED_ROW and not grouping.far
    if not ragged:
        vector = vector_width(grouping.size(grouping.near or grouping.far), vector)
    frame = Frame(view, vector, anchor=result if ragged else None)

    if length * real.size <= _LARGEST_REGISTER_ROW:
        values_each = (_EACH[0] if length <= _EACH[0] * WARP else _EACH[1]) * 4 // real.size
        team = team_for(length // vector * vector, vector, values_each)
        held = holding.in_registers(ceil_div(length // vector, team))
        held = replace(held, resident=max(_THREADS_PER_SM // block_for(team), 1))
    else:
        lanes = {frame.access(each).lanes for each in (pending.source, *tensors(after))}
        light = weight_of(pending.chain * 2 + after) <= 1 and lanes <= {Lanes.same, Lanes.adjacent}
        plain = light and result.element.size * vector == 16 and not ragged and not grouping.far
        budget = holding.FEW_WARPS if plain else holding.MORE_WARPS
        team = budget.threads
        vectors = ceil_div(length // vector, team)
        held = holding.in_chunks(vectors, vector, pending, after, budget, _SHARED_BYTES_RESERVED, target)

    threads, chunks = block_for(team), view.rows * held.parts
    return Kernel(
        "normalise_rows",
        blocks=ceil_div(chunks * team, threads),
        threads=threads,
        constants={
            "VECTOR": vector,
            "TEAM": team,
            "RAGGED": ragged,
            "PREFETCH": _PREFETCH if length * real.size > _LARGEST_REGISTER_ROW else 0,
            **held.constants,
        },
        arguments={
            "length": length,
            "held": held.held,
            "chunks": chunks,
            "parts": Divisor(held.parts),
            "ahead": 0 if held.parts > 1 else held.resident * target.sm_count,
        },
        functions={
            **reading(pending, frame),
            "after": Function(after, frame),
            "source_at": Function(pending.source, frame, locates=True),
            "result_at": Function(result, frame, locates=True),
        },
        shared_bytes=held.shared_bytes(threads, vector),
    )
