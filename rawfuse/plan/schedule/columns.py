"""The kernel of a norm whose groups lie side by side, and the shape of its tiles."""

import math
from dataclasses import dataclass, replace

from rawfuse.plan.addressing import Frame
from rawfuse.plan.launches import Divisor, Kernel
from rawfuse.plan.memory import Tensor
from rawfuse.plan.schedule.grouping import Grouping
from rawfuse.plan.schedule.holding import Holding, Keeping
from rawfuse.plan.steps import Chain, Pending
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import QUAD, WARP, ceil_div, power_of_two, round_up, vector_width

# Threads in a block, bytes in a tile's row, and blocks in a cluster. Wide rows suit memory, and small teams wait least.
_IN_REGISTERS = ((256, 256), (384, 256))
_PARKED_SEGMENTS = (256, 128)
_EASY_LOAD = 0.5
_SECTOR_BYTES = 32


@dataclass(frozen=True)
class _Tile:
    groups: int
    group_cols: int
    col_parts: int
    ragged: bool
    slots: int  # vectors across
    members: int  # threads down

    @property
    def cols(self) -> int:
        return self.groups * self.group_cols

    @property
    def threads(self) -> int:
        return round_up(self.slots * self.members, WARP)


@dataclass(frozen=True)
class _Slab:
    length: int
    across: int  # groups
    width: int  # of each
    vector: int
    size: int  # of a value, in bytes

    def tile(self, segment: int, each: int, threads: int) -> _Tile:
        """A tile whose rows have about `segment` bytes, or more if there are too few to give a thread `each`."""
        width, vector = self.width, self.vector
        cycle = vector // math.gcd(self.across * width, vector)  # rows until the alignment repeats
        members = round_up(power_of_two(ceil_div(self.length, each)), cycle)
        may_overhang = cycle > 1 or width % vector > 0 and width > 1
        most_cols = (threads // cycle - may_overhang) * vector
        wanted = min(max(segment // self.size, (threads // members - may_overhang) * vector), most_cols)
        if width > most_cols:
            group_cols = min(round_up(ceil_div(width, ceil_div(width, max(wanted, most_cols // 2))), vector), most_cols)
            groups = 1
        else:
            # Tiles that are whole sectors share none with their neighbours.
            unit = _SECTOR_BYTES // math.gcd(width * self.size, _SECTOR_BYTES)
            unit = unit if unit * width <= min(3 * wanted, most_cols) else 1
            tiles = ceil_div(self.across, max(wanted // (unit * width), 1) * unit)
            groups, group_cols = min(round_up(ceil_div(self.across, tiles), unit), self.across), width

        ragged = cycle > 1 or groups * group_cols % vector > 0 or (group_cols < width and width % vector > 0)
        slots = ceil_div(groups * group_cols + (vector - 1 if ragged else 0), vector)
        members = min(threads // slots // cycle * cycle, members)
        return _Tile(groups, group_cols, ceil_div(width, group_cols), ragged, slots, members)


def columns_kernel(
    pending: Pending, grouping: Grouping, after: Chain, result: Tensor, target: Target, given: bool = False
) -> Kernel:
    """With `given`, the kernel is the second of two reads."""
    view, vector = grouping.as_slabs(), min(result.element.widest_vector, QUAD)
    length, across, width = map(grouping.size, (grouping.far, grouping.beside, grouping.near))
    if view.cols < 4 * vector or length < 2 * vector or not grouping.exact:
        vector = vector_width(view.cols, vector)
    slab, ragged_frame = _Slab(length, across, width, vector, result.element.size), Frame(view, vector, anchor=result, overhang=True)
    keeping = Keeping.of(pending, ragged_frame)
    tile, holding = _second_read(slab, keeping) if given else _one_read(slab, keeping, target)

    tiles_across = ceil_div(across, tile.groups)
    chunks = grouping.size(grouping.outer) * tiles_across * holding.parts
    frame = ragged_frame if tile.ragged else Frame(view, vector)
    kernel = holding.kernel("normalise_columns", tile.groups, pending, after, result, frame)
    return replace(kernel, blocks=chunks).extended(
        {
            "TILE_COLS": tile.cols,
            "GROUP_COLS": tile.group_cols,
            "MEMBERS": tile.members,
            "CREW": min(power_of_two(tile.threads // tile.groups + 1) // 2 or 1, WARP),
            "RAGGED": tile.ragged,
            "GIVEN": given,
        },
        {
            "length": length,
            "width": width,
            "groups_across": across,
            "tiles_across": Divisor(tiles_across),
            "col_parts": Divisor(tile.col_parts),
            "chunks": chunks,
        },
    )


def _one_read(slab: _Slab, keeping: Keeping, target: Target) -> tuple[_Tile, Holding]:
    for threads, segment in _IN_REGISTERS:
        tile = slab.tile(segment, keeping.most(), threads)
        if tile.col_parts == 1 and (vectors := ceil_div(slab.length, tile.members)) <= keeping.most():
            return tile, Holding.in_registers(keeping, tile.threads, vectors, roomy=True)

    for segment in _PARKED_SEGMENTS:
        tile = slab.tile(segment, keeping.most(keeping.budget.register_bytes), keeping.budget.threads)
        # The table, the totals and the first values of kernels/columns.cuh, and the normalisers.
        reserved = (2 * tile.members * (tile.cols | 1) + 7 * tile.groups + 128) * keeping.element.real.size
        holding = Holding.parked(keeping, tile.threads, ceil_div(slab.length, tile.members), reserved, target)
        holding = replace(holding, parts=holding.parts * tile.col_parts)
        if holding.load(target) <= _EASY_LOAD:
            break
    return tile, holding


def _second_read(slab: _Slab, keeping: Keeping) -> tuple[_Tile, Holding]:
    threads, each = 256, keeping.most()
    tile = slab.tile(threads * keeping.nbytes, each, threads)
    holding = Holding.in_registers(keeping, tile.threads, each, roomy=True)
    return tile, replace(holding, parts=ceil_div(slab.length, tile.members * each) * tile.col_parts)
