"""Groups a stream of stages into steps. Each step takes stages until a rule here says why it cannot."""

import math
from dataclasses import replace

from rawfuse.layers.arrays import Shape
from rawfuse.plan.addressing import View
from rawfuse.plan.memory import Port, Tensor
from rawfuse.plan.steps import (
    Chain,
    Formula,
    Measure,
    Normalise,
    Pending,
    Product,
    Reduce,
    Skip,
    Stage,
    Step,
    flatten,
)
from rawfuse.plan.tiles import TILE_COLS, ceil_div, tile_stride

LONGEST_CHAIN = 32  # formulas in a row; it bounds a kernel's compile time and the size of its arguments
_TOO_LONG = f"a kernel takes at most {LONGEST_CHAIN} pointwise stages in a row"

# Writing an output and reading it again takes as long as this many values of K on an H100's tensor cores.
_DEPTH_OF_A_PASS = 340


class Fuser:
    """The value so far is the result of the open step if there is one, and otherwise pending."""

    def __init__(self, source: Tensor) -> None:
        self.shape = source.shape
        self._pending = Pending(source, (), source.shape)
        self._open: Step | None = None
        self._steps: list[Step] = []

    def add(self, stage: Stage, shape: Shape) -> None:
        """Applies `stage`, whose result has `shape`."""
        if self._open and (reason := self._why_cut(self._open, stage, shape)):
            self._close(reason)
        if self._open:
            self._open = replace(self._open, tail=(*self._open.tail, stage))
        elif isinstance(stage, Formula | Skip):
            if _too_long((*self._pending.chain, stage)):
                self.store(_TOO_LONG)
            self._pending = Pending(self._pending.source, (*self._pending.chain, stage), shape)
        elif isinstance(stage, Measure):
            # Computing the pending chain twice is cheaper than storing it.
            self._steps.append(Step(self._pending, stage, (), None, _needs_all(stage)))
        else:
            self._open = Step(self._pending, stage, (), None)
        self.shape = shape

    def extend(self, chain: Chain, shape: Shape) -> None:
        for stage in chain:
            self.add(stage, shape)

    def store(self, reason: str) -> Tensor:
        """The value so far, in memory."""
        if self._open or self._pending.chain or self._pending.source.shape != self.shape:
            self._close(reason)
        return self._pending.source

    def restart(self, source: Tensor, shape: Shape) -> None:
        """Drops the value so far for `source`, broadcast to `shape`."""
        self.store("the next layer reads nothing")
        self.shape, self._pending = shape, Pending(source, (), shape)

    def finish(self) -> tuple[Step, ...]:
        self._close("", Tensor.dense(Port.OUTPUT, self.shape))
        return tuple(step for step in self._steps if math.prod((step.result or step.input).shape))

    def _close(self, reason: str, result: Tensor | None = None) -> None:
        result = result or Tensor.scratch(self.shape)
        self._steps.append(replace(self._open or Step(self._pending, None, (), None), result=result, cut=reason))
        self._open, self._pending = None, Pending(result, (), self.shape)

    def _why_cut(self, step: Step, stage: Stage, shape: Shape) -> str:
        """Why `stage` cannot join the tail of `step`; empty if it can."""
        if step.tail and isinstance(step.tail[-1], Measure):
            return _needs_all(step.tail[-1])
        if isinstance(stage, Formula | Skip):
            if math.prod(shape) != math.prod(self.shape):
                return f"{stage.origin} grows the result to {shape}"
            return _TOO_LONG if _too_long((*step.tail, stage)) else ""
        if isinstance(stage, Product):
            return f"{stage.origin} needs whole rows of its input"
        if not isinstance(step.core, Product) or any(isinstance(each, Reduce) for each in step.tail):
            return f"{stage.origin} needs a kernel of its own after a norm or a reduction"
        if isinstance(stage, Normalise):
            return self._why_not_in_tile(step, stage)
        if View.last_axis(self.shape) not in (stage.view, stage.view.transposed()):
            return f"{stage.origin} works along neither the rows nor the columns of the product"
        return ""

    def _why_not_in_tile(self, step: Step, stage: Normalise) -> str:
        if len(self.shape) != 2:
            return f"the groups of {stage.origin} span rows of the product"
        if any(isinstance(each, Normalise) for each in step.tail):
            return f"{stage.origin} would be the second norm on one tile"
        group = self.shape[1] // stage.groups
        if group > TILE_COLS:
            return f"the groups of {stage.origin} are wider than a tile's {TILE_COLS} columns"
        added_tiles = ceil_div(self.shape[1], tile_stride(group)) / ceil_div(self.shape[1], TILE_COLS) - 1
        if added_tiles * step.input.shape[-1] > _DEPTH_OF_A_PASS:
            return f"the groups of {stage.origin} would waste more of each tile than a second kernel costs"
        return ""


def _needs_all(measure: Measure) -> str:
    return f"{measure.origin} must measure the whole batch before it normalises any of it"


def _too_long(stages: tuple[Stage, ...]) -> bool:
    return len(list(flatten(tuple(each for each in stages if isinstance(each, Formula | Skip))))) > LONGEST_CHAIN
