"""Finds runs of steps that work within rows, and cuts them into the passes of one kernel (kernels/network.cuh).

A pass is a Step with one core or none, and only pointwise stages in its tail.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rawfuse.layers.arrays import Shape
from rawfuse.plan.addressing import View
from rawfuse.plan.elements import Element
from rawfuse.plan.memory import Buffer, Tensor
from rawfuse.plan.steps import (
    Chain,
    Formula,
    Measure,
    Normalise,
    Pending,
    Pointwise,
    Product,
    Reduce,
    Stage,
    Step,
    as_chain,
    flatten,
    split_tail,
    tensors,
)
from rawfuse.plan.tiles import WIDEST_NETWORK

_ARGUMENT_BYTES, _BYTES_A_PASS = 32_000, 256  # what a kernel may have, and what a pass has besides its operands


@dataclass(frozen=True)
class Pass:
    """`before` is the view of its input, and `after` that of its result. Both have the run's rows."""

    step: Step
    result: Tensor
    before: View
    after: View
    taken: range  # of the input's columns

    @property
    def chain(self) -> Chain:
        return as_chain(self.step.tail)

    def reads(self) -> Iterator[tuple[Tensor, View]]:
        pending = self.step.input
        yield from ((tensor, self.before) for tensor in (pending.source, *tensors(pending.chain)))
        yield from ((tensor, self.after) for tensor in tensors(self.chain))

    def most_argument_bytes(self) -> int:
        formulas = [each for each in flatten(self.step.input.chain + self.chain) if isinstance(each, Formula)]
        operands = [self.step.input.source, *(operand for each in formulas for _, operand in each.operands)]
        # Any axis of a tensor but one may need two divisors and a stride.
        axes = [sum(size > 1 for size in each.shape) for each in operands if isinstance(each, Tensor)]
        return _BYTES_A_PASS + 16 * len(operands) + 56 * sum(max(count - 1, 0) for count in axes)


def passes_of(steps: Sequence[Step], bare_products: bool = False) -> list[Pass]:
    """With `bare_products`, what follows a product starts the next pass. The steps must work within rows."""
    passes = []
    for step in (each for whole in steps for each in _one_core_each(whole, bare_products)):
        assert step.result
        before, shape = View.last_axis(step.input.shape), step.result.shape
        one_value = isinstance(step.core, Reduce) and not step.core.split
        after = View(shape, tuple(range(len(shape))), ()) if one_value else View.last_axis(shape)
        passes.append(Pass(step, step.result, before, after, range(before.cols)))
    return passes


def runs_within_rows(steps: Sequence[Step], widest: int, longest: int | None = None) -> Iterator[Sequence[Step]]:
    """All the steps, in runs that could each be one kernel, or else one by one.

    A run reads rows of up to `widest` values, and has at most `longest` steps. Only its last result is read later.
    """
    passes = [passes_of([step]) if works_within_rows(step, widest) else [] for step in steps]
    last_reader = {tensor.buffer: at for at, step in enumerate(steps) for tensor in _inputs(step)}
    start = 0
    while start < len(steps):
        widths: dict[Buffer, int] = {}
        end, needed_until, nbytes = start + 1, 0, 0
        for at in range(start, len(steps))[:longest]:
            nbytes += sum(each.most_argument_bytes() for each in passes[at])
            if (
                not passes[at]
                or nbytes > _ARGUMENT_BYTES
                or not _continue(passes[at], passes[start][0].before.rows, widths)
            ):
                break
            end = at + 1 if needed_until <= at else end
            needed_until = max(needed_until, last_reader.get(passes[at][-1].result.buffer, 0))
        yield steps[start:end]
        start = end


def works_within_rows(step: Step, widest: int) -> bool:
    shape, result = step.input.shape, step.result
    if not (result and shape and 0 < shape[-1] <= widest and result.is_dense_in(result.shape)):
        return False
    if any(isinstance(stage, Measure) for stage in step.tail):
        return False
    return all(_along_rows(each, widest) for each in _one_core_each(step, False))


def _along_rows(step: Step, widest: int) -> bool:
    core, shape = step.core, step.input.shape
    if isinstance(core, Normalise | Reduce):
        rank = core.rank if isinstance(core, Reduce) else len(shape) + bool(core.split)
        last_axis = core.axes == (rank - 1,) and (not core.split or core.split.axis == rank - 2)
        return last_axis and shape[-1] <= widest and not (isinstance(core, Normalise) and core.running)
    return not isinstance(core, Product) or (core.element is not Element.float64 and core.cols <= WIDEST_NETWORK)


def _continue(passes: list[Pass], rows: int, widths: dict[Buffer, int]) -> bool:
    """Whether each row needs only its own row of the results so far. Adds to the `widths` of those."""
    for each in passes:
        if not rows == each.before.rows == each.after.rows:
            return False
        for tensor, view in each.reads():
            if width := widths.get(tensor.buffer):
                same_row = view.runs(tensor, view.row_axes) == ([(rows, width)] if rows > 1 else [])
                along = [(view.cols, int(width > 1))] if view.cols > 1 else []
                if not same_row or width not in (1, view.cols) or view.runs(tensor, view.col_axes) != along:
                    return False
        widths[each.result.buffer] = each.after.cols
    return True


def _inputs(step: Step) -> Iterator[Tensor]:
    yield step.input.source
    for stage in step.stages:
        if isinstance(stage, Product):
            yield from (tensor for branch in stage.branches for tensor in tensors(branch.chain))
        elif isinstance(stage, Pointwise):
            yield from tensors((stage,))


def _one_core_each(step: Step, bare_products: bool) -> Iterator[Step]:
    pending, core, tail = step.input, step.core, step.tail
    if isinstance(core, Product) and len(core.branches) > 1:
        (first, second), side = core.branches, _between(_shape_after(core, pending.shape))
        alone = [replace(core, branches=(replace(each, chain=()),)) for each in core.branches]
        yield from _one_core_each(Step(pending, alone[0], first.chain, side), bare_products)
        gate: Stage = Formula(core.origin, "return first * x;", (("first", side),))
        core, tail = alone[1], (*second.chain, gate, *tail)
    while True:
        chain, following, rest = split_tail(tail)
        put_off = bare_products and isinstance(core, Product)
        if following is None and not put_off:
            break
        result = _between(_shape_after(core, pending.shape))
        yield Step(pending, core, () if put_off else chain, result)
        shape = step.result.shape if step.result and following is None else result.shape
        pending, core, tail = Pending(result, chain if put_off else (), shape), following, rest
    yield Step(pending, core, tail, step.result)


def _between(shape: Shape) -> Tensor:
    return Tensor.scratch(shape, Element.float32)


def _shape_after(core: Stage | None, shape: Shape) -> Shape:
    """Of a core that another can follow in a step."""
    if isinstance(core, Product):
        return (*shape[:-1], core.cols)
    return (*shape[:-1], core.split.count) if isinstance(core, Reduce) and core.split else shape
