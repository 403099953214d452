"""What kernels/tail.cuh needs to run the stages after a product on tiles of its result, in whichever kernel."""

import math
from dataclasses import dataclass
from typing import Self

from rawfuse.layers.arrays import Shape
from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.launches import Argument, Divisor, Extension, Function, Kernel, Launch
from rawfuse.plan.memory import Tensor
from rawfuse.plan.schedule.endings import Ending, measuring, schedule_finish, storing, tracking_channels
from rawfuse.plan.steps import Chain, Measure, Normalise, Origin, Product, Reduce, Stage, as_chain, origins, split_tail
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import TILE_COLS, ceil_div, team_for, vector_width

STRIP_ROWS = 16  # tiles for adding slices of K: small, so that many blocks share the work
_VALUES_EACH = 8
_PRELOADED = 6  # operands that stay in registers; more would spill


@dataclass(frozen=True)
class Tail:
    """A product's later stages, sorted into the passes of kernels/tail.cuh."""

    view: View  # of the product's result
    stages: tuple[Stage, ...]
    output: Tensor  # of the last of those
    branches: int
    chains: dict[str, Chain]  # by the kernel's name for each
    norm: Normalise | None
    pool: Reduce | None
    ending: Ending | None  # of partial results
    along: bool  # whether those are for rows
    result: Tensor | None  # if the tiles store it
    layers: tuple[Origin, ...]

    @classmethod
    def of(cls, shape: Shape, product: Product, stages: tuple[Stage, ...], result: Tensor) -> Self:
        """`shape` is the product's, and `result` is what the last of `stages` gives."""
        view, norm, pool, ending, along = View.last_axis(shape), None, None, None, False
        sides = [branch.chain for branch in product.branches]
        chains = dict(zip(("first_branch", "second_branch"), sides, strict=True)) if len(sides) > 1 else {}
        chains["after_product"], stage, rest = split_tail(stages)
        if isinstance(stage, Normalise):
            norm, (chains["after_norm"], stage, rest) = stage, split_tail(rest)
        if isinstance(stage, Reduce) and stage.split:
            pool, (chains["after_pool"], stage, rest) = stage, split_tail(rest)
        if isinstance(stage, Measure):
            along = len(stage.shape) - 1 in stage.norm.axes
            ending = measuring(stage, tracking_channels(stage.norm.running))
        elif isinstance(stage, Reduce):
            along, cols = stage.axes == (stage.rank - 1,), pool.split.count if pool and pool.split else view.cols
            ending = storing(stage, cols if along else view.rows, as_chain(rest), result)
        layers = origins(product, *stages[: len(stages) - len(rest)])
        layers = tuple(origin for origin in layers if origin not in product.layers)
        kept = None if isinstance(stage, Reduce) else result
        return cls(view, stages, result, len(sides), chains, norm, pool, ending, along, kept, layers)

    @property
    def is_pointwise(self) -> bool:
        """Whether after_product is all there is."""
        return len(self.chains) == 1 and not self.ending

    @property
    def normalises(self) -> bool:
        return any(isinstance(stage, Normalise | Measure) for stage in self.stages)

    @property
    def group(self) -> int:
        return 1 if not self.norm else self.norm.split.size if self.norm.split else self.view.cols

    @property
    def window(self) -> int:
        return self.pool.split.size if self.pool and self.pool.split else 1

    @property
    def granule(self) -> int:
        """A tile's columns must be a multiple of this."""
        return math.lcm(self.group, self.window)

    @property
    def widest_tile(self) -> int:
        return TILE_COLS // self.branches // self.granule * self.granule

    @property
    def reduces_columns(self) -> bool:
        """If so, all tiles must have one height."""
        return self.ending is not None and not self.along

    def on_tiles(self, tile_rows: int, tile_cols: int, target: Target) -> tuple[Extension, list[Launch]]:
        """With the launches that complete any partial results."""
        view, result_cols = self.view, self.view.cols // self.window
        group = self.group if self.norm else tile_cols
        vector = vector_width(math.gcd(group, view.cols))
        constants: dict[str, int | str] = {
            "TILE_ROWS": tile_rows,
            "TILE_COLS": tile_cols,
            "BRANCHES": self.branches,
            "GROUP": group,
            "TEAM": team_for(group, vector, _VALUES_EACH),
            "VECTOR": vector,
            "WINDOW": self.window if self.pool else 0,
            "KEEP": self.result is not None,
            "REDUCE": self.ending is not None,
        }
        arguments: dict[str, Argument] = {"rows": view.rows, "cols": view.cols, "result_cols": result_cols}
        swept = {name: chain for name, chain in self.chains.items() if name != "after_pool"}
        functions = {
            name: Function(chain, Frame(view, vector), preloaded=_PRELOADED // len(swept))
            for name, chain in swept.items()
        }
        finish: list[Launch] = []
        if self.result:
            arguments["result"] = self.result
        if self.norm:
            constants |= {"NORMALISE": 1, "STATISTIC": self.norm.statistic, "APPLY": self.norm.method}
            arguments["eps"] = self.norm.eps
        if self.pool:
            constants["POOL"], pooled = self.pool.reduction, View.last_axis((*view.shape[:-1], result_cols))
            functions["after_pool"] = Function(self.chains["after_pool"], Frame(pooled, 1))
        if self.ending:
            chunks = ceil_div(result_cols, tile_cols // self.window) if self.along else ceil_div(view.rows, tile_rows)
            arguments["partials"] = partials = self.ending.partials(chunks)
            constants |= {"REDUCTION": self.ending.reduction, "ALONG": self.along}
            finish.append(schedule_finish(partials, chunks, 1, self.ending, target))
        return Extension(constants, arguments, functions, self.layers), finish

    def on_sums(self, sums: Tensor, slices: int, tile_rows: int, target: Target) -> list[Launch]:
        """As a kernel of its own, on sums that lie as [slice][row][feature]."""
        tail, finish = self.on_tiles(tile_rows, self.widest_tile, target)
        across = ceil_div(self.view.cols, self.widest_tile)
        kernel = tail_kernel(ceil_div(self.view.rows, tile_rows) * across, sums, slices)
        return [tail.added_to(kernel.extended({}, {"tiles_across": Divisor(across)})), *finish]


def tail_kernel(tiles: int, sums: Tensor, slices: int) -> Kernel:
    constants = {"TAIL_THREADS": TILE_COLS, "SPLIT_DEPTH": slices > 1}
    return Kernel("tail", tiles, TILE_COLS, constants, {"sums": sums, "slices": slices})
