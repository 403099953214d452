"""The launch of a step with no core."""

from rawfuse.plan.addressing import View
from rawfuse.plan.launches import Kernel, reading
from rawfuse.plan.memory import WIDEST_VECTOR, Tensor
from rawfuse.plan.steps import Pending, origins
from rawfuse.plan.tiles import ceil_div

_THREADS = 256
_BATCH = 2


def schedule_map(pending: Pending, result: Tensor) -> Kernel:
    view = View.flat(pending.shape)
    return Kernel(
        "map",
        blocks=ceil_div(view.cols, _THREADS * _BATCH * WIDEST_VECTOR),
        threads=_THREADS,
        constants={"VECTOR": WIDEST_VECTOR, "BATCH": _BATCH},
        arguments={"result": result, "size": view.cols},
        functions=reading(pending, view, WIDEST_VECTOR),
        layers=origins(*pending.chain),
    )
