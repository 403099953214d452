"""What kernels/tail.cuh needs to run the stages after a product on tiles of its result, in whichever kernel."""

from dataclasses import dataclass

from rawfuse.layers.arrays import Shape
from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.launches import Argument, Function, Launch
from rawfuse.plan.memory import Tensor
from rawfuse.plan.schedule.endings import measuring, schedule_finish, storing, tracking_channels
from rawfuse.plan.steps import Measure, Normalise, Origin, Reduce, Stage, as_chain, origins, split_tail
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import TILE_COLS, ceil_div, team_for, tile_stride, vector_width

_VALUES_EACH = 8
_PRELOADED = 6  # operands that stay in registers; more would spill


@dataclass(frozen=True)
class Tail:
    tile_rows: int  # how many tiles there are down the result
    tile_cols: int  # and across it
    constants: dict[str, int | str]
    arguments: dict[str, Argument]
    functions: dict[str, Function]
    layers: tuple[Origin, ...]
    finish: list[Launch]  # completes any partial results

    @property
    def tiles(self) -> int:
        return self.tile_rows * self.tile_cols


def schedule_tail(shape: Shape, stages: tuple[Stage, ...], result: Tensor, tile_height: int, target: Target) -> Tail:
    """`shape` is the product's, and `result` is what the last of `stages` gives."""
    view = View.last_axis(shape)
    chain, stage, rest = split_tail(stages)
    chains, group, vector = {"after_product": chain}, TILE_COLS, vector_width(view.cols)
    arguments: dict[str, Argument] = {"rows": view.rows, "cols": view.cols}
    constants: dict[str, int | str] = {}
    if isinstance(stage, Normalise):
        group = stage.split.size if stage.split else view.cols
        constants = {"STATISTIC": stage.statistic, "APPLY": stage.method}
        vector, arguments["eps"] = vector_width(group), stage.eps
        chains["after_norm"], stage, rest = split_tail(rest)
    if not isinstance(stage, Reduce):
        arguments["result"] = result

    tile_rows, tile_cols = ceil_div(view.rows, tile_height), ceil_div(view.cols, tile_stride(group))
    constants |= {
        "TILE_ROWS": tile_height,
        "TILE_COLS": TILE_COLS,
        "TILE_STRIDE": tile_stride(group),
        "GROUP": group,
        "TEAM": team_for(group, vector, _VALUES_EACH),
        "VECTOR": vector,
        "NORMALISE": "after_norm" in chains,
        "KEEP": "result" in arguments,
        "REDUCE": stage is not None,
    }
    assert stage is None or isinstance(stage, Reduce) or (isinstance(stage, Measure) and not rest)
    finish: list[Launch] = []
    if stage:
        if isinstance(stage, Measure):
            along, ending = False, measuring(stage, tracking_channels(stage.norm.running))
        else:
            along = stage.axes == (stage.rank - 1,)
            ending = storing(stage, view.cols if along else view.rows, as_chain(rest), result)
        chunks = tile_cols if along else tile_rows
        arguments["partials"] = partials = ending.partials(chunks)
        constants |= {"REDUCTION": ending.reduction, "ALONG": along}
        finish.append(schedule_finish(partials, chunks, 1, ending, target))

    functions = {
        name: Function(chain, Frame(view, vector), preloaded=_PRELOADED // len(chains))
        for name, chain in chains.items()
    }
    layers = origins(*stages[: len(stages) - len(rest)])
    return Tail(tile_rows, tile_cols, constants, arguments, functions, layers, finish)
