"""Groups a stream of stages into steps. Each step takes stages until a rule of cuts.py says why it cannot."""

import math
from dataclasses import replace

from rawfuse.layers.arrays import Shape
from rawfuse.plan.cuts import TOO_LONG, can_repeat, is_every_row, needs_all, too_long, why_cut
from rawfuse.plan.elements import Element
from rawfuse.plan.memory import Axes, Port, Tensor
from rawfuse.plan.steps import (
    Chain,
    Measure,
    Normalise,
    Origin,
    Pending,
    Pointwise,
    Product,
    Reduce,
    Stage,
    Step,
    as_chain,
    tensors,
    with_tensors,
)
from rawfuse.plan.tiles import DEEPEST_TALL_NETWORK

_LARGE_BATCH = 32  # values for each Normaliser, which has four
_LARGE_RESULT = 1 << 20  # values; a pass over fewer costs less than one more launch


class Fuser:
    """The value so far is the result of the open step if there is one, and otherwise pending.

    Results keep the order of the input's axes in memory, until a product or a reshape gives them C order.
    """

    def __init__(self, source: Tensor, tf32: bool) -> None:
        self.element, self.tf32 = source.element, tf32 and source.element is Element.float32
        self._steps: list[Step] = []
        self._start(source, source.shape)

    def _start(self, source: Tensor, shape: Shape) -> None:
        self.shape, self._order = shape, source.order_in(shape)
        self._pending = Pending(source, (), shape)
        self._open: Step | None = None
        self._computed_as: Shape | None = None  # the shape that the open step works in, if reshaped since

    @property
    def in_c_order(self) -> bool:
        long_axes = [axis for axis in self._order if self.shape[axis] > 1]
        return long_axes == sorted(long_axes)

    def add(self, stage: Stage, shape: Shape) -> None:
        """Applies `stage`, whose result has `shape`."""
        if math.prod(self.shape) and not math.prod(shape):
            # A step with no result is dropped, but those before it still draw masks and move statistics.
            self.store(f"{stage.origin} has no result")
        if isinstance(stage, Normalise) and self._follows_product_down_columns(stage):
            measure = Measure.of(stage, self.shape, self.element.real)
            self.add(measure, shape)
            self.add(measure.second_half, shape)
            return
        if self._computed_as is not None and not isinstance(stage, Pointwise):
            self._close(f"{stage.origin} needs the flattened values in memory")
        if self._open and (reason := why_cut(self._open, self.shape, stage, shape)):
            self._end_for(stage, reason)
        if self._computed_as is not None and isinstance(stage, Pointwise):
            if unflattened := _reshaped((stage,), shape, self._computed_as):
                (stage,) = unflattened
            else:
                self._close(f"{stage.origin} needs the flattened values in memory")

        if self._open:
            self._open = replace(self._open, tail=(*self._open.tail, stage))
        elif isinstance(stage, Pointwise):
            if too_long((*self._pending.chain, stage)):
                self.store(TOO_LONG)
            self._pending = Pending(self._pending.source, (*self._pending.chain, stage), shape)
        else:
            self._open = Step(self._pending, stage, (), None)
        self.shape, self._order = shape, _order_after(stage, self._order, len(shape))

    def extend(self, chain: Chain, shape: Shape) -> None:
        for stage in chain:
            self.add(stage, shape)

    def reshape(self, origin: Origin, shape: Shape) -> None:
        """In C order. That moves no values, unless they lie in another order."""
        if self._open and not self.in_c_order:
            self._close(f"{origin} changes the order of the values in memory")
        source = self._pending.source.reshaped(self.shape, shape)
        chain = _reshaped(self._pending.chain, self.shape, shape)
        if not self._open and source and chain is not None:
            self._start(source, shape)
            self._pending = Pending(source, chain, shape)
        else:
            self._open = self._open or Step(self._pending, None, (), None)
            self._computed_as = self.shape if self._computed_as is None else self._computed_as
            self.shape, self._order = shape, tuple(range(len(shape)))

    def store(self, reason: str) -> Tensor:
        """The value so far, in memory."""
        if self._open or self._pending.chain or self._pending.source.shape != self.shape:
            self._close(reason)
        return self._pending.source

    def keep(self, reason: str) -> Pending:
        """The value so far, in a form that later stages can read again."""
        if self._open or not can_repeat(self._pending.chain):
            self._close(reason)
        return self._pending

    def resume(self, kept: Pending) -> None:
        """Goes back to an earlier value. The present one must have been kept."""
        self._start(kept.source, kept.shape)
        self._pending = kept

    def restart(self, source: Tensor, shape: Shape) -> None:
        """Drops the value so far for `source`, broadcast to `shape`."""
        self.store("the next layer reads nothing")
        self._start(source, shape)

    def finish(self, element: Element) -> tuple[tuple[Step, ...], Tensor]:
        """The steps, and the output."""
        self._close("", Tensor.dense(Port.OUTPUT, self.shape, element, self._order))
        return tuple(step for step in self._steps if math.prod((step.result or step.input).shape)), self._pending.source

    def _follows_product_down_columns(self, norm: Normalise) -> bool:
        """Whether the open product's tail can measure for `norm`."""
        if not self._open or self._computed_as is not None or norm.split or not is_every_row(self.shape, norm.axes):
            return False
        return not why_cut(self._open, self.shape, Measure(norm, ()), self.shape)

    def _end_for(self, stage: Stage, reason: str) -> None:
        step, shape = self._open, self.shape
        assert step
        norm, is_core = step.core, not isinstance(stage, Pointwise)
        if is_core and isinstance(norm, Normalise) and not norm.split and shape == step.input.shape:
            # Once the norm is measured, the next core can normalise as it reads, and nothing is stored in between.
            measure = Measure.of(norm, shape, self.element.real, self._order)
            chain = (*step.input.chain, measure.second_half, *as_chain(step.tail))
            if not too_long(chain) and self._measure_cheaply(step.input, measure):
                self._open, self._pending = None, replace(step.input, chain=chain)
                return
        self._close(reason)

    def _measure_cheaply(self, pending: Pending, measure: Measure) -> bool:
        """In the tail of the product that has just stored `pending`, or by reading it again if groups are few."""
        last, norm, shape = self._steps[-1] if self._steps else None, measure.norm, pending.shape
        fresh = last and last.result is pending.source and not pending.chain and self.element is self.element.real
        # Narrower rows are left whole, for a network to keep on the chip.
        large = math.prod(shape) >= _LARGE_RESULT and shape[-1] > DEEPEST_TALL_NETWORK
        if last and fresh and large and not why_cut(last, shape, measure, shape):
            self._steps[-1] = replace(last, tail=(*last.tail, measure), cut=needs_all(measure))
        elif 0 in norm.axes and math.prod(shape[axis] for axis in norm.axes) >= _LARGE_BATCH:
            self._steps.append(Step(pending, measure, (), None, needs_all(measure)))
        else:
            return False
        return True

    def _close(self, reason: str, result: Tensor | None = None) -> None:
        step = self._open or Step(self._pending, None, (), None)
        # What was measured must be what is normalised, so it is not rounded in between.
        element = self.element.real if step.tail and isinstance(step.tail[-1], Measure) else self.element
        result = written = result or Tensor.scratch(self.shape, element, self._order)
        if self._computed_as is not None:
            written = Tensor.dense(result.buffer, self._computed_as, result.element)
        self._steps.append(replace(step, result=written, cut=reason))
        self._start(result, self.shape)


def _reshaped(chain: Chain, shape: Shape, new_shape: Shape) -> Chain | None:
    if not all(tensor.reshaped(shape, new_shape) for tensor in tensors(chain)):
        return None
    return with_tensors(chain, lambda tensor: tensor.reshaped(shape, new_shape) or tensor)


def _order_after(stage: Stage, order: Axes, rank: int) -> Axes:
    """The order in memory of a stage's result, which has `rank` axes."""
    if isinstance(stage, Product):
        return tuple(range(rank))
    if isinstance(stage, Reduce) and rank < len(order):
        return tuple(axis - sum(gone < axis for gone in stage.axes) for axis in order if axis not in stage.axes)
    added = rank - len(order)
    return (*range(added), *(axis + added for axis in order))
