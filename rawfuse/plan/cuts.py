"""Says why a stage cannot join an open step, in the words that `explain` prints. An empty reason means that it can."""

import math

from rawfuse.layers.arrays import Shape
from rawfuse.plan.memory import Axes
from rawfuse.plan.steps import Formula, Measure, Normalise, Product, Reduce, Skip, Stage, Step, flatten
from rawfuse.plan.tiles import TILE_COLS, ceil_div, tile_stride

LONGEST_CHAIN = 32  # formulas in a row; it bounds a kernel's compile time and the size of its arguments
TOO_LONG = f"a kernel takes at most {LONGEST_CHAIN} pointwise stages in a row"

# Writing an output and reading it again takes as long as this many values of K on an H100's tensor cores.
_DEPTH_OF_A_PASS = 340


def why_cut(step: Step, shape: Shape, stage: Stage, new_shape: Shape) -> str:
    """`shape` is that of the step's result so far, and `new_shape` that of the stage's."""
    if step.tail and isinstance(step.tail[-1], Measure):
        return needs_all(step.tail[-1])
    if isinstance(stage, Formula | Skip):
        if math.prod(new_shape) != math.prod(shape):
            return f"{stage.origin} grows the result to {new_shape}"
        return TOO_LONG if too_long((*step.tail, stage)) else ""
    if isinstance(stage, Product):
        return f"{stage.origin} needs whole rows of its input"
    if not isinstance(step.core, Product) or any(isinstance(each, Reduce) for each in step.tail):
        return f"{stage.origin} needs a kernel of its own after a norm or a reduction"
    if isinstance(stage, Normalise):
        return _why_not_in_tile(step, shape, stage)
    if isinstance(stage, Reduce) and stage.split:
        return f"{stage.origin} reduces windows, which a product's tail does not"
    axes = stage.axes if isinstance(stage, Reduce) else stage.norm.axes
    if axes != (len(shape) - 1,) and not is_every_row(shape, axes):
        return f"{stage.origin} works along neither the rows nor the columns of the product"
    return ""


def is_every_row(shape: Shape, axes: Axes) -> bool:
    return axes == tuple(range(len(shape) - 1))


def needs_all(measure: Measure) -> str:
    return f"{measure.origin} must measure the whole batch before it normalises any of it"


def too_long(stages: tuple[Stage, ...]) -> bool:
    return len(list(flatten(tuple(each for each in stages if isinstance(each, Formula | Skip))))) > LONGEST_CHAIN


def _why_not_in_tile(step: Step, shape: Shape, stage: Normalise) -> str:
    sizes = stage.split.of(shape) if stage.split else shape
    if stage.axes != (len(sizes) - 1,):
        return f"the groups of {stage.origin} span rows of the product"
    if stage.running:
        return f"{stage.origin} keeps running statistics, which a product's tail does not"
    if any(isinstance(each, Normalise) for each in step.tail):
        return f"{stage.origin} would be the second norm on one tile"
    if sizes[-1] > TILE_COLS:
        return f"the groups of {stage.origin} are wider than a tile's {TILE_COLS} columns"
    added_tiles = ceil_div(shape[-1], tile_stride(sizes[-1])) / ceil_div(shape[-1], TILE_COLS) - 1
    if added_tiles * step.input.shape[-1] > _DEPTH_OF_A_PASS:
        return f"the groups of {stage.origin} would waste more of each tile than a second kernel costs"
    return ""
