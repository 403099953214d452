"""Integer arithmetic for cutting work into tiles, teams and vectors."""

WARP = 32
QUAD = 4
TILE_ROWS = TILE_COLS = 128  # the most that a tile of a product has
WIDEST_NETWORK = 1024
DEEPEST_TALL_NETWORK = 256  # a row's halves must fit in registers
DEEPEST_SPLIT_PRODUCT = 1 << 23  # its three levels of sums and its slices hold no more within the promised error
LONGEST_SIDE = 1 << 30  # of a product on TMA or cuBLAS, whose coordinates are 32-bit and signed, and may count halves
LINE_BYTES, SECTOR_BYTES = 128, 32
SHORTEST_RAGGED_ROW = 128  # has enough whole vectors for a team that covers its loose values


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size


def power_of_two(least: int) -> int:
    """The smallest that is at least `least`."""
    return 1 << max(least - 1, 0).bit_length()


def round_down_to_power_of_two(count: int) -> int:
    """But at least 1."""
    return 1 << max(count.bit_length() - 1, 0)


def coarsely(count: int) -> int:
    """Rounds up to 1 to 6, 8, 10, 12, 14, 16, 20 and so on, so that few sizes need a new kernel."""
    return round_up(count, max(power_of_two(count) // 8, 1 if count <= 6 else 2))


def vector_width(length: int, widest: int = QUAD) -> int:
    """The widest vector that divides `length`."""
    return min(length & -length, widest)


def team_for(length: int, vector: int, values_each: int) -> int:
    """How many threads hold `length` values with at most `values_each` a thread.

    A run of a 32-byte sector or more gets enough threads to cover a sector with one access.
    """
    sector = SECTOR_BYTES // 4
    return max(power_of_two(ceil_div(length, values_each)), sector // vector if length >= sector else 1)


def block_for(team: int) -> int:
    """Threads in a block: one team that spans warps, or several small ones."""
    return team if team > WARP else 4 * WARP
