"""The kernel of a norm whose groups lie side by side, and the shape of its tiles."""

import itertools
import math
from dataclasses import dataclass, replace

from rawfuse.plan.addressing import Frame
from rawfuse.plan.launches import Divisor, Function, Kernel, reading
from rawfuse.plan.memory import Tensor
from rawfuse.plan.schedule import holding
from rawfuse.plan.schedule.grouping import Grouping
from rawfuse.plan.steps import Chain, Pending
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import QUAD, WARP, ceil_div, power_of_two, round_up, vector_width

# Threads in a block, bytes in a tile's row, and blocks in a cluster. Wide rows suit memory, and small teams wait least.
_IN_REGISTERS = ((256, 256, 1), (384, 256, 1), (256, 256, 8), (256, 128, 8), (384, 128, 8))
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


def columns_kernel(pending: Pending, grouping: Grouping, after: Chain, result: Tensor, target: Target) -> Kernel:
    view, element = grouping.as_slabs(), result.element
    length, across, width = map(grouping.size, (grouping.far, grouping.beside, grouping.near))
    vector = min(element.widest_vector, QUAD)
    if view.cols < 4 * vector or length < 2 * vector or not grouping.exact:
        vector = vector_width(view.cols, vector)

    tile, held = _choose(pending, _Slab(length, across, width, vector, element.size), target)
    threads, tiles_across = tile.threads, ceil_div(across, tile.groups)
    chunks = grouping.size(grouping.outer) * tiles_across * held.parts
    frame = Frame(view, vector, anchor=result if tile.ragged else None, overhang=tile.ragged)
    return Kernel(
        "normalise_columns",
        blocks=chunks,
        threads=threads,
        constants={
            "VECTOR": vector,
            "TILE_COLS": tile.cols,
            "GROUP_COLS": tile.group_cols,
            "MEMBERS": tile.members,
            "CREW": min(power_of_two(threads // tile.groups + 1) // 2 or 1, WARP),
            "BOARD_TEAM": 4 if held.parts <= 16 else WARP,
            "RAGGED": tile.ragged,
            **held.constants,
        },
        arguments={
            "length": length,
            "width": width,
            "groups_across": across,
            "tiles_across": Divisor(tiles_across),
            "col_parts": Divisor(tile.col_parts),
            "chunks": chunks,
            **held.arguments,
        },
        functions={
            **reading(pending, frame),
            "after": Function(after, frame),
            "result_at": Function(result, frame, locates=True),
        },
        shared_bytes=held.shared_bytes,
    )


def _choose(pending: Pending, slab: _Slab, target: Target) -> tuple[_Tile, holding.Holding]:
    real = pending.source.element.real
    each = holding.REGISTER_BYTES // max(slab.vector * real.size, 8)
    for threads, segment, cluster in _IN_REGISTERS:
        tile = slab.tile(segment, each, threads)
        vectors = ceil_div(slab.length, tile.members)
        held = holding.in_registers(vectors, tile.threads, ceil_div(vectors, each), roomy=True)
        if held.parts * tile.col_parts <= min(cluster, holding.largest_cluster(target)):
            return tile, replace(held, parts=held.parts * tile.col_parts)

    for segment, budget in itertools.product(_PARKED_SEGMENTS, holding.BUDGETS):
        tile = slab.tile(segment, budget.register_bytes // max(slab.vector * real.size, 8), budget.threads)
        # The table, the totals and the first values of kernels/columns.cuh, and the normalisers.
        reserved = (2 * tile.members * (tile.cols | 1) + 7 * tile.groups + 16) * real.size
        vectors = ceil_div(slab.length, tile.members)
        held = holding.parked(vectors, slab.vector, tile.threads, budget, pending, reserved, target)
        held = replace(held, parts=held.parts * tile.col_parts)
        if held.load(target) <= _EASY_LOAD:
            break
    return tile, held
