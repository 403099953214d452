"""The launch for short groups, which pass through shared memory so that loads and stores stay whole vectors."""

import math

from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.launches import Divisor, Kernel, reading
from rawfuse.plan.schedule.grouping import Grouping
from rawfuse.plan.steps import Pending, origins
from rawfuse.plan.tiles import SHORTEST_RAGGED_ROW, WARP, ceil_div, power_of_two, round_up, vector_width

_THREADS = 256
_BATCH = 4
_SHORTEST_ALIGNED_ROW = 32  # bytes
_WIDEST_SLAB = 128  # bytes; from here on, neighbouring threads fill whole cache lines with their columns


def staged(pending: Pending, grouping: Grouping) -> Kernel | None:
    """The part of the kernel that norms and reductions share; None if the groups are better read directly."""
    element, length = pending.source.element, grouping.group_size
    vector, inner = element.widest_vector, grouping.size(grouping.beside) if grouping.far else 1
    slab, room = length * inner, _THREADS * _BATCH * vector
    unit = vector // math.gcd(slab, vector)  # slabs that make whole vectors
    if grouping.far:
        wanted = grouping.exact and not grouping.near and inner * element.size < _WIDEST_SLAB
    else:
        wanted = length < SHORTEST_RAGGED_ROW if length % vector else length * element.size < _SHORTEST_ALIGNED_ROW
    if grouping.spans_batch and grouping.groups == inner:
        return None  # one slab gains nothing, and its kernel would change with every batch size
    if not wanted or unit * slab > room or length > WARP * _BATCH * vector:
        return None

    # Where it can, a thread's vectors are whole slabs apart, so that they share their parameters.
    period = _THREADS * vector // (unit * slab) * unit * slab
    slabs = _BATCH * period // slab if period else room // (unit * slab) * unit
    piece = vector_width(length, element.real.widest_vector) if inner == 1 else 1
    team = power_of_two(ceil_div(length, _BATCH * vector))
    view = View(grouping.shape, (), grouping.outer + grouping.far + grouping.beside + grouping.near)
    return Kernel(
        "staged",
        blocks=ceil_div(view.cols, slabs * slab),
        threads=round_up(period // vector or _THREADS, WARP),
        constants={
            "VECTOR": vector,
            "BATCH": _BATCH,
            "TEAM": team,
            "PIECE": piece,
            "PIECES": ceil_div(length, team * piece),
            "ONE_COLUMN": inner == 1,
        },
        arguments={
            "size": view.cols,
            "span": slabs * slab,
            "period": period or _THREADS * vector,
            "outputs": grouping.groups,
            "groups_per_span": slabs * inner,
            "length": length,
            "inner": Divisor(inner),
        },
        functions=reading(pending, Frame(view, vector, period=period or vector)),
        layers=origins(*pending.chain),
    )
