"""The largest model and array that rawfuse takes. Each limit is checked before any work that would grow with it."""

MOST_AXES = 16  # each may add two divisions to a kernel for every operand
DEEPEST_NESTING = 32  # copying, pickling and planning recurse into containers
MOST_LAYERS = 10_000  # containers included, and a shared layer once for each use


def require_rank(name: str, rank: int) -> None:
    if rank > MOST_AXES:
        raise ValueError(f"{name} may have at most {MOST_AXES} axes, got {rank}")


def require_size(name: str, layers: int, nesting: int) -> None:
    if layers > MOST_LAYERS:
        raise ValueError(f"a model may have at most {MOST_LAYERS:,} layers, and this {name} would have {layers:,}")
    if nesting > DEEPEST_NESTING:
        raise ValueError(f"containers may be nested at most {DEEPEST_NESTING} deep, and this {name} would be {nesting}")
