"""The launches of a product and its tail: on our Hopper kernel, or on cuBLAS with the same tail as a second kernel."""

from dataclasses import dataclass, field

from rawfuse.plan.addressing import View
from rawfuse.plan.launches import Argument, Divisor, Function, Gemm, Kernel, Launch, reading
from rawfuse.plan.memory import Address, Form, Scratch, Stored, Tensor
from rawfuse.plan.packing import BLOCK_DEPTH, Packing
from rawfuse.plan.schedule_map import schedule_map
from rawfuse.plan.schedule_reduce import measuring, schedule_finish, storing
from rawfuse.plan.steps import Measure, Normalise, Origin, Pending, Product, Reduce, Stage, origins, split_tail
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import TILE_COLS, WARP, ceil_div, round_up, team_for, tile_stride, vector_width

_TILE_ROWS = 128
_STAGES = 5
_SHARED_BYTES = (_STAGES * 32 + 64 + 1) << 10  # the stages, the tile and the barriers: all that a block may have
_BAND = 8
_PRELOADED = 6  # operands of a tail that stay in registers; more would spill
_SHALLOW_DEPTH = 256  # up to here the tensor cores' truncation would be most of the error, so runs are halved

_CUBLAS_TILE_ROWS = 32
_CUBLAS_WORKSPACE_BYTES = 4 << 20


@dataclass
class _Tail:
    """What kernels/tail.cuh needs, and the launches that complete its partial results."""

    tile_rows: int
    tile_cols: int
    constants: dict[str, int | str]
    arguments: dict[str, Argument]
    functions: dict[str, Function]
    layers: tuple[Origin, ...]
    finish: list[Launch] = field(default_factory=list)


def schedule_product(
    pending: Pending, product: Product, stages: tuple[Stage, ...], result: Tensor, target: Target
) -> list[Launch]:
    schedule = _on_hopper if target.split_product else _on_cublas
    return schedule(pending, product, stages, result, target)


def _on_hopper(
    pending: Pending, product: Product, stages: tuple[Stage, ...], result: Tensor, target: Target
) -> list[Launch]:
    view = View.last_axis(pending.shape)
    inputs, weights = Packing(view.rows, view.cols), Packing(*product.weight.shape)
    packed_input, packed_weight = Scratch(inputs.input_bytes), Stored(product.weight, Form.PACKED)
    pack = inputs.pack(pending, packed_input, weights.shifts(packed_weight), 1, origins(*pending.chain, product))

    tail = _plan_tail(pending, product, stages, result, target, _TILE_ROWS)
    tiles = tail.tile_rows * tail.tile_cols
    run, vector = 1 if view.cols <= _SHALLOW_DEPTH else 2, vector_width(view.cols)
    multiply = Kernel(
        "product",
        blocks=min(tiles, target.sm_count),
        threads=16 * WARP,
        constants={
            "TAIL_THREADS": 7 * WARP,
            "STAGES": _STAGES,
            "SHARED_BYTES": _SHARED_BYTES,
            "BAND": _BAND,
            "RUN": run,
            "DEPTH_VECTOR": vector,
            "HAS_BIAS": product.bias is not None,
            **tail.constants,
        },
        arguments={
            "input_map": inputs.tensor_map(packed_input),
            "weight_map": weights.tensor_map(packed_weight),
            "input_scales": inputs.scales(packed_input),
            "weight_scales": weights.scales(packed_weight),
            "weight": Tensor.of(product.weight),
            **({"bias": Tensor.of(product.bias)} if product.bias else {}),
            "depth": view.cols,
            "blocks": round_up(inputs.padded_depth // BLOCK_DEPTH, run),
            "tiles": tiles,
            "tile_rows": tail.tile_rows,
            "tiles_per_band": Divisor(_BAND * tail.tile_cols),
            **tail.arguments,
        },
        functions=reading(pending, view, vector) | tail.functions,
        layers=tuple(dict.fromkeys((product.origin, *tail.layers))),
        shared_bytes=_SHARED_BYTES,
        arch="sm_90a",
    )
    return [pack, multiply, *tail.finish]


def _on_cublas(
    pending: Pending, product: Product, stages: tuple[Stage, ...], result: Tensor, target: Target
) -> list[Launch]:
    launches: list[Launch] = []
    source = pending.source
    if pending.chain or not source.is_dense_in(pending.shape):
        source = Tensor.scratch(pending.shape)
        launches.append(schedule_map(pending, source))

    tail = _plan_tail(pending, product, stages, result, target, _CUBLAS_TILE_ROWS)
    rows, (cols, depth) = View.last_axis(pending.shape).rows, product.weight.shape
    raw = result if tail.constants["KEEP"] else Tensor.scratch((rows, cols))
    operands = Address(source.buffer), Address(Stored(product.weight)), Address(raw.buffer)
    workspace = Address(Scratch(_CUBLAS_WORKSPACE_BYTES))
    launches.append(Gemm(product.origin, *operands, workspace, _CUBLAS_WORKSPACE_BYTES, rows, cols, depth))
    if stages:
        constants = {"TAIL_THREADS": TILE_COLS, **tail.constants}
        arguments = {"product": raw, "tile_cols": Divisor(tail.tile_cols), **tail.arguments}
        tiles = tail.tile_rows * tail.tile_cols
        launches.append(Kernel("tail", tiles, TILE_COLS, constants, arguments, tail.functions, tail.layers))
    return launches + tail.finish


def _plan_tail(
    pending: Pending, product: Product, stages: tuple[Stage, ...], result: Tensor, target: Target, tile_rows: int
) -> _Tail:
    view = View.last_axis((*pending.shape[:-1], product.weight.shape[0]))
    chain, stage, rest = split_tail(stages)
    chains, group, vector = {"after_product": chain}, TILE_COLS, vector_width(view.cols)
    arguments: dict[str, Argument] = {"rows": view.rows, "cols": view.cols}
    if isinstance(stage, Normalise):
        group = view.cols // stage.groups
        vector, arguments["eps"] = vector_width(group), stage.eps
        chains["after_norm"], stage, rest = split_tail(rest)
    if not isinstance(stage, Reduce):
        arguments["result"] = result

    tail = _Tail(
        tile_rows=ceil_div(view.rows, tile_rows),
        tile_cols=ceil_div(view.cols, tile_stride(group)),
        constants={
            "TILE_ROWS": tile_rows,
            "TILE_STRIDE": tile_stride(group),
            "GROUP": group,
            "TEAM": min(team_for(group, vector, 8), 1 << group.bit_length() - 1),
            "VECTOR": vector,
            "NORMALISE": "after_norm" in chains,
            "KEEP": "result" in arguments,
            "REDUCE": stage is not None,
        },
        arguments=arguments,
        functions={name: Function(chain, view, vector, _PRELOADED // len(chains)) for name, chain in chains.items()},
        layers=origins(*stages[: len(stages) - len(rest)]),
    )
    if isinstance(stage, Reduce | Measure):
        ending = measuring(stage) if isinstance(stage, Measure) else storing(stage, split_tail(rest)[0], result)
        along = stage.view == View.last_axis(stage.view.shape)
        chunks, outputs = (tail.tile_cols, view.rows) if along else (tail.tile_rows, view.cols)
        partials = ending.partials(chunks, outputs)
        tail.constants |= {"REDUCTION": ending.reduction, "ALONG": along}
        tail.arguments["partials"] = partials
        tail.finish.append(schedule_finish(partials, chunks, outputs, ending, target))
    return tail
