"""A plan in words."""

from collections.abc import Iterator

from rawfuse.plan.launches import Fill, Gemm, Kernel, Launch
from rawfuse.plan.planner import Plan

_ONE_READ = {"EXCHANGE": "one read, with each group spread over blocks", "GIVEN": "second read", "": "one read"}
_WGMMA = "product on wgmma, with its tail, in tiles of {TILE_ROWS} x {TILE_COLS}"

# A kernel's role is the first entry whose constant it has set.
_ROLES = {
    "pack": {"": "scales the input into float16 halves"},
    "pad": {"": "aligns the input's rows"},
    "product": {
        "RAW_INPUT": f"split float32 {_WGMMA}, splitting the input as it reads it",
        "LOW_PARTS": f"split float32 {_WGMMA}",
        "SCALED": f"tf32 {_WGMMA}",
        "": f"16-bit {_WGMMA}",
    },
    "stream": {
        "SPLIT_DEPTH": "small or narrow product, in slices of K to fill the chip",
        "": "small or narrow product, on unpacked operands",
    },
    "shallow": {"": "shallow product, by plain multiply-adds"},
    "tall_network": {"": "a network on wgmma, with each warp's rows kept on the chip"},
    "short_network": {"": "a network on few rows, kept on the chip, in clusters of {ABREAST}"},
    "draw": {"": "draws the key of a Dropout mask"},
    "tail": {"SPLIT_DEPTH": "adds the slices of K that filled the chip, and runs their tail", "": "the product's tail"},
    "transpose": {"": "pointwise, into another order in memory"},
    "map": {"": "pointwise"},
    "normalise_rows": _ONE_READ,
    "normalise_columns": _ONE_READ,
    "staged": {"": "one read, with short groups passing through shared memory"},
    "reduce": {"TO_PARTIALS": "partial results", "TO_NORMALISERS": "the first of two reads", "": "one read"},
    "finish": {"": "merges partial results"},
}


def describe(plan: Plan) -> str:
    count = sum(not isinstance(launch, Fill) for launch in plan.program.launches)
    lines = [
        f"{plan.input.shape} -> {plan.output.shape}, {plan.input.element.name} on {plan.target.arch}: "
        f"{count} kernel{'' if count == 1 else 's'}, {plan.program.scratch_bytes / 2**20:.2f} MiB of scratch"
    ]
    for number, (steps, launches) in enumerate(plan.steps, 1):
        lines.append(f"step {number}")
        lines += [f"  {line}" for launch in launches for line in _describe_launch(launch)]
        if cut := steps[-1].cut:
            lines.append(f"  cut: {cut}")
    return "\n".join(lines)


def _describe_launch(launch: Launch) -> Iterator[str]:
    if isinstance(launch, Gemm):
        yield f"cuBLAS ({'tf32' if launch.tf32 else launch.element.name} product)"
    elif isinstance(launch, Kernel):
        role = next(role for key, role in _ROLES[launch.name].items() if not key or launch.constants.get(key))
        yield f"{launch.name} ({role.format(**launch.constants)})"
    if not isinstance(launch, Fill):
        yield from (f"    {origin}" for origin in launch.layers)
