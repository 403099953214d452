"""The launch of a step with no core."""

import math

from rawfuse.plan.addressing import Frame, Lanes, View
from rawfuse.plan.launches import Divisor, Kernel, reading
from rawfuse.plan.memory import Tensor
from rawfuse.plan.steps import Pending, origins, tensors
from rawfuse.plan.tiles import LINE_BYTES, ceil_div, round_up

_THREADS = 256
_BATCH = 2
_BATCH_SHARING_OPERANDS = 4


def schedule_map(pending: Pending, result: Tensor) -> Kernel:
    view, vector = View.flat(result), result.element.widest_vector
    repeat = _repeat(pending, Frame(view, vector), LINE_BYTES // result.element.size)
    period = round_up(_THREADS * vector, repeat)
    batch = _BATCH if repeat == 1 else _BATCH_SHARING_OPERANDS
    return Kernel(
        "map",
        blocks=ceil_div(ceil_div(view.cols, batch * period) * period, _THREADS * vector),
        threads=_THREADS,
        constants={"VECTOR": vector, "BATCH": batch},
        arguments={"result": result, "size": view.cols, "period": Divisor(period)},
        functions=reading(pending, Frame(view, vector, period=period)),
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
