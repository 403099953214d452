"""The kernel of a norm whose groups lie side by side, and the shape of its tiles."""

import math
from dataclasses import dataclass

from rawfuse.plan.addressing import Frame
from rawfuse.plan.launches import Divisor, Function, Kernel, reading
from rawfuse.plan.memory import Tensor
from rawfuse.plan.schedule import holding
from rawfuse.plan.schedule.grouping import Grouping
from rawfuse.plan.steps import Chain, Pending
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import QUAD, WARP, ceil_div, power_of_two, round_up, vector_width

_BUDGET = holding.MORE_WARPS
_VECTORS_EACH = 8  # where the slab has few enough rows
_SEGMENTS = (256, 128, 64)  # bytes of a tile's row, from the best for memory to the one with the fewest parts
_MOST_ENTRIES = 1024  # partial results that a block collects, unless the narrowest tile has more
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


def columns_kernel(pending: Pending, grouping: Grouping, after: Chain, result: Tensor, target: Target) -> Kernel:
    view, element = grouping.as_slabs(), result.element
    length, across, width = map(grouping.size, (grouping.far, grouping.beside, grouping.near))
    vector = min(element.widest_vector, QUAD)
    if view.cols < 4 * vector or length < 2 * vector or not grouping.exact:
        vector = vector_width(view.cols, vector)

    few_rows = _BUDGET.threads // power_of_two(ceil_div(length, _VECTORS_EACH)) * vector
    for segment in _SEGMENTS:
        tile = _tile(max(few_rows, segment // element.size), across, width, length, vector, element.size)
        # The table, the totals, the first values and the normalisers of kernels/columns.cuh.
        reserved = (2 * tile.members * (tile.cols | 1) + 7 * tile.groups + 16) * element.real.size
        held = holding.in_chunks(ceil_div(length, tile.members), vector, pending, after, _BUDGET, reserved, target)
        parts = held.parts * tile.col_parts
        if parts * tile.groups <= _MOST_ENTRIES and parts <= target.sm_count * held.resident:
            break

    threads, tiles_across = round_up(tile.slots * tile.members, WARP), ceil_div(across, tile.groups)
    chunks = grouping.size(grouping.outer) * tiles_across * parts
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
            "RAGGED": tile.ragged,
            **held.constants,
        },
        arguments={
            "length": length,
            "width": width,
            "groups_across": across,
            "tiles_across": Divisor(tiles_across),
            "col_parts": Divisor(tile.col_parts),
            "held": held.held,
            "chunks": chunks,
            "parts": Divisor(parts),
        },
        functions={
            **reading(pending, frame),
            "after": Function(after, frame),
            "result_at": Function(result, frame, locates=True),
        },
        shared_bytes=held.shared_bytes(threads, vector),
    )


def _tile(wanted_cols: int, across: int, width: int, length: int, vector: int, size: int) -> _Tile:
    """A tile of about `wanted_cols` columns, of a slab with `across` groups that are `width` columns each."""
    cycle = vector // math.gcd(across * width, vector)  # rows until the alignment repeats
    most_cols = _BUDGET.threads // cycle * vector - (vector if cycle > 1 or width % vector else 0)
    wanted_cols = min(wanted_cols, most_cols)
    if width > most_cols:
        groups, col_parts = 1, ceil_div(width, max(wanted_cols, most_cols // 2))
        group_cols = min(round_up(ceil_div(width, col_parts), vector), most_cols)
        col_parts = ceil_div(width, group_cols)
    else:
        # Tiles that are whole sectors share none with their neighbours.
        unit = _SECTOR_BYTES // math.gcd(width * size, _SECTOR_BYTES)
        unit = unit if unit * width <= min(3 * wanted_cols, most_cols) else 1
        groups = max(wanted_cols // (unit * width), 1) * unit
        groups, group_cols, col_parts = (
            min(round_up(ceil_div(across, ceil_div(across, groups)), unit), across),
            width,
            1,
        )

    ragged = cycle > 1 or groups * group_cols % vector > 0 or (col_parts > 1 and width % vector > 0)
    slots = ceil_div(groups * group_cols + (vector - 1 if ragged else 0), vector)
    members = min(
        _BUDGET.threads // slots // cycle * cycle, round_up(power_of_two(ceil_div(length, _VECTORS_EACH)), cycle)
    )
    return _Tile(groups, group_cols, col_parts, ragged, slots, members)
