"""The launches of a product on kernels/product.cu."""

from dataclasses import replace

from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Divisor, Launch
from rawfuse.plan.memory import Address, PairOrder, Tensor
from rawfuse.plan.schedule.operands import prepare_operands
from rawfuse.plan.schedule.tail import STRIP_ROWS, Tail, tail_kernel
from rawfuse.plan.schedule.tiling import BAND, Tiling
from rawfuse.plan.schedule.warpgroups import launched_like_product, wgmma
from rawfuse.plan.steps import Pending, Product
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import TILE_ROWS, WARP


def on_hopper(pending: Pending, product: Product, stages: Tail, tiling: Tiling, target: Target) -> list[Launch]:
    form, operands = tiling.form, prepare_operands(pending, product, tiling)
    tail, finish = stages.on_tiles(TILE_ROWS if tiling.whole_tasks else STRIP_ROWS, tiling.tile_cols, target)
    tiles = tiling.sliced_panels * tiling.abreast
    sums = Tensor.scratch((tiling.slices, tiles, tiling.tile_values), Element.float32)
    constants = {"BAND": BAND, "ABREAST": tiling.abreast, **form.constants}
    tasks: dict[str, Argument] = {
        "panels_down": tiling.panels_down,
        "panels_a_band": Divisor(BAND * tiling.panels_across),
        "whole_tasks": tiling.whole_tasks,
        "sliced_panels": Divisor(max(tiling.sliced_panels, 1)),
        "blocks": tiling.blocks,
        "blocks_a_slice": tiling.blocks_a_slice,
    }
    clusters = min(tiling.tasks, tiling.clusters)
    multiply = launched_like_product("product", clusters, tiling.abreast, tiling.shared_bytes).extended(
        {
            "TILE_ROWS": TILE_ROWS,
            "TAIL_THREADS": 7 * WARP,
            "STAGES": tiling.stages,
            "SHARED_BYTES": tiling.shared_bytes,
            "RUN": form.run,
            "STAGES_PER_FLUSH": form.stages_a_flush,
            **constants,
            **wgmma(tiling.width, product.element, form.raw_input),
        },
        {
            "input_map": replace(operands.input_map, fetch_bytes=tiling.fetch_bytes),
            "weight_map": replace(operands.weight_map, fetch_bytes=tiling.fetch_bytes),
            **({"pair_order": Address(PairOrder())} if tiling.abreast > 1 else {}),
            "sums": sums,
            "tasks": tiling.tasks,
            **tasks,
        },
        layers=product.layers,
    )
    for extension in (operands.guard, operands.splitting, tail):
        multiply = extension.added_to(multiply)
    if not tiles:
        return [*operands.launches, multiply, *finish]
    add = tail_kernel(tiles * TILE_ROWS // STRIP_ROWS, sums, tiling.slices)
    add = add.extended({"TILE_ROWS": STRIP_ROWS, "FROM_TASKS": 1, **constants}, tasks)
    return [*operands.launches, multiply, tail.added_to(operands.guard.added_to(add)), *finish]
