"""Says why a stage cannot join an open step, in the words that `explain` prints. An empty reason means that it can."""

import math

from rawfuse.layers.arrays import Shape
from rawfuse.plan.memory import Axes, MaskKey
from rawfuse.plan.steps import (
    Chain,
    Formula,
    Measure,
    Normalise,
    Pointwise,
    Product,
    Reduce,
    Stage,
    Step,
    flatten,
    tensors,
)
from rawfuse.plan.tiles import TILE_COLS, ceil_div

LONGEST_CHAIN = 32  # formulas in a row; it bounds a kernel's compile time and the size of its arguments
TOO_LONG = f"a kernel takes at most {LONGEST_CHAIN} pointwise stages in a row, and a long Pointwise counts as several"
_LONGEST_REPEAT = 8

# Writing an output and reading it again takes as long as this many values of K on an H100's tensor cores.
_DEPTH_OF_A_PASS = 340


def why_cut(step: Step, shape: Shape, stage: Stage, new_shape: Shape) -> str:
    """`shape` is that of the step's result so far, and `new_shape` that of the stage's."""
    if step.tail and isinstance(step.tail[-1], Measure):
        return needs_all(step.tail[-1])
    if isinstance(stage, Pointwise):
        if math.prod(new_shape) != math.prod(shape):
            return f"{stage.origin} grows the result to {new_shape}"
        return TOO_LONG if too_long((*step.tail, stage)) else ""
    if isinstance(stage, Product):
        return f"{stage.origin} needs whole rows of its input"
    if not isinstance(step.core, Product) or any(isinstance(each, Reduce) and not each.split for each in step.tail):
        return f"{stage.origin} needs a kernel of its own after a norm or a reduction"
    if isinstance(stage, Normalise) or (isinstance(stage, Reduce) and stage.split):
        return _why_not_in_tile(step, step.core, shape, stage)
    if isinstance(stage, Measure) and stage.norm.running and stage.norm.running.batches is None:
        return f"{stage.origin} averages running statistics over its samples, which a product's tail does not"
    axes = stage.axes if isinstance(stage, Reduce) else stage.norm.axes
    if axes != (len(shape) - 1,) and not is_every_row(shape, axes):
        return f"{stage.origin} works along neither the rows nor the columns of the product"
    return ""


def is_every_row(shape: Shape, axes: Axes) -> bool:
    return axes == tuple(range(len(shape) - 1))


def needs_all(measure: Measure) -> str:
    return f"{measure.origin} must measure each group whole before it normalises any of it"


def too_long(stages: tuple[Stage, ...]) -> bool:
    return _length(tuple(each for each in stages if isinstance(each, Pointwise))) > LONGEST_CHAIN


def can_repeat(chain: Chain) -> bool:
    """Whether a later kernel may compute `chain` again, or out of turn. Dropout's masks must be drawn in order."""
    drops = any(isinstance(tensor.buffer, MaskKey) for tensor in tensors(chain))
    return not drops and _length(chain) <= _LONGEST_REPEAT


def _length(chain: Chain) -> int:
    return sum(each.length if isinstance(each, Formula) else 1 for each in flatten(chain))


def _why_not_in_tile(step: Step, product: Product, shape: Shape, stage: Normalise | Reduce) -> str:
    """For a norm or a pool, whose groups must each lie within one tile."""
    sizes = stage.split.of(shape) if stage.split else shape
    earlier = [each for each in step.tail if isinstance(each, Normalise | Reduce)]
    if stage.axes != (len(sizes) - 1,):
        return f"the groups of {stage.origin} span rows of the product"
    if isinstance(stage, Normalise) and stage.running:
        return f"{stage.origin} keeps running statistics, which a product's tail does not"
    if earlier and not (isinstance(stage, Reduce) and isinstance(earlier[-1], Normalise)):
        return f"a product's tail has one norm and then one pool, and {stage.origin} comes too late"
    granule = math.lcm(sizes[-1], *(each.split.size if each.split else shape[-1] for each in earlier))
    widest = TILE_COLS // len(product.branches)
    if granule > widest:
        return f"whole groups of {stage.origin} are wider than a tile's {widest} columns"
    added_tiles = ceil_div(shape[-1], widest // granule * granule) / ceil_div(shape[-1], widest) - 1
    if added_tiles * product.depth > _DEPTH_OF_A_PASS:
        return f"the groups of {stage.origin} would waste more of each tile than a second kernel costs"
    return ""
