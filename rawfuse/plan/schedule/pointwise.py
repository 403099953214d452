"""The launch of a step with no core."""

import math

from rawfuse.plan.addressing import Frame, Lanes, View
from rawfuse.plan.launches import Divisor, Kernel, reading
from rawfuse.plan.memory import Tensor
from rawfuse.plan.steps import Pending, origins, tensors
from rawfuse.plan.tiles import LINE_BYTES, ceil_div, power_of_two, round_up

_THREADS = 256
_BATCH = 2
_BATCH_SHARING_OPERANDS = 4
_LONG_PERIOD, _MOST_ABREAST = 1 << 18, 16
_TILE_VALUES, _TILE_SIDE = 4096, 64


def schedule_map(pending: Pending, result: Tensor) -> Kernel:
    return transposing(pending, result) or _in_order(pending, result)


def _in_order(pending: Pending, result: Tensor) -> Kernel:
    view, vector = View.flat(result), result.element.widest_vector
    repeat = _repeat(pending, Frame(view, vector), LINE_BYTES // result.element.size)
    period = round_up(_THREADS * vector, repeat)
    batch = _BATCH if repeat == 1 else _BATCH_SHARING_OPERANDS
    bands = ceil_div(view.cols, batch * period)
    # Long operands would leave the cache between one band and the next, so a few bands go side by side.
    abreast = ceil_div(bands, ceil_div(bands, _MOST_ABREAST)) if period >= _LONG_PERIOD else 1
    return Kernel(
        "map",
        blocks=ceil_div(ceil_div(bands, abreast) * period, _THREADS * vector) * abreast,
        threads=_THREADS,
        constants={"VECTOR": vector, "BATCH": batch},
        arguments={
            "result": result,
            "size": view.cols,
            "period": Divisor(period),
            "bands": bands,
            "abreast": Divisor(abreast),
        },
        functions=reading(pending, Frame(view, vector, period=period)),
        layers=origins(*pending.chain),
    )


def transposing(pending: Pending, result: Tensor) -> Kernel | None:
    """None if the source and the result have the same innermost axis, or differ only within small slabs."""
    shape, strides = result.shape, pending.source.strides_in(result.shape)
    order = tuple(axis for axis in result.order_in(shape) if shape[axis] > 1)
    moving = [axis for axis in order if strides[axis]]
    innermost = min(reversed(moving), key=lambda axis: abs(strides[axis]), default=None)
    if innermost is None or innermost == moving[-1]:
        return None
    outer, inner = order[: order.index(innermost)], order[order.index(innermost) + 1 :]
    view, rows = View(shape, outer + inner, (innermost,)), math.prod(shape[axis] for axis in inner)
    if rows * view.cols < _TILE_VALUES // 4:
        return None  # a block of the map has whole slabs, so their lines stay in its cache
    values = _TILE_VALUES * 4 // result.element.real.size
    tile_cols = min(power_of_two(view.cols), max(_TILE_SIDE, values // power_of_two(rows)))
    tile_rows = min(power_of_two(rows), values // tile_cols)
    tiles_down, tiles_across = ceil_div(rows, tile_rows), ceil_div(view.cols, tile_cols)
    return Kernel(
        "transpose",
        blocks=view.rows // rows * tiles_down * tiles_across,
        threads=_THREADS,
        constants={"TILE_ROWS": tile_rows, "TILE_COLS": tile_cols, "DOWN_FIRST": tiles_down < tiles_across},
        arguments={
            "result": result,
            "rows": rows,
            "cols": view.cols,
            "tiles_down": Divisor(tiles_down),
            "tiles_across": Divisor(tiles_across),
        },
        functions=reading(pending, Frame(view, 1)),
        layers=origins(*pending.chain),
    )


def _repeat(pending: Pending, frame: Frame, line: int) -> int:
    """After how many values the operands that vary within a vector repeat, in whole cache lines if they do so often."""
    longest = frame.view.cols // _BATCH_SHARING_OPERANDS
    accesses = [frame.access(tensor) for tensor in (pending.source, *tensors(pending.chain))]
    terms = [term for access in accesses if access.lanes is not Lanes.same for term in access.terms]
    repeat = 1
    for span in sorted(term.divisor * term.modulus for term in terms if term.modulus):
        fitting = [each for unit in (line, frame.vector) if (each := math.lcm(repeat, span, unit)) <= longest]
        repeat = fitting[0] if fitting else repeat
    return repeat
