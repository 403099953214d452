"""The kernel of a norm whose groups lie side by side, and the shape of its tiles."""

import math
from dataclasses import dataclass, replace

from rawfuse.plan.addressing import Frame
from rawfuse.plan.launches import Divisor, Kernel
from rawfuse.plan.memory import Tensor
from rawfuse.plan.schedule.grouping import Grouping
from rawfuse.plan.schedule.holding import LARGE_CHUNKS, PARKING_THREADS, Holding, Keeping
from rawfuse.plan.steps import Chain, Pending
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import (
    LINE_BYTES,
    QUAD,
    SECTOR_BYTES,
    WARP,
    ceil_div,
    power_of_two,
    round_down_to_power_of_two,
    round_up,
    vector_width,
)

# Threads in a block and bytes in a tile's row, for a tile that has whole groups, from the fastest to the tallest.
# Neighbouring tiles run at the same time, so rows shorter than a cache line waste nothing.
_WHOLE_TILES = ((256, 256), (384, 256), (384, 128), (768, 128), (768, 64))
_SECOND_READ_THREADS = 256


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

    @property
    def crew(self) -> int:
        """The threads that merge each group."""
        return self.threads if self.groups == 1 else min(round_down_to_power_of_two(self.threads // self.groups), WARP)

    @property
    def shared_values(self) -> int:
        """The table, the totals and the first values of kernels/columns.cuh, the normalisers, and a little more."""
        return 2 * self.members * (self.cols | 1) + 7 * self.groups + 256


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
        spare_slots = cycle > 1 or (width > 1 and width % vector > 0)
        most_cols = (threads // cycle - spare_slots) * vector
        wanted = min(max(segment // self.size, (threads // members - spare_slots) * vector), most_cols)
        if width > most_cols:
            col_parts = ceil_div(width, max(wanted, most_cols // 2))
            groups, group_cols = 1, round_up(ceil_div(width, col_parts), vector)
        else:
            # Tiles that are whole sectors share none with their neighbours.
            unit = SECTOR_BYTES // math.gcd(width * self.size, SECTOR_BYTES)
            unit = unit if unit * width <= min(3 * wanted, most_cols) else 1
            tiles = ceil_div(self.across, max(wanted // (unit * width), 1) * unit)
            groups, group_cols = min(round_up(ceil_div(self.across, tiles), unit), self.across), width

        ragged = cycle > 1 or groups * group_cols % vector > 0 or (group_cols < width and width % vector > 0)
        slots = ceil_div(groups * group_cols + (vector - 1 if ragged else 0), vector)
        members = min(threads // slots // cycle * cycle, members)
        return _Tile(groups, group_cols, ceil_div(width, group_cols), ragged, slots, members)


def columns_kernel(
    pending: Pending, grouping: Grouping, after: Chain, result: Tensor, target: Target, measured: bool = False
) -> Kernel | None:
    """None if a tile's groups are too large for one read. If they are `measured` already, this is the second."""
    view, vector = grouping.as_slabs(), min(result.element.widest_vector, QUAD)
    length, across, width = map(grouping.size, (grouping.far, grouping.beside, grouping.near))
    if view.cols < 4 * vector or length < 2 * vector or not grouping.exact:
        vector = vector_width(view.cols, vector)
    slab = _Slab(length, across, width, vector, result.element.size)
    ragged = Frame(view, vector, anchor=result, overhang=True)
    keeping = Keeping.of(pending, ragged, grouping)
    chosen = _second_read(slab, keeping) if measured else _whole(slab, keeping) or _parked(slab, keeping, target)
    if chosen is None:
        return None

    tile, holding = chosen
    tiles_across, frame = ceil_div(across, tile.groups), ragged if tile.ragged else Frame(view, vector)
    chunks = grouping.size(grouping.outer) * tiles_across * holding.parts
    return holding.kernel("normalise_columns", chunks, tile.groups, pending, after, result, frame).extended(
        {
            "TILE_COLS": tile.cols,
            "GROUP_COLS": tile.group_cols,
            "MEMBERS": tile.members,
            "CREW": tile.crew,
            "RAGGED": tile.ragged,
            "GIVEN": measured,
        },
        {
            "length": length,
            "width": width,
            "groups": grouping.groups,
            "groups_across": across,
            "tiles_across": Divisor(tiles_across),
            "col_parts": Divisor(tile.col_parts),
        },
    )


def _whole(slab: _Slab, keeping: Keeping) -> tuple[_Tile, Holding] | None:
    for threads, segment in _WHOLE_TILES:
        tile = slab.tile(segment, keeping.most(), threads)
        if tile.col_parts == 1 and (vectors := ceil_div(slab.length, tile.members)) <= keeping.most():
            return tile, Holding.in_registers(keeping, tile.threads, vectors, roomy=True)
    return None


def _parked(slab: _Slab, keeping: Keeping, target: Target) -> tuple[_Tile, Holding] | None:
    """Neighbouring tiles run at other times, so a tile that shares cache lines with them must be wide to waste little.

    But each group of a tile is an entry on the board, and a wide tile has more parts. None if two reads are faster.
    """
    whole_lines = slab.across * slab.width * slab.size % LINE_BYTES == 0 and LINE_BYTES % (slab.width * slab.size) == 0
    widths = [8, 4, 2] if slab.width >= 8 else [] if whole_lines else [4]
    for lines in widths + [1] * whole_lines:
        tile = slab.tile(lines * LINE_BYTES, keeping.most(LARGE_CHUNKS.register_bytes), PARKING_THREADS)
        vectors, reserved = ceil_div(slab.length, tile.members), tile.shared_values * keeping.element.real.size
        holding = Holding.parked(keeping, tile.threads, vectors, LARGE_CHUNKS, reserved, target)
        holding = replace(holding, parts=holding.parts * tile.col_parts)
        if holding.seldom_waits(target):
            break
    worthwhile = holding.load(target) <= (0.7 if keeping.packed or not whole_lines else 1.5)
    return (tile, holding) if worthwhile and holding.fits(tile.groups, target) else None


def _second_read(slab: _Slab, keeping: Keeping) -> tuple[_Tile, Holding]:
    tile = slab.tile(_SECOND_READ_THREADS * keeping.nbytes, keeping.most(), _SECOND_READ_THREADS)
    holding = Holding.in_registers(keeping, tile.threads, keeping.most(), roomy=True)
    return tile, replace(holding, parts=ceil_div(slab.length, tile.members * keeping.most()) * tile.col_parts)
