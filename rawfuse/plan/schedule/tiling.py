"""How kernels/product.cu cuts a product into tasks: the choice, out of a few, that a model of an H100 finds fastest."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rawfuse.plan.packing import LINE_HALVES, Form
from rawfuse.plan.schedule.tail import Tail
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import LINE_BYTES, TILE_ROWS, WARP, ceil_div, round_up

BAND = 8
_PRODUCTS_TO_HIDE_PACKING = 1024  # for each value of the input
_WIDTHS = (128, 96, 64, 32)  # few, since each is a kernel to compile
_WIDTH_STEP = 8  # of wgmma
_SHARED_BYTES = 226 << 10
_MOST_STAGES = 8
_MOST_SLICES = 64  # they are added one after another
_SHORTEST_SLICE = 4  # stages

# In microseconds.
_PRODUCT_A_COLUMN = 1.25e-3  # of one stage's 128 rows by 32 values of K
_STAGE = 0.2
_COPY_A_COLUMN = 0.6e-3  # of one stage
_HAND_OVER = 0.4
_TAIL_A_COLUMN = 0.02
_ADDING_SLICES = 4.0
_ADDING_A_SLICE = 0.15
_ADDING_A_SUM = 3e-6


@dataclass(frozen=True)
class Tiling:
    """kernels/tasks.cuh explains the terms."""

    form: Form
    tail: Tail
    blocks: int  # of K
    tile_cols: int
    abreast: int
    clusters: int  # that the chip runs at once
    sliced_panels: int = 0
    slices: int = 1

    @property
    def branch_cols(self) -> int:
        return round_up(self.tile_cols, _WIDTH_STEP)

    @property
    def width(self) -> int:
        """Of the sums that a block keeps in registers."""
        return self.tail.branches * self.branch_cols

    @property
    def tile_values(self) -> int:
        return TILE_ROWS * round_up(self.width, WARP)

    @property
    def stages(self) -> int:
        return min((_SHARED_BYTES - 4 * self.tile_values) // self._stage_bytes, _MOST_STAGES)

    @property
    def shared_bytes(self) -> int:
        return 4 * self.tile_values + self.stages * self._stage_bytes + 1024  # the last is for barriers

    @property
    def _stage_bytes(self) -> int:
        return (TILE_ROWS + self.width) * LINE_BYTES

    @property
    def panels_down(self) -> int:
        return ceil_div(self.tail.view.rows, TILE_ROWS)

    @property
    def panels_across(self) -> int:
        return ceil_div(self.tail.view.cols, self.abreast * self.tile_cols)

    @property
    def whole_tasks(self) -> int:
        return self.panels_down * self.panels_across - self.sliced_panels

    @property
    def tasks(self) -> int:
        return self.whole_tasks + self.sliced_panels * self.slices

    @property
    def blocks_a_slice(self) -> int:
        return round_up(ceil_div(self.blocks, self.slices), self.form.run)

    @property
    def first_rows(self) -> int:
        """Those that are packed before the product starts. It packs the others itself, unless it is too quick for that."""
        rows = self.tail.view.rows
        if self.whole_tasks <= self.clusters or self.tail.view.cols * self.form.products < _PRODUCTS_TO_HIDE_PACKING:
            return rows
        return min(ceil_div(self.clusters, BAND * self.panels_across) * BAND * TILE_ROWS, rows)

    def microseconds(self) -> float:
        products = self.form.products * LINE_HALVES / self.form.halves / 32
        stage = max(products * self.width * _PRODUCT_A_COLUMN, _STAGE + self.width * _COPY_A_COLUMN)
        tail = self.width * _TAIL_A_COLUMN

        def waves(tasks: int, blocks: int) -> float:
            return ceil_div(tasks, self.clusters) * (max(blocks * stage, tail) + _HAND_OVER)

        time = waves(self.whole_tasks, self.blocks) + tail
        if self.sliced_panels:
            tasks = self.sliced_panels * self.slices
            time += waves(tasks, self.blocks_a_slice) + _ADDING_SLICES + self.slices * _ADDING_A_SLICE
            time += tasks * self.abreast * self.width * min(self.tail.view.rows, TILE_ROWS) * _ADDING_A_SUM
        return time


def choose_tiling(form: Form, tail: Tail, target: Target) -> Tiling:
    return min(tilings(form, tail, target), key=Tiling.microseconds)


def tilings(form: Form, tail: Tail, target: Target) -> Iterator[Tiling]:
    for whole in _shapes(form, tail, target):
        # The panels that would leave most of the chip idle in the last wave can be cut along K.
        spare = whole.whole_tasks % whole.clusters
        may_slice = spare and (spare == whole.whole_tasks or not tail.reduces_columns)
        for slices in range(1, min(max(whole.blocks // _SHORTEST_SLICE, 1), _MOST_SLICES if may_slice else 1) + 1):
            tiling = replace(whole, sliced_panels=spare if slices > 1 else 0, slices=slices)
            if ceil_div(whole.blocks, tiling.blocks_a_slice) == slices:
                yield tiling


def _shapes(form: Form, tail: Tail, target: Target) -> Iterator[Tiling]:
    cols, blocks = tail.view.cols, round_up(ceil_div(form.depth, form.block_depth), form.run)
    unit = tail.granule if tail.granule > 1 else 2 * _WIDTH_STEP  # so that tiles store whole sectors
    for width, abreast in itertools.product(_WIDTHS, (2, 1)):
        if (widest := width // tail.branches // unit * unit) and (abreast == 1 or cols > widest):
            # The same number of panels may do with narrower tiles.
            tiles = abreast * ceil_div(cols, abreast * widest)
            yield Tiling(form, tail, blocks, round_up(ceil_div(cols, tiles), unit), abreast, target.sm_count // abreast)
