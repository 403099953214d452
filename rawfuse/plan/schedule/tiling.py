"""How kernels/product.cu cuts a product into tasks: the choice, out of a few, that a model of an H100 finds fastest."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from rawfuse.plan.packing import LINE_HALVES, Form
from rawfuse.plan.schedule.tail import Tail
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import LINE_BYTES, TILE_ROWS, WARP, ceil_div, round_up

_WIDTHS = (128, 96, 64, 32)  # few, since each is a kernel to compile
_WIDTH_STEP = 8  # of wgmma
_SHARED_BYTES = 226 << 10
_MOST_STAGES = 8
_MOST_SLICES = 64  # they are added one after another
_SHORTEST_SLICE = 4  # stages

# In microseconds.
_PRODUCT_A_COLUMN = 1.3e-3  # of one stage's 128 rows by 32 values of K
_COPY_A_ROW = 1.4e-3  # of one stage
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
    abreast: int = 1
    sliced_panels: int = 0
    slices: int = 1

    @property
    def branch_cols(self) -> int:
        return round_up(self.tile_cols, _WIDTH_STEP)

    @property
    def width(self) -> int:
        """Of the sums that a task keeps in registers."""
        return self.abreast * self.tail.branches * self.branch_cols

    @property
    def tile_values(self) -> int:
        return TILE_ROWS * round_up(self.width // self.abreast, WARP)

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

    def microseconds(self, target: Target) -> float:
        products = self.form.products * LINE_HALVES / self.form.halves / 32
        stage = max(products * self.width * _PRODUCT_A_COLUMN, (TILE_ROWS + self.width) * _COPY_A_ROW)
        tail = self.width // self.abreast * _TAIL_A_COLUMN

        def waves(tasks: int, blocks: int) -> float:
            # The second of two tiles abreast waits for the first one's tail.
            each = max(blocks * stage, tail) + self.abreast * _HAND_OVER + (self.abreast - 1) * tail
            return ceil_div(tasks, target.sm_count) * each

        time = waves(self.whole_tasks, self.blocks) + tail
        if self.sliced_panels:
            tasks = self.sliced_panels * self.slices
            time += waves(tasks, self.blocks_a_slice) + _ADDING_SLICES + self.slices * _ADDING_A_SLICE
            time += tasks * self.width * min(self.tail.view.rows, TILE_ROWS) * _ADDING_A_SUM
        return time


def choose_tiling(form: Form, tail: Tail, target: Target) -> Tiling:
    return min(tilings(form, tail, target), key=lambda tiling: tiling.microseconds(target))


def tilings(form: Form, tail: Tail, target: Target) -> Iterator[Tiling]:
    for whole in _shapes(form, tail):
        # The panels that would leave most of the chip idle in the last wave can be cut along K.
        spare = whole.whole_tasks % target.sm_count
        may_slice = spare and (spare == whole.whole_tasks or not tail.reduces_columns)
        for slices in range(1, min(max(whole.blocks // _SHORTEST_SLICE, 1), _MOST_SLICES if may_slice else 1) + 1):
            tiling = replace(whole, sliced_panels=spare if slices > 1 else 0, slices=slices)
            longest = whole.blocks if tiling.whole_tasks else tiling.blocks_a_slice
            fits = tiling.abreast == 1 or longest <= form.stages_a_flush
            if fits and ceil_div(whole.blocks, tiling.blocks_a_slice) == slices:
                yield tiling


def _shapes(form: Form, tail: Tail) -> Iterator[Tiling]:
    cols, blocks = tail.view.cols, round_up(ceil_div(form.depth, form.block_depth), form.run)
    for width, abreast in [(width, 1) for width in _WIDTHS] + [(_WIDTHS[0], 2)] * (form.halves == 1):
        unit = tail.granule if tail.granule > 1 else 2 * _WIDTH_STEP  # so that tiles store whole sectors
        if (widest := width // tail.branches // unit * unit) and (abreast == 1 or cols > widest):
            # The same number of panels may do with narrower tiles.
            tiles = abreast * ceil_div(cols, abreast * widest)
            yield Tiling(form, tail, blocks, round_up(ceil_div(cols, tiles), unit), abreast)
