"""The launches of a product's tail, where another kernel has left the sums in memory."""

from rawfuse.plan.launches import Launch
from rawfuse.plan.memory import Tensor
from rawfuse.plan.schedule.norm import schedule_norm
from rawfuse.plan.schedule.pointwise import schedule_map
from rawfuse.plan.schedule.reduce import schedule_measure, schedule_reduce
from rawfuse.plan.schedule.tail import Tail
from rawfuse.plan.steps import Measure, Normalise, Pending, Reduce, Stage, split_tail
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import TILE_COLS

_TILE_BYTES = 256  # down a column
_MANY_ROWS = 8192  # on fewer, one launch is better than several


def after_sums(sums: Tensor, tail: Tail, target: Target) -> list[Launch]:
    """A map or a reduction alone is faster on its own kernel than on tiles, and so is anything on narrow rows."""
    _, core, rest = split_tail(tail.stages)
    alone = core is None or (isinstance(core, Reduce) and not split_tail(rest)[1])
    if is_narrow(tail) or (alone and tail.branches == 1):
        return _one_by_one(Tensor.dense(sums.buffer, tail.view.shape, sums.element), tail.stages, tail.output, target)
    return tail.on_sums(sums, 1, _TILE_BYTES // sums.element.size, target)


def is_narrow(tail: Tail) -> bool:
    """Whether much of the time would go to the empty half of its tiles."""
    return tail.branches == 1 and 2 * tail.view.cols <= TILE_COLS and tail.view.rows >= _MANY_ROWS


def _one_by_one(source: Tensor, stages: tuple[Stage, ...], output: Tensor, target: Target) -> list[Launch]:
    """A kernel for each core. A Bias may have added leading axes of 1, which a core's own axes count."""
    (chain, core, rest), shape = split_tail(stages), source.shape
    if not isinstance(core, Normalise | Reduce):
        storing = schedule_map(Pending(source, chain, shape), Tensor.dense(output.buffer, shape, output.element))
        stored = Pending(output, (), output.shape)
        return [storing, *(schedule_measure(stored, core, target) if isinstance(core, Measure) else [])]

    rank = (core.rank if isinstance(core, Reduce) else core.axes[-1] + 1) - bool(core.split)
    pending = Pending(source, chain, (1,) * (rank - len(shape)) + shape)
    after, following, rest = split_tail(rest)
    cols = core.split.count if isinstance(core, Reduce) and core.split else shape[-1]
    result = Tensor.scratch((*pending.shape[:-1], cols), source.element) if following else output
    later = _one_by_one(result, (following, *rest), output, target) if following else []
    if isinstance(core, Reduce):
        return schedule_reduce(pending, core, after, result, target) + later
    return schedule_norm(pending, core, after, result, target) + later
