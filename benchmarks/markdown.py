"""Tables and numbers as the docs write them. A missing value is an empty cell."""


def table(columns, rows, text_columns=1):
    alignments = ["---" if at < text_columns else "--:" for at in range(len(columns))]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in (columns, alignments, *rows))


def duration(seconds):
    if seconds is None:
        return ""
    unit, size = next(
        ((unit, size) for unit, size in (("s", 1), ("ms", 1e-3)) if seconds >= 0.9995 * size), ("µs", 1e-6)
    )
    return f"{seconds / size:#.3g}".rstrip(".") + f" {unit}"


def ratio(value):
    return "" if value is None else f"{value:.2f}×"


def error(value):
    return "" if value is None else f"{value:.1e}".replace("e-0", "e-") if value else "0"


def shape(sizes):
    return " × ".join(map(str, sizes))
