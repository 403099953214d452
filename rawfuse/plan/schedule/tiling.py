"""How kernels/product.cu cuts a product into tasks: the choice, out of a few, that a model of an H100 finds fastest."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

from rawfuse.plan.packing import Form
from rawfuse.plan.schedule.tail import Tail
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import LINE_BYTES, TILE_ROWS, WARP, ceil_div, round_up

BAND = 8
_WIDTHS = (128, 64, 32)  # few, since each is a kernel to compile
_WIDTH_STEP = 8  # of wgmma
_TILE_AND_STAGES_BYTES = 224 << 10
_MOST_STAGES, _MOST_RAW_STAGES = 8, 6
_LONG_ROW_BYTES = 16 << 10
_MOST_SLICES = 64
_MOST_FLUSHES = 32  # of one task; each may round away a little of the sum
_SHORTEST_SLICE = 4  # stages
_PRODUCTS_TO_HIDE_A_VALUE, _PRODUCTS_TO_HIDE_A_TAIL, _FEW_WAVES = 1024, 512, 3

# In microseconds, from an H100's times. Most are fitted to a sample of the tilings of 95 random shapes.
_PRODUCT_A_COLUMN = 1.43e-3  # of 128 rows by 32 values of K
_COPY_INPUT, _COPY_A_COLUMN = 0.25, 1e-3  # of one stage
_SPLIT_INPUT, _RAW_A_COLUMN = 0.42, 3.1e-3  # of one stage, for a raw input
_LAUNCH = 0.8  # of one more kernel in a graph
_BYTES_A_MICROSECOND = 3e6
_HAND_OVER = 1.2
_TAIL_A_COLUMN = 0.014
_START_A_CLUSTER = 1.0
_ADDING_SLICES, _ADDING_A_SLICE, _ADDING_A_SUM = 3.0, 0.17, 1.6e-6
# As factors.
_UNSHARED_COPIES = 1.025
_HIDDEN = 0.6  # what packing costs inside the product
_IDLE_COST = 0.65  # an idle SM leaves its power and its share of L2 to the others


@dataclass(frozen=True)
class Extent:
    """All that a tiling depends on of a product's result and its Tail."""

    rows: int
    cols: int
    branches: int
    granule: int
    reduces_columns: bool

    @classmethod
    def of(cls, tail: Tail) -> Self:
        return cls(tail.view.rows, tail.view.cols, tail.branches, tail.granule, tail.reduces_columns)


@dataclass(frozen=True)
class Tiling:
    """kernels/tasks.cuh explains the terms."""

    form: Form
    extent: Extent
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
        return self.extent.branches * self.branch_cols

    @property
    def input_box_rows(self) -> int:
        """That one block copies, for its whole cluster."""
        return TILE_ROWS // self.abreast

    @property
    def fetch_bytes(self) -> int:
        """On a miss in L2. Two lines are faster, most of all for rows a multiple of 4 KiB apart.

        On other long rows that blocks share they measured up to 16% slower, as if the blocks fell out of step.
        """
        row_bytes, shared = self.blocks * LINE_BYTES, min(self.panels_down, self.panels_across) > 1
        return LINE_BYTES if shared and row_bytes > _LONG_ROW_BYTES and row_bytes % 4096 else 2 * LINE_BYTES

    @property
    def tile_values(self) -> int:
        return TILE_ROWS * round_up(self.width, WARP)

    @property
    def stages(self) -> int:
        most = _MOST_RAW_STAGES if self.form.raw_input else _MOST_STAGES
        return min((_TILE_AND_STAGES_BYTES - 4 * self.tile_values) // self._stage_bytes, most)

    @property
    def shared_bytes(self) -> int:
        return 4 * self.tile_values + self.stages * self._stage_bytes + 1024  # the last is for barriers and factors

    @property
    def _stage_bytes(self) -> int:
        return (TILE_ROWS + self.width) * LINE_BYTES

    @property
    def panels_down(self) -> int:
        return ceil_div(self.extent.rows, TILE_ROWS)

    @property
    def panels_across(self) -> int:
        return ceil_div(self.extent.cols, self.abreast * self.tile_cols)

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
    def first_wave_rows(self) -> int:
        """Of the input, that the tasks which start at once need."""
        return min(ceil_div(self.clusters, BAND * self.panels_across) * BAND * TILE_ROWS, self.extent.rows)

    def hides_packing(self, slowness: int = 1) -> bool:
        """Whether the tail warps have time to pack all but the first rows, at 1 / `slowness` of their best rate."""
        products, features = self.form.products, self.extent.cols * self.extent.branches
        keeps_up = features * products >= _PRODUCTS_TO_HIDE_A_VALUE * slowness
        has_time = self.form.depth * products >= _PRODUCTS_TO_HIDE_A_TAIL
        return keeps_up and has_time and self.whole_tasks > _FEW_WAVES * self.clusters

    def microseconds(self) -> float:
        form = self.form
        half_pass = 2 * self.extent.rows * form.depth / _BYTES_A_MICROSECOND  # over two bytes of each input value
        time = max(self.multiplying, form.halves * half_pass)
        if form.scaled and not form.raw_input:
            time += _LAUNCH + (2 + form.halves) * half_pass * (_HIDDEN if self.hides_packing() else 1)
        return time

    @cached_property
    def multiplying(self) -> float:
        """In microseconds, if memory were no limit."""
        products = self.form.products * self.form.block_depth / 32
        stage = max(products * self.width * _PRODUCT_A_COLUMN, _COPY_INPUT + self.width * _COPY_A_COLUMN)
        if self.form.raw_input:
            stage = _SPLIT_INPUT + self.width * _RAW_A_COLUMN
        stage *= _UNSHARED_COPIES if self.abreast == 1 else 1
        tail = self.width * _TAIL_A_COLUMN

        def running(tasks: int, blocks: int) -> float:
            waves = tasks / self.clusters
            waves += (math.ceil(waves) - waves) * (1 if self.form.raw_input else _IDLE_COST)
            return waves * (max(blocks * stage, tail) + _HAND_OVER)

        time = running(self.whole_tasks, self.blocks) + tail + (self.abreast - 1) * _START_A_CLUSTER
        if self.sliced_panels:
            tasks = self.sliced_panels * self.slices
            time += running(tasks, self.blocks_a_slice) + _ADDING_SLICES + self.slices * _ADDING_A_SLICE
            time += tasks * self.abreast * self.width * min(self.extent.rows, TILE_ROWS) * _ADDING_A_SUM
        return time


def choose_tiling(forms: tuple[Form, ...], extent: Extent, target: Target) -> Tiling:
    """The search is most of a plan's time, so batches with as many tiles share it."""
    rows = round_up(extent.rows, TILE_ROWS if extent.rows > TILE_ROWS else WARP)
    return replace(_fastest(forms, replace(extent, rows=rows), target), extent=extent)


@lru_cache(maxsize=1024)
def _fastest(forms: tuple[Form, ...], extent: Extent, target: Target) -> Tiling:
    return min(tilings(forms, extent, target), key=lambda tiling: (tiling.microseconds(), tiling.multiplying))


def tilings(forms: tuple[Form, ...], extent: Extent, target: Target) -> Iterator[Tiling]:
    for whole in (each for form in forms for each in _shapes(form, extent, target)):
        panels, fewest = whole.whole_tasks, ceil_div(whole.blocks, _MOST_FLUSHES * whole.form.stages_a_flush)
        # The panels that would leave most of the chip idle in the last wave can be cut along K. All are if it is long.
        sliced = panels if fewest > 1 else panels % whole.clusters
        may_slice = sliced and not whole.form.raw_input and (sliced == panels or not extent.reduces_columns)
        most = min(max(whole.blocks // _SHORTEST_SLICE, 1), _MOST_SLICES if may_slice else 1)
        for slices in range(min(fewest, _MOST_SLICES), most + 1):
            tiling = replace(whole, sliced_panels=sliced if slices > 1 else 0, slices=slices)
            if ceil_div(whole.blocks, tiling.blocks_a_slice) == slices:
                yield tiling


def _shapes(form: Form, extent: Extent, target: Target) -> Iterator[Tiling]:
    cols, blocks = extent.cols, round_up(ceil_div(form.depth, form.block_depth), form.run)
    unit = extent.granule if extent.granule > 1 else 2 * _WIDTH_STEP  # so that tiles store whole sectors
    for width, abreast in itertools.product(_WIDTHS, (2, 1)):
        if (widest := width // extent.branches // unit * unit) and (abreast == 1 or cols > widest):
            # The same number of panels may do with narrower tiles.
            tiles = abreast * ceil_div(cols, abreast * widest)
            yield Tiling(
                form, extent, blocks, round_up(ceil_div(cols, tiles), unit), abreast, target.sm_count // abreast
            )
